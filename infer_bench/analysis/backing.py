"""What stands behind a cell's accuracy: whose data, which reference, and how close it came."""

from collections.abc import Iterator, Mapping
from typing import Any

from infer_bench.core.drift import Drift, worst_db
from infer_bench.core.precision import Precision
from infer_bench.core.records import ModelRecord, Prepared
from infer_bench.core.row import Gap, Row, known

EXACT_DB = 90  # FP32's own rounding leaves 100 to 140 dB, and FP16's 70 at the most
_LEVEL_SCORES = 0.005  # the share of answers, or of a metric, that such rounding may turn
_ASSUMED = "preprocessing assumed: "


def calibration_of(row: Row, model: ModelRecord) -> Prepared | None:
    """None unless the cell is INT8 that was made here."""
    made_here = row.precision == Precision.INT8 and not row.model_variant
    return model.calibration if made_here else None


def add_fields(row: Row, model: ModelRecord, drift: Drift) -> None:
    """Once the row has its drift and its metric."""
    if model.manifest.stored_precision != Precision.FP32:
        row.reference_reduced = model.manifest.stored_as
    own = model.for_cell(row.cell).manifest
    if model.manifest.training_mode:
        whose = "its original" if row.model_variant else "it"
        row.training_mode = f"{whose} is in training mode ({model.manifest.training_mode})"
    elif own.training_mode:
        row.training_mode = f"it is in training mode ({own.training_mode})"
    row.gaps = tuple(_gaps(row, model))
    measured = row.snr_db is not None or row.matched is not None
    close = measured and worst_db(drift) >= EXACT_DB and not row.reference_reduced
    is_original = row.precision == Precision.FP32 and not row.model_variant
    row.exact = close and (is_original or _answers_alike(row))


def assumed_preprocessing(model: ModelRecord, request: Mapping[str, Any]) -> str | None:
    """What the user's pictures went through, if neither the model nor a flag said."""
    data = str(request.get("data", "")).lower()
    pictures = not data.endswith((".npy", ".npz")) if data else model.evaluation.folder
    notes = [note for note in model.manifest.notes if note.startswith(_ASSUMED)]
    if not pictures or not notes:
        return None
    return notes[0].removeprefix(_ASSUMED).partition(". See")[0]


def _gaps(row: Row, model: ModelRecord) -> Iterator[Gap]:
    if model.manifest.untrained:
        yield Gap("its weights are untrained", "weights")
    if names := ", ".join(f"'{name}'" for name in model.manifest.random_outputs):
        yield Gap(
            f"the reference's {names} differs from call to call, so no cell was checked on it"
        )
    checked_on_yours = model.evaluation.origin == "user"
    if not checked_on_yours:
        yield Gap(f"it was checked on {model.evaluation.origin} only", "data")
    calibration = calibration_of(row, model)
    if calibration and calibration.origin != "user":
        flag = "calib" if checked_on_yours else "data"
        yield Gap(f"its INT8 was calibrated on {calibration.origin}", flag)


def _answers_alike(row: Row) -> bool:
    """A large offset in the outputs can hide from the SNR an error that changes the answers."""
    allowed = max(_LEVEL_SCORES, 1.5 / (row.evaluated or 1))  # one item, in any case
    if row.agreeing and 1 - row.agreeing.value > allowed:
        return False
    if row.metric is None:
        return True
    return abs(row.metric_change.value) <= allowed * abs(known(row.metric_ref))
