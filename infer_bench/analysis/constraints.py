"""Whether a cell keeps the user's limits. A limit holds only if its whole interval does."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from infer_bench.analysis import budget
from infer_bench.analysis.intervals import count_needed, half_width
from infer_bench.analysis.scores import Score, items_needed, metric_of, top1_of
from infer_bench.config.objective import Goal
from infer_bench.core.cell import Status
from infer_bench.core.drift import output_db
from infer_bench.core.figures import Estimate
from infer_bench.core.findings import (
    FastPreprocessingLoss,
    LimitMissed,
    OutputChanged,
    Uncheckable,
    Unfit,
    Violation,
)
from infer_bench.core.precision import Precision
from infer_bench.core.row import FAST, Row, known
from infer_bench.tasks.proportions import proportion

_FEWEST_FOR_A_TAIL = 1500


def violations(row: Row, goal: Goal) -> list[Violation]:
    """The reasons why an `ok` cell may not be chosen, the surest first."""
    found = [*accuracy_violations(row, goal), *_of_time(row, goal), *_of_memory(row, goal)]
    if row.preprocessing == FAST and known(row.fast).violations:
        found.append(FastPreprocessingLoss())
    return sorted(found, key=lambda each: each.unsure)


def accuracy_violations(row: Row, goal: Goal) -> Iterator[Violation]:
    if row.training_mode:
        yield row.training_mode
        return
    if row.timing_only:
        yield Unfit("timing-only")
    checked = (row.snr_db, row.matched) != (None, None) or (row.metric_title and row.labelled)
    if row.precision != Precision.FP32 and not checked:
        yield Unfit("unchecked")
    # Only a limit that would let all classes lose as much lets one do so.
    allowed = goal.max_metric_drop if row.top1 is None else goal.max_top1_drop
    if row.lost_class and not row.exact and row.lost_class.least_lost > (allowed or 0):
        yield row.lost_class
    if not goal.limits_accuracy:
        yield from budget.violations(row, goal)
    if row.reference_reduced and (flags := _relative_flags(row, goal)):
        yield Uncheckable(flags, "original", unsure=True)
        goal = replace(goal, max_top1_drop=None, min_agreement=None, max_metric_drop=None)
    for limit, judge in (
        (goal.max_top1_drop, partial(_drop, "top1")),
        (goal.min_agreement, _agreement),
        (goal.max_metric_drop, partial(_drop, "metric")),
        (goal.min_top1, _top1_floor),
        (goal.min_metric, _metric_floor),
        (goal.min_snr, _snr),
    ):
        if limit is not None and (found := judge(row, limit)):
            yield found


def accuracy_shortfall(row: Row, goal: Goal) -> list[Violation] | None:
    """The measured losses of a checked cell, which a rescue might mend."""
    if row.timing_only or any(room < 0 for room in _room_above_floors(row, goal).values()):
        return None
    if row.status == Status.WRONG:
        return [Unfit("wrong")]
    return [each for each in accuracy_violations(row, goal) if each.distance < math.inf] or None


def floors_as_losses(row: Row, goal: Goal) -> Goal:
    """The goal with each floor as the loss that would reach it. A rescue knows only losses."""
    room = _room_above_floors(row, goal)

    def tighter(limit: float | None, name: str) -> float | None:
        return min((each for each in (limit, room.get(name)) if each is not None), default=None)

    return replace(
        goal,
        max_top1_drop=tighter(goal.max_top1_drop, "top1"),
        max_metric_drop=tighter(goal.max_metric_drop, "metric"),
        min_top1=None,
        min_metric=None,
    )


def _room_above_floors(row: Row, goal: Goal) -> dict[str, float]:
    """The margin by which the reference itself clears each floor that can be checked."""
    room = {}
    if goal.min_top1 is not None and row.top1_ref is not None:
        room["top1"] = known(proportion(row.top1_ref, known(row.labelled)).low) - goal.min_top1
    if goal.min_metric is not None and row.metric_ref is not None:
        room["metric"] = row.metric_ref - goal.min_metric
    return room


def _relative_flags(row: Row, goal: Goal) -> tuple[str, ...]:
    """The limits that are measured from the reference, and not from labels."""
    absolute = ["min-top1", "min-snr", *([] if row.metric_name == "cosine" else ["min-metric"])]
    return tuple(flag for flag in goal.accuracy_flags if flag not in absolute)


def _snr(row: Row, floor: float) -> Violation | None:
    """The floor holds for the outputs that nothing scores, or for all if there are none such."""
    worst = min(row.unscored or row.outputs, key=output_db, default=None)
    if not worst or row.exact or output_db(worst) >= floor:
        return None
    return OutputChanged(worst, floor, distance=(floor - output_db(worst)) / (abs(floor) or 1))


def _drop(kind: Literal["top1", "metric"], row: Row, limit: float) -> Violation | None:
    flag, score = f"max-{kind}-drop", top1_of(row) if kind == "top1" else metric_of(row)
    if not score:
        return Uncheckable((flag,), kind, unsure=True)
    if row.exact or known(score.loss.high) <= limit:
        return None
    distance = (score.loss.value - limit) / (abs(limit) or 0.01)
    return _missed(flag, limit, None, distance, _items_to_settle(row, score, limit))


def _agreement(row: Row, floor: float) -> Violation | None:
    if not row.agreeing:
        return Uncheckable(("min-agreement",), "answers", unsure=True)
    if row.exact:
        return None
    return _share_floor("min-agreement", floor, row.agreeing, known(row.evaluated))


def _top1_floor(row: Row, floor: float) -> Violation | None:
    if row.top1 is None:
        return Uncheckable(("min-top1",), "top1", unsure=True)
    items = known(row.labelled)
    return _share_floor("min-top1", floor, proportion(row.top1, items), items)


def _share_floor(flag: str, floor: float, share: Estimate, items: int) -> Violation | None:
    low, high = known(share.interval)
    if low >= floor:
        return None

    def settled(count: int) -> bool:
        low, high = known(proportion(share.value, count).interval)
        return not low < floor <= high

    needed = count_needed(settled, items) if high >= floor else None
    return _missed(flag, floor, share, (floor - share.value) / (1 - floor or 0.01), needed)


def _metric_floor(row: Row, floor: float) -> Violation | None:
    """Only the change has an interval, so the reference's score is taken as it stands."""
    if not (score := metric_of(row)) or score.is_error:
        return Uncheckable(("min-metric",), "direction" if score else "metric", unsure=True)
    (low, high), room = known(score.change.interval), score.reference - floor
    distance = (floor - score.value) / (abs(floor) or 0.01)
    if row.exact or low == high:
        found = Estimate(score.value)
        return _missed("min-metric", floor, found, distance) if score.value < floor else None
    if known(score.loss.high) <= room:
        return None
    found = Estimate(score.value, score.reference + low, score.reference + high)
    return _missed("min-metric", floor, found, distance, _items_to_settle(row, score, room))


