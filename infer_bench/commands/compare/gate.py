"""The verdict on a change, by the user's limits: it passes, it fails, or the data cannot tell."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from infer_bench.analysis.scores import Score, metric_of, top1_of
from infer_bench.commands.compare.accuracy_change import AccuracyChange, agreement_of
from infer_bench.commands.compare.shared_items import ItemCounts
from infer_bench.commands.compare.time_change import TimeChange
from infer_bench.config.objective import Goal
from infer_bench.core import figures
from infer_bench.core.figures import Estimate
from infer_bench.core.row import Row
from infer_bench.reporting.findings import training_mode

PASS, UNSURE, FAIL = "pass", "cannot tell", "fail"
_ENOUGH_SHARED = 0.5
_MANY_TIMES = 100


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


def of_time(change: TimeChange | None, base: Row, limit: float) -> Iterator[Finding]:
    if not change and base.scenario:
        yield Finding(UNSURE, "a server needs a rate that held in the base, at the same p99 limit")
        return
    if not change or not change.adjusted.interval:
        yield Finding(UNSURE, "one block gives no interval on time; sweep with --blocks 4 or more")
        return
    low, high = change.adjusted.interval
    which = "undisturbed time" if change.omits_disturbed_rounds else "time"
    text = f"its {which} is {percents(change.adjusted, limit)}"
    allowed = f"the limit of {100 * limit:g}%"
    if change.doubt:
        yield Finding(UNSURE, change.doubt)
    elif low > 1 + limit:
        yield Finding(FAIL, f"{text}, past {allowed}")
    elif high > 1 + limit:
        yield Finding(UNSURE, f"{text}, too unsure for {allowed}", needs_blocks=True)


def of_accuracy(
    change: AccuracyChange | None, base: Row, new: Row, goal: Goal, comparisons: int
) -> Iterator[Finding]:
    if not goal.limits_accuracy:
        return
    for whose, row in (("the base", base), ("the new side", new)):
        if row.training_mode:
            why = training_mode(row.training_mode)
            yield Finding(UNSURE, f"accuracy cannot be judged for {whose}: {why}")
            return
    if not change:
        yield Finding(UNSURE, "the evaluation data differs; sweep both on the same --data")
        return
    if change.items and not change.items.same_items:
        yield _of_shared_items(change.items, goal)
    if goal.max_top1_drop is not None:
        needs = "--max-top1-drop needs trained weights and --data with labels"
        yield from _drop(top1_change(change, new), goal.max_top1_drop, needs)
    if goal.max_metric_drop is not None:
        needs = "--max-metric-drop needs the same metric and scoring flags in both sweeps"
        if change.items and not change.items.same_items:
            needs += ", and for a function of your own, the same items and labels"
        yield from _drop(metric_change(change, new), goal.max_metric_drop, needs)
    if goal.min_agreement is None:
        return
    if new.reference_reduced and not change.same_reference and not change.same_outputs:
        text = f"--min-agreement cannot be checked: {new.model} is itself {new.reference_reduced}"
        yield Finding(UNSURE, f"{text}. Sweep it as a --variant of its original")
    else:
        yield from _agreement(
            agreement_of(base), agreement_of(new, comparisons), goal.min_agreement
        )


def top1_change(change: AccuracyChange, new: Row) -> Score | None:
    """The new cell's score, with its change from the base cell and not from the reference."""
    score = top1_of(new)
    return replace(score, change=change.top1) if score and change.top1 else None


def metric_change(change: AccuracyChange, new: Row) -> Score | None:
    score = metric_of(new)
    return replace(score, change=change.metric) if score and change.metric else None


def percents(ratio: Estimate, limit: float | None = None) -> str:
    def percent(value: float) -> str:
        if value >= _MANY_TIMES:
            return "any" if value >= 1e4 else f"{value:.0f}×"
        return f"{figures.fixed(100 * (value - 1), 0, '+')}%"

    ends = ratio.interval or ()
    if max([ratio.value, *ends]) >= _MANY_TIMES:
        return percent(ratio.value) + (f" ({' to '.join(map(percent, ends))})" if ends else "")
    added = Estimate(*(100 * (each - 1) for each in (ratio.value, *ends)))
    return figures.change(added, int(abs(added.value) < 10), "%", limit=limit and 100 * limit)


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


def _drop(score: Score | None, limit: float, needs: str) -> Iterator[Finding]:
    if not score:
        yield Finding(UNSURE, needs)
        return
    loss = score.loss
    if loss.low is None or loss.high is None:
        yield Finding(UNSURE, f"the model changed, so the change in {score.title} has no interval")
    elif loss.high > limit:
        text = f"{score.title} changes by {score.change_text(score.change_for(limit))}"
        wanted = f"{100 * limit:g} pt" if score.is_top1 else f"{limit:g}"
        if loss.low > limit:
            yield Finding(FAIL, f"{text}, past the limit of {wanted}")
        else:
            yield Finding(UNSURE, f"{text}, too unsure for the limit of {wanted}; give more --data")


def _agreement(before: Estimate | None, after: Estimate | None, floor: float) -> Iterator[Finding]:
    """The limit is a floor and not a drop, so it binds only a cell whose agreement fell."""
    if not before or not after:
        yield Finding(UNSURE, "--min-agreement needs classes or detections; else give a --metric")
    elif after.value >= before.value:
        if after.value < floor:
            yield Finding(PASS, f"agreement is under {floor:g}, but no lower than in the base")
    elif (after.low or 0) < floor:
        text = f"agreement falls from {before.value:.3f} to {figures.share(after, 3, limit=floor)}"
        if (after.high or 1) < floor:
            yield Finding(FAIL, f"{text}, under the floor of {floor:g}")
        else:
            yield Finding(
                UNSURE, f"{text}, too unsure for the floor of {floor:g}; give more --data"
            )
