"""A cell's status, which follows from its evidence and its drift."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Literal

from infer_bench.core.cell import Cell, Status
from infer_bench.core.drift import Drift, OutputDrift
from infer_bench.core.evidence import Evidence
from infer_bench.core.precision import Precision
from infer_bench.core.records import Check, ModelRecord
from infer_bench.core.row import known
from infer_bench.core.task import is_function
from infer_bench.tasks import floors

# A variant may have other weights, so only the loosest floors hold for it.
_VARIANT_FLOORS = Precision.INT8
_VARYING_FLOOR_DB = 1  # one answer for all items gets 0 at best
_UNRELATED_DB = 0  # the difference is as large as the output


@dataclass(frozen=True)
class Ran:
    on: str | None
    precision: str | None
    share: float | None
    evidence: str


def what_ran(evidence: Evidence) -> Ran:
    places, precisions = _shares(evidence, "where"), _shares(evidence, "precision")
    if not places:
        return Ran(None, None, None, "unknown")
    place, precision = (max(shares, key=shares.__getitem__) for shares in (places, precisions))
    if precision == "unknown":
        return Ran(place, None, None, "unknown")
    return Ran(place, precision, precisions[precision], evidence.source)


def status_of(cell: Cell, model: ModelRecord, check: Check) -> tuple[Status, str | None]:
    model = model.for_cell(cell)
    if reason := _why_wrong(cell, model, check) or _ignores_its_input(cell, model, check):
        return Status.WRONG, reason
    if reason := _why_fallback(cell, model, check.evidence):
        return Status.FALLBACK, reason
    return Status.OK, None


def why_wrong_on_other_pixels(cell: Cell, model: ModelRecord, check: Check) -> str | None:
    """Other pixels move the outputs about as far as INT8 does, so its floors hold for them."""
    return _why_wrong(replace(cell, precision=Precision.INT8), model.for_cell(cell), check)


def drift_of(cell: Cell, model: ModelRecord, check: Check) -> Drift:
    """The drift as reported. An offset is no signal, unless labels judge it or the cell is FP32."""
    stored = model.manifest.stored_precision
    if floors.coarsest(cell.precision, stored) == Precision.FP32 and not cell.model_variant:
        return check.drift
    if not model.evaluation.labelled:
        return check.drift.on_what_varies()
    return check.drift.on_what_varies(but=model.task.outputs) if model.task else check.drift


def other_precisions(evidence: Evidence, precision: str) -> str | None:
    """The operators whose multiply-adds did not run in `precision`, largest first."""
    kinds: Counter[str] = Counter()
    for work in evidence.work:
        if work.precision not in (precision, "unknown") and work.macs:
            kinds[f"{work.kind} in {work.precision}"] += round(work.macs)
    return ", ".join(kind for kind, _ in kinds.most_common(3)) or None


def _shares(evidence: Evidence, by: Literal["where", "precision"]) -> dict[str, float]:
    total = sum(work.macs for work in evidence.work)
    # A model that multiplies nothing is judged by its layers of a known type, each counting once.
    counted = [work for work in evidence.work if total or work.precision != "unknown"]
    sums: dict[str, float] = defaultdict(float)
    for work in counted:
        sums[getattr(work, by)] += work.macs if total else 1
    return {key: part / (total or len(counted)) for key, part in sums.items()}


def _why_fallback(cell: Cell, model: ModelRecord, evidence: Evidence) -> str | None:
    ran, asked, stored = what_ran(evidence), cell.precision, model.manifest.own_precision
    cause = f": {evidence.cause}" if evidence.cause else ""
    if ran.on and ran.on != evidence.asked_for:
        share = _shares(evidence, "where")[ran.on]
        return f"{share:.0%} of the arithmetic ran on {ran.on}, not {evidence.asked_for}{cause}"
    if model.manifest.stored_precision != Precision.FP32 and stored != asked:
        return (
            f"the file is already {model.manifest.stored_as}, and ran as it is. "
            f"Ask for --precision {stored}, or give the FP32 original"
        )
    if ran.precision and ran.precision != asked:
        if not cause:
            layers = other_precisions(evidence, asked) or "the model"
            amount = "few" if _shares(evidence, "precision").get(asked) else "no"
            cause = f": {amount} {asked.upper()} kernels were used here ({layers})"
        return f"{ran.share:.0%} of the arithmetic ran in {ran.precision.upper()}{cause}"
    return None


def _why_wrong(cell: Cell, model: ModelRecord, check: Check) -> str | None:
    drift = check.drift
    if drift.fault:
        return drift.fault
    precision = floors.coarsest(cell.precision, model.manifest.stored_precision)
    score = floors.score_of(model.task, check.metric, drift.answers)
    if cell.model_variant:
        return _why_another_model(precision, score, model, check)
    reason = floors.past_any_floor(drift, score, model.manifest, precision)
    scored = score and precision.traits.metric_floor
    return reason if reason or scored else _too_few_agree(_agreement(model, check))


def _ignores_its_input(cell: Cell, model: ModelRecord, check: Check) -> str | None:
    """An offset hides that from the floors, which sound cells would miss if it were taken off."""
    drift, real = drift_of(cell, model, check), model.evaluation.origin == "user"
    scored = check.metric or drift.answers
    if scored or not real or model.manifest.untrained or drift.evaluated < floors.ENOUGH_ITEMS:
        return None
    pairs = zip(drift.outputs, check.drift.outputs, strict=True)
    varying = {ours.name: known(ours.snr_db) for ours, whole in pairs if ours != whole}
    if not varying or max(varying.values()) > _VARYING_FLOOR_DB:
        return None
    name = min(varying, key=varying.__getitem__)
    return (
        f"the error in output '{name}' is as large as all that varies between items, "
        f"with an SNR of {varying[name]:.1f} dB"
    )


def _why_another_model(
    precision: Precision, score: floors.TaskScore | None, model: ModelRecord, check: Check
) -> str | None:
    """A variant is judged by its answers where it can be, and by its outputs only failing that."""
    floor = known(_VARIANT_FLOORS.traits.metric_floor)
    if score:
        return f"{score}; a variant's {score.bound(floor)}" if score.kept < floor else None
    if (agreement := _agreement(model, check)) is not None:
        return _too_few_agree(agreement)
    if check.metric and is_function(check.metric.name):  # the budget judges it
        return None
    advice = "If it was retrained, give labels with --data, so that its own score counts"
    for output in check.drift.outputs:
        reason = floors.past_floor(output, model.manifest, _VARIANT_FLOORS)
        if reason and _is_unrelated(output):
            return (
                f"output '{output.name}' is unrelated to the original's, with an SNR of "
                f"{output.snr_db:.1f} dB. {advice}"
            )
        if reason and (precision == _VARIANT_FLOORS or output.matched is not None):
            return f"{reason}. {advice}"
    return None


def _is_unrelated(output: OutputDrift) -> bool:
    return output.snr_db is not None and output.snr_db <= _UNRELATED_DB


def _agreement(model: ModelRecord, check: Check) -> float | None:
    answers = check.drift.answers
    # On made-up weights or inputs the top two scores are often level, and a flip means nothing.
    meaningful = not model.manifest.untrained and not model.evaluation.synthetic
    if answers and meaningful and answers.compared >= floors.ENOUGH_ITEMS:
        return answers.agreed / answers.compared
    return None


def _too_few_agree(agreement: float | None) -> str | None:
    if agreement is not None and agreement < floors.AGREEMENT_FLOOR:
        return f"only {agreement:.0%} of its answers agree with the reference's"
    return None
