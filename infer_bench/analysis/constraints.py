"""Whether a cell keeps the user's limits. A limit holds only if its whole interval does."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from infer_bench.analysis import budget
from infer_bench.analysis.by_class import MOST_LOST
from infer_bench.analysis.intervals import half_width
from infer_bench.analysis.miss import Miss, how_many_more
from infer_bench.analysis.scores import Score, metric_of, top1_of
from infer_bench.config.objective import Goal
from infer_bench.core import figures
from infer_bench.core.drift import output_db
from infer_bench.core.estimate import Estimate
from infer_bench.core.precision import Precision
from infer_bench.core.row import Row, known
from infer_bench.core.status import Status
from infer_bench.tasks.proportions import paired_difference, proportion

_FEWEST_FOR_A_TAIL = 1500


@dataclass(frozen=True)
class _Bound:
    name: str
    beyond: str  # the word for a figure on its wrong side


def _limit(value: str) -> _Bound:
    return _Bound(f"the limit of {value}", "past")


def _floor(value: str) -> _Bound:
    return _Bound(f"the floor of {value}", "under")


def misses(row: Row, goal: Goal) -> list[Miss]:
    """Why an `ok` cell may not be chosen, the surest reason first."""
    found = [*accuracy_misses(row, goal), *_time_misses(row, goal), *_memory_misses(row, goal)]
    return sorted(found, key=lambda miss: miss.unsure)


def accuracy_misses(row: Row, goal: Goal) -> Iterator[Miss]:
    if row.training_mode:
        yield Miss(f"{row.training_mode}; export it again after model.eval()", math.inf)
        return
    if row.timing_only:
        text = "calibrated on made-up inputs, so good for timing only; give --data or --calib"
        yield Miss(text, math.inf)
    unchecked = (
        row.snr_db is None and row.matched is None and not (row.metric_title and row.labelled)
    )
    if row.precision != Precision.FP32 and unchecked:
        text = "its outputs were random or empty, so nothing shows that they are right"
        yield Miss(text, math.inf)
    yield from _lost_class(row, goal)
    if not goal.limits_accuracy:
        yield from budget.misses(row, goal)
    if row.reference_reduced and (flags := _relative_flags(row, goal)):
        text = (
            f"{', '.join(flags)} cannot be checked: {row.model} is itself {row.reference_reduced}, "
            "and there is no original to compare with"
        )
        yield Miss(text, math.inf, unsure=True)
        goal = replace(goal, max_top1_drop=None, min_agreement=None, max_metric_drop=None)
    for limit, judge in (
        (goal.max_top1_drop, _top1),
        (goal.min_agreement, _agreement),
        (goal.max_metric_drop, _metric),
        (goal.min_top1, _top1_floor),
        (goal.min_metric, _metric_floor),
        (goal.min_snr, _snr),
    ):
        if limit is not None and (miss := judge(row, limit)):
            yield miss


def accuracy_shortfall(row: Row, goal: Goal) -> str | None:
    """How a checked cell was measured to be too inaccurate, which a rescue might mend."""
    if row.timing_only or any(room < 0 for room in _room_above_floors(row, goal).values()):
        return None
    if row.status == Status.WRONG:
        return row.reason
    measured = (miss for miss in accuracy_misses(row, goal) if miss.distance < math.inf)
    return "; ".join(miss.reason for miss in measured) or None


def floors_as_losses(row: Row, goal: Goal) -> Goal:
    """For a rescue, which knows only losses: each floor as the loss that would reach it."""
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
    """By how much the reference itself clears each floor that can be checked."""
    room = {}
    if goal.min_top1 is not None and row.top1_ref is not None:
        room["top1"] = known(proportion(row.top1_ref, known(row.labelled)).low) - goal.min_top1
    if goal.min_metric is not None and row.metric_ref is not None:
        room["metric"] = row.metric_ref - goal.min_metric
    return room


def _relative_flags(row: Row, goal: Goal) -> list[str]:
    """The limits that are measured from the reference, and not from labels."""
    absolute = ["min-top1", "min-snr", *([] if row.metric_name == "cosine" else ["min-metric"])]
    return [f"--{flag}" for flag in goal.accuracy_flags if flag not in absolute]


def _lost_class(row: Row, goal: Goal) -> Iterator[Miss]:
    """Only a limit that would let all classes lose as much lets one do so."""
    lost, limit = row.lost_class, goal.max_metric_drop if row.top1 is None else goal.max_top1_drop
    if lost and not row.exact and lost.least_lost > (limit or 0):
        yield Miss(str(lost), lost.least_lost / MOST_LOST - 1)


def _snr(row: Row, floor: float) -> Miss | None:
    """Of the outputs that nothing scores. If there are none, the floor still means something."""
    worst = min(row.unscored or row.outputs, key=output_db, default=None)
    if not worst or row.exact or output_db(worst) >= floor:
        return None
    text, distance = budget.drift_in_words(worst, floor), floor - output_db(worst)
    return _miss(text, _floor(f"{floor:g} dB"), distance / (abs(floor) or 1), None)


def _no_top1(row: Row, flag: str) -> Miss:
    if row.is_random:
        return Miss(f"{flag} cannot be checked on random outputs", math.inf, unsure=True)
    fix = "trained weights" if row.untrained else "--data with labels"
    return Miss(f"{flag} cannot be checked without {fix}", math.inf, unsure=True)


def _no_metric(row: Row, flag: str) -> Miss:
    by_batch = row.task and row.task.metric
    fix = (
        "at this batch size; try --batch 1"
        if by_batch
        else "without boxes, masks, numbers as labels or --metric"
    )
    return Miss(f"{flag} cannot be checked {fix}", math.inf, unsure=True)


def _changes(score: Score, most_lost: float) -> str:
    return f"{score.title} changes by {score.change_text(score.change_for(most_lost))}"


def _top1(row: Row, limit: float) -> Miss | None:
    if not (score := top1_of(row)):
        return _no_top1(row, "--max-top1-drop")
    drop, (least, most) = score.loss.value, known(score.loss.interval)
    if most <= limit or row.exact:
        return None
    items, gained, lost = known(row.labelled), known(row.top1_gained), known(row.top1_lost)

    def settled(count: int) -> bool:
        change = paired_difference(gained * count / items, lost * count / items, count)
        return not -(change.high or 0) <= limit < -(change.low or 0)

    text, wanted = _changes(score, limit), _limit(f"{0 - 100 * limit:g} pt")
    more = how_many_more(settled, items, "labelled items") if least <= limit else None
    return _miss(text, wanted, (drop - limit) / (limit or 0.01), more)


def _agreement(row: Row, limit: float) -> Miss | None:
    if not row.agreeing:
        text = "--min-agreement needs classes or detections; for other outputs give a --metric"
        return Miss(text, math.inf, unsure=True)
    share, (low, high) = row.agreeing.value, known(row.agreeing.interval)
    if low >= limit or row.exact:
        return None

    def settled(count: int) -> bool:
        found = proportion(share, count)
        return not (found.low or 0) < limit <= (found.high or 1)

    text = f"agreement is {figures.share(row.agreeing, 3, limit=limit)}"
    more = how_many_more(settled, known(row.evaluated), "items") if high >= limit else None
    return _miss(text, _floor(f"{limit:g}"), (limit - share) / (1 - limit or 0.01), more)


def _metric(row: Row, limit: float) -> Miss | None:
    if not (score := metric_of(row)):
        return _no_metric(row, "--max-metric-drop")
    if row.exact:
        return None
    wanted = _limit(f"{score.change_for(limit):g}")
    return _metric_loss(row, score, limit, _changes(score, limit), wanted)


def _metric_loss(
    row: Row, score: Score, limit: float, measured: str, wanted: _Bound
) -> Miss | None:
    drop, (least, most) = score.loss.value, known(score.loss.interval)
    items = known(row.labelled if row.metric_title and row.labelled else row.evaluated)
    if most <= limit:
        return None
    reach = most - drop if drop < limit else drop - least

    def settled(count: int) -> bool:
        return reach * math.sqrt(items / count) < abs(limit - drop)

    more = how_many_more(settled, items, "items") if least <= limit else None
    return _miss(measured, wanted, (drop - limit) / (abs(limit) or 0.01), more)


def _top1_floor(row: Row, floor: float) -> Miss | None:
    if not (score := top1_of(row)):
        return _no_top1(row, "--min-top1")
    found = proportion(score.value, items := known(row.labelled))
    low, high = known(found.interval)
    if low >= floor:
        return None

    def settled(count: int) -> bool:
        low, high = known(proportion(score.value, count).interval)
        return not low < floor <= high

    more = how_many_more(settled, items, "labelled items") if high >= floor else None
    text, wanted = f"top-1 is {score.with_interval(found, floor)}", _floor(f"{100 * floor:g}%")
    return _miss(text, wanted, (floor - score.value) / (1 - floor or 0.01), more)


def _metric_floor(row: Row, floor: float) -> Miss | None:
    """Only the change has an interval, so the reference's score is taken as it stands."""
    if not (score := metric_of(row)):
        return _no_metric(row, "--min-metric")
    if score.is_error:
        text = f"--min-metric is a floor, and less {score.title} is better; give --max-metric-drop"
        return Miss(text, math.inf, unsure=True)
    low, high = known(score.change.interval)
    found = Estimate(score.value, score.reference + low, score.reference + high)
    if row.exact or low == high:
        found = Estimate(score.value)
    text, wanted = f"{score.title} is {score.with_interval(found, floor)}", _floor(f"{floor:g}")
    if found.interval:
        miss = _metric_loss(row, score, score.reference - floor, text, wanted)
    else:
        miss = _miss(text, wanted, 0, None) if score.value < floor else None
    return miss and replace(miss, distance=(floor - score.value) / (abs(floor) or 0.01))


