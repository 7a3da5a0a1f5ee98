"""The evidence for a cell's accuracy: whose data, which reference, and how close it came."""

from collections.abc import Iterator

from infer_bench.analysis import by_class, chance
from infer_bench.core.drift import Drift, worst_db
from infer_bench.core.findings import (
    EvidenceGap,
    Guessed,
    StandInData,
    TrainingMode,
    Unexamined,
    Untrained,
)
from infer_bench.core.precision import Precision
from infer_bench.core.records import Check, ModelRecord, Prepared
from infer_bench.core.row import Row, known
from infer_bench.core.task import TaskKind, is_function
from infer_bench.tasks.drift import answers_position

EXACT_DB = 90  # FP32's own rounding leaves 100 to 140 dB, and FP16's 70 at the most
_ROUNDING_SHARE = 0.005  # the share of answers, or of a metric, that such rounding may turn


def calibration_of(row: Row, model: ModelRecord) -> Prepared | None:
    """The calibration data, if the cell is INT8 that was made here."""
    made_here = row.precision == Precision.INT8 and not row.model_variant
    return model.calibration if made_here else None


def add_fields(row: Row, model: ModelRecord, check: Check, drift: Drift) -> None:
    """The row must already have its drift and its metric."""
    manifest = model.manifest
    if manifest.stored_precision != Precision.FP32:
        row.reference_reduced = manifest.stored_as
    if layers := manifest.training_mode or model.for_cell(row.cell).manifest.training_mode:
        row.training_mode = TrainingMode(layers, bool(manifest.training_mode and row.model_variant))
    row.is_random = bool(manifest.random_outputs)
    if model.evaluation.origin == "user" and not manifest.untrained:  # else nothing ships anyway
        scored = _scored_outputs(row, model, check)
        row.unscored = tuple(each for each in drift.outputs if each.name not in scored)
    if model.evaluation.preprocessed_by in ("flags", None) and model.evaluation.origin == "user":
        row.guesses = manifest.guessed_preprocessing
    row.guesses |= model.evaluation.guesses
    if not drift.fault:
        answers = by_class.reference_classes(check)
        counts = by_class.counts(model, check, answers)
        row.lost_class = by_class.most_lost(model, counts, bool(calibration_of(row, model)))
        if not manifest.untrained:
            row.reference_doubt = chance.doubt(row, model, check, counts, answers)
    row.gaps = tuple(_gaps(row, model, chance.is_tested(row, check)))
    measured = row.snr_db is not None or row.matched is not None
    close = measured and worst_db(drift) >= EXACT_DB and not row.reference_reduced
    is_original = row.precision == Precision.FP32 and not row.model_variant
    row.exact = close and (is_original or _answers_alike(row))


def _scored_outputs(row: Row, model: ModelRecord, check: Check) -> set[str]:
    """The outputs that a score or an agreement is taken from, and those that repeat them."""
    outputs = model.manifest.outputs
    if check.metric and (is_function(check.metric.name) or not check.metric.name):
        return {output.name for output in outputs}
    kinds = ("selection", "random") if row.detects else ("random",)
    scored = {output.name for output in outputs if output.kind in kinds}
    task = model.task
    lacks_neighbours = task and task.kind == TaskKind.EMBEDDING and row.neighbour_agreement is None
    if task and check.metric and not lacks_neighbours:
        scored.update(task.outputs)
    if task and (task.has_masks or task.keypoint_shape) and not task.instance_metric:
        scored.clear()  # sound boxes say nothing of the masks or keypoints beside them
    position = answers_position(outputs, row.top1 is not None)
    if row.agreement is not None and position is not None:
        answer = outputs[position]
        same_scores = (o for o in outputs if o.kind == "classes" and o.width == answer.width)
        indices = (output for output in outputs if output.form == "index")
        scored.update(output.name for output in (answer, *same_scores, *indices))
        scored.update(filter(None, [answer.score]))
    return scored


def _gaps(row: Row, model: ModelRecord, tested: bool) -> Iterator[EvidenceGap]:
    manifest, data = model.manifest, model.evaluation
    if manifest.untrained:
        yield Untrained(flag="weights")
    if manifest.random_outputs:
        yield Unexamined("random-outputs", tuple(manifest.random_outputs))
    checked_on_yours = data.origin == "user"
    if not checked_on_yours:
        yield StandInData(data.origin, flag="data")
    calibration = calibration_of(row, model)
    if calibration and calibration.origin != "user":
        flag = "calib" if checked_on_yours else "data"
        yield StandInData(calibration.origin, for_calibration=True, flag=flag)
    if not tested:
        yield from (Guessed(guess, flag=flag) for flag, guess in row.guesses.items())
    if data.unread_texts:
        yield Unexamined("texts", data.unread_texts)
    if row.reference_doubt and checked_on_yours:
        yield row.reference_doubt


def _answers_alike(row: Row) -> bool:
    """A large offset in the outputs can hide from the SNR an error that changes the answers."""
    allowed = max(_ROUNDING_SHARE, 1.5 / (row.evaluated or 1))  # one item, in any case
    if row.agreeing and 1 - row.agreeing.value > allowed:
        return False
    if row.metric is None:
        return True
    return abs(row.metric_change.value) <= allowed * abs(known(row.metric_ref))
