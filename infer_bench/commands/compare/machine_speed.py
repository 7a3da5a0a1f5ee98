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
    like_for_like: float | None  # the cell's, between blocks in which the yardstick agreed

    def most_felt(self, change: float) -> float:
        """How much of that change in the cell's time may be the machine's."""
        if self.like_for_like is None:
            return _MOST_FELT * self.of_the_yardstick
        return change - self.like_for_like


def between(base: Timed, new: Timed) -> MachineMove | None:
    """None if a run did not time the yardstick."""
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
    return MachineMove(move, statistics.median(like_for_like) if like_for_like else None)


def _by_block(timed: Timed) -> list[tuple[float, float]]:
    """The logarithms of the yardstick's time and of the cell's."""
    costs, found = timed.costs(), []
    for block in timed.blocks:
        turns = pairing.turns_of(block, timed.cell.id)
        if readings := [t.yardstick_ns for t in turns if t.yardstick_ns and not t.yardstick_waited]:
            found.append((math.log(statistics.median(readings)), costs[block.index]))
    return found
