"""Whether a change keeps the user's limits: it passes, it fails, or the data cannot tell."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from infer_bench.commands.compare.accuracy_change import AccuracyChange, agreement_of
from infer_bench.commands.compare.shared_items import ItemCounts
from infer_bench.config.objective import Goal
from infer_bench.core.estimate import Estimate
from infer_bench.core.row import Row
from infer_bench.core.status import Status

PASS, UNSURE, FAIL = "pass", "cannot tell", "fail"
_ENOUGH_SHARED = 0.5


@dataclass(frozen=True)
class Gate:
    slower: float | None  # a share: 0.05 allows 5%
    accuracy: Goal

    @property
    def is_set(self) -> bool:
        return self.slower is not None or self.accuracy.limits_accuracy


@dataclass(frozen=True)
class Finding:
    verdict: str
    reason: str
    needs_blocks: bool = False  # a narrower interval on time would settle it


def worst(verdicts: Iterable[str | None]) -> str | None:
    """A sure failure outranks doubt."""
    return max(filter(None, verdicts), key=(PASS, UNSURE, FAIL).index, default=None)


def of_status(base: Row, new: Row | None) -> Iterator[Finding]:
    if base.status not in (Status.OK, Status.PENDING):
        return
    if base.status == Status.PENDING or (new and new.status == Status.PENDING):
        side = "base" if base.status == Status.PENDING else "new"
        yield Finding(UNSURE, f"the {side} run stopped early; finish it with sweep --resume")
    elif not new:
        yield Finding(FAIL, "was ok, and is missing")
    elif not new.is_ok:
        yield Finding(FAIL, f"was ok, and is now {new.status}: {new.reason}")


def of_time(change: Estimate | None, base: Row, limit: float) -> Iterator[Finding]:
    if not change and base.scenario:
        yield Finding(UNSURE, "a server needs a rate that held in the base, at the same p99 limit")
    elif not change or change.low is None or change.high is None:
        yield Finding(UNSURE, "one block gives no interval on time; sweep with --blocks 4 or more")
    elif change.low > 1 + limit:
        yield Finding(FAIL, f"its time is {percents(change)}, past the limit of {100 * limit:g}%")
    elif change.high > 1 + limit:
        reason = f"the interval on its time straddles the limit of {100 * limit:g}%"
        yield Finding(UNSURE, reason, needs_blocks=True)


def of_accuracy(
    change: AccuracyChange | None, base: Row, new: Row, goal: Goal, comparisons: int
) -> Iterator[Finding]:
    if not goal.limits_accuracy:
        return
    if not change:
        yield Finding(UNSURE, "the evaluation data differs; sweep both on the same --data")
        return
    if change.items and not change.items.same_items:
        yield _of_shared_items(change.items, goal)
    if goal.max_top1_drop is not None:
        needs = "--max-top1-drop needs trained weights and --data with labels"
        yield from _drop(change.top1, goal.max_top1_drop, "top-1", needs, 100, " pt")
    if goal.max_metric_drop is not None:
        needs = "--max-metric-drop needs the same metric and scoring flags in both sweeps"
        if change.items and not change.items.same_items:
            needs += ", and for a function of your own, the same items and labels"
        name = new.metric_title or "the metric"
        yield from _drop(change.metric, goal.max_metric_drop, name, needs, 1, "")
    if goal.min_agreement is not None:
        yield from _agreement(
            agreement_of(base), agreement_of(new, comparisons), goal.min_agreement
        )


def percents(ratio: Estimate) -> str:
    def percent(value: float) -> str:
        if value >= 100:
            return "any" if value >= 1e4 or math.isinf(value) else f"{value:.0f}×"
        return f"{value - 1:+.1%}" if abs(value - 1) < 0.1 else f"{value - 1:+.0%}"

    if ratio.low is None or ratio.high is None:
        return percent(ratio.value)
    return f"{percent(ratio.value)} ({percent(ratio.low)} to {percent(ratio.high)})"


def _of_shared_items(counts: ItemCounts, goal: Goal) -> Finding:
    """A few of the base's items can show a loss, but cannot clear the rest."""
    limits_a_loss = goal.max_top1_drop is not None or goal.max_metric_drop is not None
    if limits_a_loss and counts.labelled_in_base:
        paired, items, what = counts.labelled, counts.labelled_in_base, "labelled items"
    else:
        paired, items, what = counts.shared, counts.base, "items"
    text = f"{paired} of the base's {items} {what} are in both runs unchanged"
    if paired < _ENOUGH_SHARED * items:
        return Finding(UNSURE, f"only {text}; sweep both on the same --data")
    return Finding(PASS, f"accuracy is judged on the items in common: {text}")


def _drop(
    change: Estimate | None, limit: float, name: str, needs: str, scale: int, unit: str
) -> Iterator[Finding]:
    if not change:
        yield Finding(UNSURE, needs)
    elif change.low is None or change.high is None:
        yield Finding(UNSURE, f"the model changed, so the change in {name} has no interval")
    elif -change.low > limit:
        value, low, high = (
            f"{scale * end:+.3g}" for end in (change.value, change.low, change.high)
        )
        text = f"{name} changes by {value}{unit} ({low} to {high})"
        wanted = f"{scale * limit:g}{unit}"
        if -change.high > limit:
            yield Finding(FAIL, f"{text}, past the limit of {wanted}")
        else:
            yield Finding(UNSURE, f"{text}, too unsure for the limit of {wanted}; give more --data")


def _agreement(before: Estimate | None, after: Estimate | None, floor: float) -> Iterator[Finding]:
    """A floor and not a drop, so it binds only a cell whose agreement fell."""
    if not before or not after:
        yield Finding(UNSURE, "--min-agreement needs classes or detections; else give a --metric")
    elif after.value >= before.value:
        if after.value < floor:
            yield Finding(PASS, f"agreement is under {floor:g}, but no lower than in the base")
    elif (after.low or 0) < floor:
        text = f"agreement falls from {before.value:.3f} to {after.value:.3f}"
        text += f" ({after.low:.3f} to {after.high:.3f})"
        if (after.high or 1) < floor:
            yield Finding(FAIL, f"{text}, past the limit of {floor:g}")
        else:
            yield Finding(
                UNSURE, f"{text}, too unsure for the limit of {floor:g}; give more --data"
            )