def _time_misses(row: Row, goal: Goal) -> Iterator[Miss]:
    if row.scenario and not row.max_rate:
        yield Miss("no rate of requests holds its p99 limit", math.inf)
    if not row.samples:
        return
    p50, p99 = (
        (row.p50_ms, row.p50_lo_ms, row.p50_hi_ms),
        (row.p99_ms, row.p99_lo_ms, row.p99_hi_ms),
    )
    if goal.max_p50_ms is not None and (miss := _latency(row, "p50", p50, goal.max_p50_ms)):
        yield miss
    limit = goal.max_p99_ms
    # A server's rate was searched for under its limit, and the doubt lies in that rate.
    searched = limit is not None and (row.server_limit_ms or math.inf) <= limit
    if limit is not None and not searched and (miss := _latency(row, "p99", p99, limit)):
        yield miss


def _latency(row: Row, name: str, times_ms: Sequence[float | None], limit: float) -> Miss | None:
    value, low, high = times_ms  # too few calls leave a percentile with a lower end alone
    if high is not None and high <= limit:
        return None
    blocks, wanted = known(row.blocks), _limit(f"{limit:g} ms")

    def stated(found: Estimate) -> str:
        return f"{name} is {figures.amount(found, ' ms', limit=limit)}"

    least = max(low or 0, row.p50_lo_ms or 0)
    if value is None and least > limit:
        return _miss(f"{stated(Estimate(least))} at least", wanted, least / limit - 1, None)
    if value is None or low is None or high is None:
        samples = _FEWEST_FOR_A_TAIL if name == "p99" else 0
        needed = max(math.ceil(blocks * samples / known(row.samples)), 2 * blocks, 4)
        more = None if (low or 0) > limit else f"about {needed} blocks (--blocks) would tell"
        text = stated(Estimate(value)) if value else f"{name} is unknown"
        text += f", from {row.samples} calls in {blocks} {'blocks' if blocks > 1 else 'block'}"
        return _miss(text, wanted, (value or limit) / limit - 1, more)
    reach = math.log(high / value if value < limit else value / low)

    def settled(count: int) -> bool:
        return reach * half_width(1, count) / half_width(1, blocks) < abs(math.log(limit / value))

    more = how_many_more(settled, blocks, "blocks (--blocks)") if low <= limit else None
    return _miss(stated(Estimate(value, low, high)), wanted, value / limit - 1, more)


