"""How two cells' times compare: paired by round where they took turns, and else by block."""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache

from infer_bench.analysis import mean_times
from infer_bench.analysis.intervals import across_blocks
from infer_bench.core.cell import Cell
from infer_bench.core.figures import Estimate
from infer_bench.core.records import Block, Process, Turn
from infer_bench.core.row import Row, known
from infer_bench.store.run import Run

_SHARING_ROUNDS = ("tune", "explain")  # these time all their groups together


class Pairs:
    """The one estimate of each pair of a run's cells, for tables, ties and sentences alike."""

    def __init__(self, run: Run, objective: str = "latency") -> None:
        self.objective, self._trim = objective, run.header.trim
        self._shared = run.header.command in _SHARING_ROUNDS
        self.blocks = lru_cache(maxsize=2)(run.blocks)  # a run's samples may not fit in memory

    def speedup(self, new: Row, old: Row, comparisons: int = 1) -> Estimate | None:
        """The speed-up of `new`: by the call's time among rivals, and else by the objective."""
        groups = new.cell.group, old.cell.group
        if new.scenario:
            return by_block(new, old, self._trim)
        if groups[0] == groups[1]:
            blocks = self.blocks(groups[0])
        elif self._shared and self.objective == "latency":
            blocks = [*map(_together, *map(self.blocks, groups))]
        else:
            return by_block(new, old, self._trim, comparisons)
        logs = log_ratios(blocks, old.cell_id, new.cell_id)
        return across_blocks(logs, comparisons, self._trim) if logs else None

    def lead(self, new: Row, old: Row, comparisons: int = 1) -> Estimate | None:
        """The ratio that the choice goes by. For throughput, slow calls count even among rivals."""
        if self.objective == "latency":
            return self.speedup(new, old, comparisons)
        return by_block(new, old, self._trim, comparisons)


def by_block(new: Row, old: Row, trim: float, comparisons: int = 1) -> Estimate | None:
    """The factor by which `new` is better. Groups take turns, so their blocks pair by index."""
    if new.scenario:  # each was searched for a rate of its own
        items = new.real_batch / old.real_batch
        held, failed = (known(rate) * items for rate in (new.max_rate, new.max_rate_hi))
        theirs = known(old.max_rate)
        return Estimate(held / theirs, held / known(old.max_rate_hi), failed / theirs)
    logs = [old.log_costs[n] - log for n, log in new.log_costs.items() if n in old.log_costs]
    return across_blocks(logs, comparisons, trim) if logs else None


def cannot_be_told(ratio: Estimate | None) -> bool | None:
    """Whether the ratio's interval includes 1, or None if it has no interval."""
    if not ratio or not ratio.interval:
        return None
    low, high = ratio.interval
    return low <= 1 <= high


def log_ratios(blocks: Sequence[Block], above: str, below: str) -> list[float]:
    """log(time of `above` ÷ time of `below`), one for each block that has both cells."""
    return [ratio for b in blocks if (ratio := _in_block(b, above, below)) is not None]


def log_costs(blocks: Sequence[Block], cell: Cell, objective: str) -> dict[int, float]:
    """The objective's cost by block index, by which cells of any group pair."""
    by_index = {b.index: turns for b in blocks if (turns := turns_of(b, cell.id))}
    return {index: log_cost(turns, cell.batch, objective) for index, turns in by_index.items()}


def log_cost(turns: Sequence[Turn], batch: int, objective: str) -> float:
    samples = [ns for turn in turns for ns in turn.samples_ns]
    if turns[0].sizes_differ and objective == "latency":
        return math.log(mean_times.call_ns(turns))
    if objective == "latency":
        return math.log(max(statistics.median(samples), 1))
    if turns[0].sizes:
        return math.log(mean_times.item_ns(turns))
    return math.log(sum(turn.wall_ns for turn in turns) / (len(samples) * batch))


def turns_of(block: Block, cell: str) -> list[Turn]:
    return [turn for part in block.parts if cell in part for turn in part[cell].turns]


def _together(first: Block, second: Block) -> Block:
    """Two groups are stored apart, though they shared rounds."""
    parts = [ours | theirs for ours, theirs in zip(first.parts, second.parts, strict=False)]
    return Block("", first.index, parts, 0)


def _in_block(block: Block, above: str, below: str) -> float | None:
    first, second = (next((p for p in block.parts if c in p), None) for c in (above, below))
    if not first or not second:
        return None
    for part in (first, second):
        if above in part and below in part:
            return log_ratio(part[above], part[below])
    # Memory kept the two apart, but each part includes the baseline.
    shared = next((cell for cell in first if cell in second), None)
    if not shared:
        return None
    return log_ratio(first[above], first[shared]) - log_ratio(second[below], second[shared])


def log_ratio(above: Process, below: Process) -> float:
    """log(time of `above` ÷ time of `below`), for two processes that shared their rounds."""
    if above.turns[0].sizes_differ:  # the long items must count for what they cost
        shared = min(len(above.turns), len(below.turns))
        first, second = (mean_times.as_timed_ns(each.turns[:shared]) for each in (above, below))
        return math.log(first / second)
    rounds = zip(above.turns, below.turns, strict=False)
    return statistics.median(a.log_median - b.log_median for a, b in rounds)
