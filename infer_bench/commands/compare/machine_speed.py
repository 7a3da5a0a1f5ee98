"""What the machine may have done to a cell between two runs, going by the yardstick.

The yardstick shows well when a host's speed changes, but not by how much for a given model: some
feel a tenth of its move, and some nearly twice that move. So it never corrects a time.
"""

import math
import statistics
from dataclasses import dataclass

from infer_bench.analysis import pairing
from infer_bench.commands.compare.time_change import Timed

_MOST_FELT = 2  # times the yardstick's own move
_SAME_SPEED = math.log(1.04)  # two readings of the yardstick


@dataclass(frozen=True)
class MachineMove:
    """Logarithms of ratios of times, new ÷ base."""

    of_the_yardstick: float
    most_felt: float  # by the cell


def between(base: Timed, new: Timed, change: float) -> MachineMove | None:
    """`change` is the logarithm of the cell's. None if a run did not time the yardstick."""
    before, after = _by_block(base), _by_block(new)
    if not before or not after:
        return None
    move = statistics.median(y for y, _ in after) - statistics.median(y for y, _ in before)
    like_for_like = [
        later - earlier
        for reading, earlier in before
        for other, later in after
        if abs(other - reading) <= _SAME_SPEED
    ]
    if like_for_like:
        return MachineMove(move, change - statistics.median(like_for_like))
    return MachineMove(move, _MOST_FELT * move)


def _by_block(timed: Timed) -> list[tuple[float, float]]:
    """The logarithms of the yardstick's time and of the cell's."""
    costs, found = timed.costs(), []
    for block in timed.blocks:
        turns = pairing.turns_of(block, timed.cell.id)
        if readings := [t.yardstick_ns for t in turns if t.yardstick_ns and not t.yardstick_waited]:
            found.append((math.log(statistics.median(readings)), costs[block.index]))
    return found