def _memory_misses(row: Row, goal: Goal) -> Iterator[Miss]:
    limit, host_mb = goal.max_memory_mb, row.peak_rss_mb
    if limit is None:
        return
    if host_mb is None:
        yield Miss("--max-memory-mb cannot be checked on this system", math.inf, unsure=True)
        return
    own_mb = 0 if row.device == "cpu" else row.gpu_memory_mb
    if (peak := host_mb + (own_mb or 0)) > limit:
        text = f"memory peaks at {figures.share(Estimate(peak), 0, ' MB', limit)}"
        text += f", {own_mb:.0f} on the GPU" if own_mb else ""
        yield _miss(text, _limit(f"{limit:g} MB"), peak / limit - 1, None)
    elif own_mb is None and host_mb + (row.gpu_memory_all_mb or math.inf) > limit:
        # What all processes together hold there is the most that this one can.
        text = f"--max-memory-mb cannot be checked: its share of {row.device}'s memory is unknown"
        yield Miss(text, math.inf, unsure=True)


def _miss(measured: str, bound: _Bound, distance: float, more: str | None) -> Miss:
    if more:
        return Miss(f"{measured}, too unsure for {bound.name}; {more}", distance, True)
    return Miss(f"{measured}, {bound.beyond} {bound.name}", distance)
