"""From a cell's evidence and drift to its status."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from infer_bench.core.cell import Cell
from infer_bench.core.evidence import Evidence, Work
from infer_bench.core.precision import Precision
from infer_bench.core.records import Check, ModelRecord
from infer_bench.core.status import Status
from infer_bench.tasks.floors import AGREEMENT_FLOOR, ENOUGH_ITEMS, coarsest, past_floor, task_score


@dataclass(frozen=True)
class Ran:
    on: str | None
    precision: str | None
    share: float | None
    evidence: str


def what_ran(evidence: Evidence) -> Ran:
    places, precisions = _by_place(evidence), _by_precision(evidence)
    if not places:
        return Ran(None, None, None, "unknown")
    place, precision = (max(shares, key=shares.__getitem__) for shares in (places, precisions))
    if precision == "unknown":
        return Ran(place, None, None, "unknown")
    return Ran(place, precision, precisions[precision], evidence.source)


def status_of(cell: Cell, model: ModelRecord, check: Check) -> tuple[Status, str | None]:
    if reason := _why_wrong(cell, model, check):
        return Status.WRONG, reason
    if reason := _why_fallback(cell, model, check.evidence):
        return Status.FALLBACK, reason
    return Status.OK, None


def left_behind(evidence: Evidence, precision: str) -> str | None:
    """The operators whose multiply-adds did not run in `precision`, largest first."""
    kinds: Counter[str] = Counter()
    for work in evidence.work:
        if work.precision not in (precision, "unknown") and work.macs:
            kinds[f"{work.kind} in {work.precision}"] += round(work.macs)
    return ", ".join(kind for kind, _ in kinds.most_common(3)) or None


def _by_place(evidence: Evidence) -> dict[str, float]:
    return _shares(evidence, lambda work: work.where)


def _by_precision(evidence: Evidence) -> dict[str, float]:
    return _shares(evidence, lambda work: work.precision)


def _shares(evidence: Evidence, by: Callable[[Work], str]) -> dict[str, float]:
    total = sum(work.macs for work in evidence.work)
    # A model that multiplies nothing is judged by its layers of a known type, each counting once.
    counted = [work for work in evidence.work if total or work.precision != "unknown"]
    sums: dict[str, float] = defaultdict(float)
    for work in counted:
        sums[by(work)] += work.macs if total else 1
    return {key: part / (total or len(counted)) for key, part in sums.items()}


def _why_fallback(cell: Cell, model: ModelRecord, evidence: Evidence) -> str | None:
    ran, asked, stored = what_ran(evidence), cell.precision, model.manifest.stored_precision
    cause = f": {evidence.cause}" if evidence.cause else ""
    if ran.on and ran.on != evidence.asked_for:
        share = _by_place(evidence)[ran.on]
        return f"{share:.0%} of the arithmetic ran on {ran.on}, not {evidence.asked_for}{cause}"
    if stored not in (Precision.FP32, asked):
        return (
            f"the file is already {stored.upper()}, and ran as it is. "
            f"Ask for --precision {stored}, or give the FP32 original"
        )
    if ran.precision and ran.precision != asked:
        if not cause:
            layers = left_behind(evidence, asked) or "the model"
            amount = "few" if _by_precision(evidence).get(asked) else "no"
            cause = f": {amount} {asked.upper()} kernels were used here ({layers})"
        return f"{ran.share:.0%} of the arithmetic ran in {ran.precision.upper()}{cause}"
    return None


def _why_wrong(cell: Cell, model: ModelRecord, check: Check) -> str | None:
    drift = check.drift
    if drift.fault:
        return drift.fault
    precision = coarsest(cell.precision, model.manifest.stored_precision)
    kinds = {output.name: output.kind for output in model.manifest.outputs}
    floor, score = precision.traits.metric_floor, task_score(model.task, check)
    if floor and score and score.kept < floor:
        least = score.chance + floor * (score.reference - score.chance)
        return f"{score}; {precision.upper()}'s floor is {least:.3f}"
    scored = model.task.outputs if model.task and floor and score else ()
    for output in (each for each in drift.outputs if each.name not in scored):
        if reason := past_floor(output, kinds.get(output.name) == "selection", precision):
            return reason
    answers = drift.answers
    # On made-up weights or inputs the top two scores are often level, and a flip means nothing.
    meaningful = not model.manifest.untrained and not model.evaluation.synthetic
    if answers and meaningful and not scored and answers.compared >= ENOUGH_ITEMS:
        agreement = answers.agreed / answers.compared
        if agreement < AGREEMENT_FLOOR:
            return f"only {agreement:.0%} of its answers agree with the reference's"
    return None
