"""A cell's scores on the user's task, beside the reference's."""

from dataclasses import dataclass

from infer_bench.core.estimate import Estimate
from infer_bench.core.row import Row, known
from infer_bench.core.task import METRIC_TITLES

_TOP1 = "top1"


@dataclass(frozen=True)
class Score:
    name: str  # top1, a built-in metric, or module:function
    value: float
    reference: float
    change: Estimate  # with its paired 95% interval

    @property
    def title(self) -> str:
        return "top-1" if self.name == _TOP1 else METRIC_TITLES.get(self.name, self.name)

    def figure(self, value: float, sign: str = "") -> str:
        if self.name not in (_TOP1, *METRIC_TITLES):
            return f"{value:{sign}.4g}"
        digits = 4 if self.name == "cosine" else 3
        return f"{round(value, digits) + 0:{sign}.{digits}f}"


def scores_of(row: Row) -> tuple[Score, ...]:
    found = []
    if row.metric is not None:
        name = row.metric_name or "metric"
        found.append(Score(name, row.metric, known(row.metric_ref), row.metric_change))
    if row.top1 is not None:
        found.append(Score(_TOP1, row.top1, known(row.top1_ref), row.top1_change))
    return tuple(found)
