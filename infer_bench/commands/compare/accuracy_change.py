"""The change in accuracy between two cells, and its estimate where a run kept only counts.

Those intervals take the two cells to differ on as many items as the counts allow, which errs on
the wide side. `paired_answers.py` does better where both runs kept each item's answer.
"""

import math
import statistics
from dataclasses import dataclass

from infer_bench.analysis.validation import EXACT_DB
from infer_bench.commands.compare.shared_items import ChangedItem, ItemCounts
from infer_bench.core.figures import Estimate
from infer_bench.core.row import Row, known
from infer_bench.tasks.proportions import paired_difference, proportion

NO_CHANGE = Estimate(0.0, 0.0, 0.0)


@dataclass(frozen=True)
class AccuracyChange:
    """Each figure is new less base, or None if it was not measured on the same data."""

    same_outputs: bool = False
    top1: Estimate | None = None
    agreement: Estimate | None = None
    metric: Estimate | None = None
    items: ItemCounts | None = None  # if the answers were paired
    changed: tuple[ChangedItem, ...] | None = None  # if the task has answers to list
    same_reference: bool = True  # both sides' agreement is with one reference


def agreement_of(row: Row, comparisons: int = 1) -> Estimate | None:
    if not row.agreeing:
        return None
    return proportion(row.agreeing.value, known(row.evaluated) / widening_for(comparisons) ** 2)


def same_outputs(base: Row, new: Row) -> bool:
    """Both cells must have had the same data. Equal sums of errors come from equal outputs."""
    if base.model_hash != new.model_hash or _counts(base) != _counts(new):
        return False
    if base.snr_db is None or new.snr_db is None:
        return base.snr_db == new.snr_db and base.matched == 1
    # The reference is computed afresh on each machine, so its own rounding moves the sums a little.
    equal = abs(base.snr_db - new.snr_db) < 1e-4 and math.isclose(
        known(base.max_abs_err), known(new.max_abs_err), rel_tol=1e-4
    )
    return equal or min(base.snr_db, new.snr_db) >= EXACT_DB


def accuracy_change(base: Row, new: Row, comparisons: int) -> AccuracyChange:
    same, widening = same_outputs(base, new), widening_for(comparisons)
    same_model = base.model_hash == new.model_hash
    top1 = agreement = metric = None
    if base.top1 is not None and new.top1 is not None:
        top1 = NO_CHANGE if same else _top1(base, new, same_model, widening)
    if (before := agreement_of(base)) and (after := agreement_of(new)):
        gained, lost = _most_flips(before.value, after.value)
        agreement = (
            NO_CHANGE if same else paired_shares(gained, lost, known(new.evaluated), widening)
        )
    if base.metric is not None and new.metric is not None and scored_alike(base, new):
        metric = _metric(base, new, same, same_model, widening)
    return AccuracyChange(same, top1, agreement, metric)


def scored_alike(base: Row, new: Row) -> bool:
    """Users' functions are taken to be the same, since their files may have moved."""

    def rules(row: Row) -> tuple[object, ...]:
        task = row.task
        if not row.metric_title or not task:
            return ()
        return row.metric_name, task.scoring_rules

    return rules(base) == rules(new)


def _counts(row: Row) -> tuple[float | None, ...]:
    return row.evaluated, row.agreement, row.matched, row.top1, row.top1_gained, row.top1_lost


def _top1(base: Row, new: Row, same_model: bool, widening: float) -> Estimate:
    items = known(new.labelled)
    gained, lost = _most_flips(known(base.top1), known(new.top1))
    if same_model:
        # An item can change hands only where one of the two cells departs from the reference.
        moved = known(new.top1_ref) - known(base.top1_ref)
        gained = min(
            gained, (known(base.top1_lost) + known(new.top1_gained)) / items + max(moved, 0)
        )
        lost = min(lost, (known(base.top1_gained) + known(new.top1_lost)) / items + max(-moved, 0))
    return paired_shares(gained, lost, items, widening)


def _metric(base: Row, new: Row, same: bool, same_model: bool, widening: float) -> Estimate:
    change = known(new.metric) - known(base.metric)
    if not same_model:  # each interval is about its own reference, and none links the two
        return Estimate(change)
    if same:
        return Estimate(change, change, change)
    (base_below, base_above), (new_below, new_above) = _margins(base), _margins(new)
    below, above = widening * (new_below + base_above), widening * (new_above + base_below)
    return Estimate(change, change - below, change + above)


def _margins(row: Row) -> tuple[float, float]:
    change, (low, high) = row.metric_change.value, known(row.metric_change.interval)
    return change - low, high - change


def _most_flips(before: float, after: float) -> tuple[float, float]:
    """The largest shares of items gained and lost that lead from one share to the other."""
    return min(after, 1 - before), min(before, 1 - after)


def paired_shares(gained: float, lost: float, items: int, widening: float) -> Estimate:
    worth = items / widening**2  # a score interval at a higher level is one on fewer items
    return paired_difference(gained * worth, lost * worth, worth)


def widening_for(comparisons: int) -> float:
    """Bonferroni's correction, as a factor on a 95% interval."""
    quantile = statistics.NormalDist().inv_cdf
    return quantile(1 - 0.025 / comparisons) / quantile(0.975)
