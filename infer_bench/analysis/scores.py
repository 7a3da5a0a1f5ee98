"""A cell's scores on the user's task, beside the reference's."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from infer_bench.analysis.intervals import count_needed
from infer_bench.core import figures
from infer_bench.core.figures import Estimate
from infer_bench.core.row import Row, known
from infer_bench.core.task import ERROR_METRICS, METRIC_TITLES
from infer_bench.tasks.proportions import paired_difference

_TOP1 = "top1"


@dataclass(frozen=True)
class Score:
    name: str  # top1, a built-in metric, or module:function
    value: float
    reference: float
    change: Estimate  # with its paired 95% interval

    @property
    def title(self) -> str:
        return "top-1" if self.is_top1 else METRIC_TITLES.get(self.name, self.name)

    @property
    def is_top1(self) -> bool:
        return self.name == _TOP1

    @property
    def is_built_in(self) -> bool:
        return self.is_top1 or self.name in METRIC_TITLES

    @property
    def is_error(self) -> bool:
        return self.name in ERROR_METRICS

    @property
    def loss(self) -> Estimate:
        if self.is_error:
            return self.change
        low, high = (None if end is None else -end for end in (self.change.high, self.change.low))
        return Estimate(-self.change.value, low, high)

    def change_for(self, loss: float) -> float:
        return loss if self.is_error else 0 - loss

    def figure(self, value: float) -> str:
        factor, decimals, unit = self._scale
        return figures.fixed(factor * value, decimals) + unit

    def with_interval(self, found: Estimate, limit: float) -> str:
        factor, decimals, unit = self._scale
        return figures.share(found.times(factor), decimals, unit, factor * limit)

    def change_text(self, limit: float | None = None, brief: bool = False) -> str:
        """The change, with digits enough to tell it from `limit`. A table has it `brief`."""
        factor, decimals, unit = self._scale
        unit, to = ("", ",") if brief else (" pt" if unit else "", " to ")
        return figures.change(
            self.change.times(factor), decimals, unit, to, limit and factor * limit
        )

    @property
    def _scale(self) -> tuple[int, int, str]:
        if self.is_top1:
            return 100, 1, "%"
        if self.name in METRIC_TITLES and not self.is_error:
            return 1, 4 if self.name == "cosine" else 3, ""
        size = max(abs(self.value), abs(self.reference)) or 1
        return 1, (2 if self.is_error else 3) - math.floor(math.log10(size)), ""


def top1_of(row: Row) -> Score | None:
    if row.top1 is None:
        return None
    return Score(_TOP1, row.top1, known(row.top1_ref), row.top1_change)


def metric_of(row: Row) -> Score | None:
    if row.metric is None:
        return None
    return Score(row.metric_name or "metric", row.metric, known(row.metric_ref), row.metric_change)


def scores_of(row: Row) -> tuple[Score, ...]:
    return tuple(filter(None, (metric_of(row), top1_of(row))))


def task_scores(row: Row) -> list[Score]:
    """A cosine is left out: it compares the cell with the reference, and scores neither."""
    return [score for score in scores_of(row) if score.name != "cosine"]


def items_needed(row: Row, score: Score, in_doubt: Callable[[Estimate], bool]) -> float:
    """The items that would end the doubt about a loss, if its estimate stayed where it is."""
    on_labels = score.is_top1 or (row.metric_title and row.labelled)
    items = known(row.labelled if on_labels else row.evaluated)

    def loss_on(count: int) -> Estimate:
        if not score.is_top1:
            return score.loss.widened(math.sqrt(items / count))
        lost, gained = (known(each) * count / items for each in (row.top1_lost, row.top1_gained))
        return paired_difference(lost, gained, count)

    return count_needed(lambda count: not in_doubt(loss_on(count)), items)
