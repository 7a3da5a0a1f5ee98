"""Ratios of two cells' times, paired by round, within a block."""

import math
import statistics
from collections.abc import Sequence

from infer_bench.core.cell import Cell
from infer_bench.core.records import Block, Part, Turn


def log_ratios(blocks: Sequence[Block], above: str, below: str) -> list[float]:
    """log(time of `above` ÷ time of `below`), one for each block that has both cells."""
    return [ratio for b in blocks if (ratio := _log_ratio(b, above, below)) is not None]


def log_medians(blocks: Sequence[Block], cell: str) -> list[float]:
    """log(median time in ns), one for each block that has the cell."""
    by_block = ([ns for turn in turns_of(b, cell) for ns in turn.samples_ns] for b in blocks)
    return [_log_median(samples) for samples in by_block if samples]


def log_costs(blocks: Sequence[Block], cell: Cell, objective: str) -> dict[int, float]:
    """By block index, what the objective wants small. Cells of any group pair by that index."""
    by_index = {b.index: turns for b in blocks if (turns := turns_of(b, cell.id))}
    return {index: log_cost(turns, cell.batch, objective) for index, turns in by_index.items()}


def log_cost(turns: Sequence[Turn], batch: int, objective: str) -> float:
    samples = [ns for turn in turns for ns in turn.samples_ns]
    if objective == "latency":
        return _log_median(samples)
    return math.log(sum(turn.wall_ns for turn in turns) / (len(samples) * batch))


def turns_of(block: Block, cell: str) -> list[Turn]:
    return [turn for part in block.parts if cell in part for turn in part[cell].turns]


def _log_ratio(block: Block, above: str, below: str) -> float | None:
    first, second = (next((p for p in block.parts if c in p), None) for c in (above, below))
    if not first or not second:
        return None
    for part in (first, second):
        if above in part and below in part:
            return _within(part, above, below)
    # Memory kept the two apart, but each part includes the baseline.
    shared = next((cell for cell in first if cell in second), None)
    return _within(first, above, shared) - _within(second, below, shared) if shared else None


def _within(part: Part, above: str, below: str) -> float:
    rounds = zip(part[above].turns, part[below].turns, strict=False)
    return statistics.median(a.log_median - b.log_median for a, b in rounds)


def _log_median(samples: Sequence[int]) -> float:
    return math.log(max(statistics.median(samples), 1))
