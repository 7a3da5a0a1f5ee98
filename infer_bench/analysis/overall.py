"""One choice among several models, once a floor on accuracy says which are good enough."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from infer_bench.analysis import pairing
from infer_bench.analysis.choice import CLOSE, Choice, choices, cost
from infer_bench.config.objective import Goal
from infer_bench.core.figures import Estimate
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row, known
from infer_bench.store.run import Run

Judged = tuple[Run, Sequence[Row], Goal]


@dataclass(frozen=True)
class Candidate:
    run: Run
    choice: Choice

    @property
    def best(self) -> Row:
        return known(self.choice.best)

    def lead(self, other: "Candidate", comparisons: int = 1) -> Estimate | None:
        """The factor by which its best cell beats the other's."""
        return pairing.by_block(self.best, other.best, self.run.header.trim, comparisons)


def comparable(runs: Sequence[Judged]) -> list[list[Candidate]]:
    """Models that a floor judged on the same items and machine. The runs may be shards."""
    every = [
        Candidate(run, choice)
        for run, rows, goal in runs
        if goal.has_floor
        for choice in choices(rows, goal)
    ]
    found = []
    for alike in grouped(
        every, lambda each: setting(each.run, each.choice.goal, each.choice.rows[0])
    ):
        scored = grouped(filter(_scoring, alike), _scoring) or [[]]
        scored[0] += [each for each in alike if not _scoring(each)]  # these cannot keep the floor
        found += scored
    return found


def mark(runs: Sequence[Judged]) -> None:
    """This sets `chosen_overall` and `outranked` anew, once each model has its chosen cell."""
    for candidates in comparable(runs):
        fit = [each for each in candidates if each.choice.best]
        winner = _winner(fit) if fit else None
        for each in candidates:
            for row in each.choice.rows:
                row.chosen_overall = each is winner and row.chosen
                row.outranked = winner is not None and each is not winner


def _winner(fit: list[Candidate]) -> Candidate:
    """The fastest model, or a more accurate one that is as good as tied with it."""
    fit = [each for each in fit if each.best.evidence != "unknown"] or fit
    goal = fit[0].choice.goal
    fit.sort(key=lambda each: cost(each.best, goal.objective))

    def is_close(other: Candidate) -> bool:
        lead = fit[0].lead(other, len(fit) - 1)
        return bool(lead and lead.value <= CLOSE and pairing.cannot_be_told(lead) is not False)

    def score(each: Candidate) -> float:
        return known(each.best.metric if goal.min_top1 is None else each.best.top1)

    return max([fit[0], *filter(is_close, fit[1:])], key=score)


def setting(run: Run, goal: Goal, row: Row) -> Hashable:
    """A key that is equal for models that did the same job, on the same data and machine."""
    data = [Path(run.header.request.get(flag, "")) for flag in ("data", "labels", "bundle")]
    return goal, run.header.machine.name, row.rate, row.scenario, *data


def _scoring(candidate: Candidate) -> Hashable:
    """The name of the model's score and the count of its items, if it has a score."""
    by_top1 = candidate.choice.goal.min_top1 is not None
    for row in candidate.choice.rows:
        if by_top1 and row.top1 is not None:
            return "top-1", row.labelled
        if not by_top1 and row.metric is not None:
            # A cosine is to the model's own reference, and so says nothing about another model.
            own = row.cell.model_key if row.metric_name == "cosine" else None
            return row.metric_name, row.labelled or row.evaluated, own
    return None
