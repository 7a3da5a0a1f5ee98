"""Ratios of two cells' times, paired by round, within a block."""

import math
import statistics
from collections.abc import Sequence

from infer_bench.store.records import Block, Part


def log_ratios(blocks: Sequence[Block], above: str, below: str) -> list[float]:
    """log(time of `above` ÷ time of `below`), one for each block that has both cells."""
    return [ratio for b in blocks if (ratio := _log_ratio(b, above, below)) is not None]


def log_medians(blocks: Sequence[Block], cell: str) -> list[float]:
    """log(median time in ns), one for each block that has the cell."""
    by_block = (
        [ns for part in b.parts if cell in part for t in part[cell].turns for ns in t.samples_ns]
        for b in blocks
    )
    return [_log_median(samples) for samples in by_block if samples]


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
    return statistics.median(
        _log_median(a.samples_ns) - _log_median(b.samples_ns) for a, b in rounds
    )


def _log_median(samples: Sequence[int]) -> float:
    return math.log(max(statistics.median(samples), 1))