def _items_to_settle(row: Row, score: Score, limit: float) -> float | None:
    """The items that would tell a loss from the limit, unless it is surely past it."""
    if known(score.loss.low) > limit:
        return None
    return items_needed(row, score, lambda loss: known(loss.low) <= limit < known(loss.high))


def _of_time(row: Row, goal: Goal) -> Iterator[Violation]:
    if row.scenario and not row.max_rate:
        yield Unfit("no-rate")
    if not row.samples:
        return
    if goal.max_p50_ms is not None:
        p50 = row.p50_ms, row.p50_lo_ms, row.p50_hi_ms
        yield from _latency(row, "max-p50-ms", p50, goal.max_p50_ms)
    # A server's rate was searched for under its limit, and the doubt lies in that rate.
    if goal.max_p99_ms is not None and (row.server_limit_ms or math.inf) > goal.max_p99_ms:
        p99 = row.p99_ms, row.p99_lo_ms, row.p99_hi_ms
        yield from _latency(row, "max-p99-ms", p99, goal.max_p99_ms)


def _latency(
    row: Row, flag: str, times_ms: Sequence[float | None], limit: float
) -> Iterator[Violation]:
    value, low, high = times_ms  # too few calls leave a percentile with a lower end alone
    if high is not None and high <= limit:
        return
    blocks, least = known(row.blocks), max(low or 0, row.p50_lo_ms or 0)
    distance = (value or limit) / limit - 1
    if value is None and least > limit:
        yield LimitMissed(flag, limit, Estimate(least), at_least=True, distance=least / limit - 1)
    elif value is None or low is None or high is None:
        samples = _FEWEST_FOR_A_TAIL if flag == "max-p99-ms" else 0
        enough = max(math.ceil(blocks * samples / known(row.samples)), 2 * blocks, 4)
        found = Estimate(value) if value else None
        yield _missed(flag, limit, found, distance, None if (low or 0) > limit else enough)
    else:
        reach = math.log(high / value if value < limit else value / low) / half_width(1, blocks)
        apart = abs(math.log(limit / value))
        needed = (
            None
            if low > limit
            else count_needed(lambda n: reach * half_width(1, n) < apart, blocks)
        )
        yield _missed(flag, limit, Estimate(value, low, high), distance, needed)


def _of_memory(row: Row, goal: Goal) -> Iterator[Violation]:
    limit, host_mb = goal.max_memory_mb, row.peak_rss_mb
    if limit is None:
        return
    own_mb = 0 if row.device == "cpu" else row.gpu_memory_mb
    if host_mb is None:
        yield Uncheckable(("max-memory-mb",), "memory", unsure=True)
    elif (peak := host_mb + (own_mb or 0)) > limit:
        yield _missed("max-memory-mb", limit, Estimate(peak), peak / limit - 1)
    elif own_mb is None and host_mb + (row.gpu_memory_all_mb or math.inf) > limit:
        # What all processes together hold there is the most that this one can.
        yield Uncheckable(("max-memory-mb",), "device-memory", unsure=True)


def _missed(
    flag: str, limit: float, found: Estimate | None, distance: float, needed: float | None = None
) -> LimitMissed:
    return LimitMissed(flag, limit, found, distance=distance, unsure=bool(needed), needed=needed)
