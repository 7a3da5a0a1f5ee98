"""The cell to ship for each model, across batches, threads and concurrency too."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from infer_bench.analysis.constraints import misses
from infer_bench.analysis.intervals import across_blocks
from infer_bench.config.objective import Goal
from infer_bench.core.estimate import Estimate
from infer_bench.core.row import Row, grouped, known

Costs = Mapping[str, Mapping[int, float]]  # by cell id, then block: see pairing.log_costs


@dataclass(frozen=True)
class Choice:
    goal: Goal
    rows: list[Row]  # all of one model
    best: Row | None
    tied: list[Row]
    faster: list[tuple[Row, str]]  # than the best, each with why it was ruled out
    nearest: Row | None  # if none qualifies


def cost(row: Row, objective: str) -> float:
    """What the objective wants small."""
    if objective == "latency":
        return row.p50_ms or math.inf
    rate = (row.max_rate or 0) * row.batch if row.scenario else row.throughput
    return 1 / rate if rate else math.inf


def gain(costs: Costs, new: str, old: str, trim: float, comparisons: int = 1) -> Estimate | None:
    """How many times better `new` is. Groups take turns, so their blocks pair by index."""
    logs = [costs[old][index] - log for index, log in costs[new].items() if index in costs[old]]
    return across_blocks(logs, comparisons, trim) if logs else None


def mark(rows: Sequence[Row], costs: Costs, goal: Goal, trim: float) -> None:
    """Set `chosen` and `tied_with_chosen`, once each group of rivals has its recommended cell."""
    for group in _by_model(rows):
        winners = [row for row in group if row.recommended]
        if not winners:
            continue
        best = min(winners, key=lambda row: cost(row, goal.objective))
        fit = [row for row in group if row.is_ok and not row.ruled_out]
        best.chosen = True
        for row in fit:
            if row.cell.group == best.cell.group:
                row.tied_with_chosen = row.tied_with_recommended
            else:
                row.tied_with_chosen = level(costs, row, best, trim, len(fit) - 1)


def level(costs: Costs, row: Row, best: Row, trim: float, comparisons: int) -> bool | None:
    """Whether `row` cannot be told from `best`; None if there is too little to say."""
    if row.scenario:
        return known(row.max_rate_hi) * row.batch > known(best.max_rate) * best.batch
    lead = gain(costs, best.cell_id, row.cell_id, trim, max(comparisons, 1))
    return None if not lead or lead.low is None else lead.low <= 1


def choices(rows: Sequence[Row], goal: Goal) -> list[Choice]:
    return [_choice(group, goal) for group in _by_model(rows)]


def _choice(rows: list[Row], goal: Goal) -> Choice:
    ranked = sorted(rows, key=lambda row: cost(row, goal.objective))
    best = next((row for row in rows if row.chosen), None)
    if not best:
        sound = [row for row in ranked if row.is_ok and row.ruled_out]
        nearest = min(sound, key=lambda row: _distance(row, goal), default=None)
        return Choice(goal, rows, None, [], [], nearest)
    tied = [row for row in ranked if row.tied_with_chosen and row is not best]
    ahead = [row for row in ranked if cost(row, goal.objective) < cost(best, goal.objective)]
    faster = [(row, why) for row in ahead if (why := _why_not(row))]
    return Choice(goal, rows, best, tied, faster, None)


def _why_not(row: Row) -> str | None:
    return row.ruled_out if row.is_ok else f"{row.status}: {row.reason}"


def _distance(row: Row, goal: Goal) -> float:
    return max(miss.distance for miss in misses(row, goal))


def _by_model(rows: Sequence[Row]) -> list[list[Row]]:
    """Each frame rate is a job of its own."""
    return grouped(rows, lambda row: (row.cell.model_key, row.rate))
