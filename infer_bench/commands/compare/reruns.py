"""The change in each cell's time between two runs on the same kind of machine.

The machine's own speed has moved too. The yardstick, which both runs timed in their rounds, says
by how much. Where a run has none, the cells that did not change stand in for it.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from infer_bench.analysis import quiet
from infer_bench.analysis.intervals import LogEstimate
from infer_bench.commands.compare.time_change import (
    UNMEASURED_MACHINE,
    TimeChange,
    Timed,
    difference,
    for_a_gate,
)
from infer_bench.core.estimate import Estimate

_FEWEST_CONTROLS = 2


@dataclass(frozen=True)
class Rerun:
    base: Timed
    new: Timed
    control: bool  # the same runtime, artifact and settings

    @property
    def median(self) -> LogEstimate:
        return difference(self.base.costs().values(), self.new.costs().values(), self.new.trim)

    @property
    def quiet(self) -> LogEstimate | None:
        before, after = self.base.quiet, self.new.quiet
        return after.log_ns.minus(before.log_ns) if before and after else None

    @property
    def calm_median(self) -> LogEstimate | None:
        before, after = (quiet.calm_medians(s.blocks, s.cell) for s in (self.base, self.new))
        return difference(before, after, self.new.trim) if before and after else None

    @property
    def yardstick_quiet(self) -> float | None:
        before, after = (quiet.of_yardstick(side.blocks) for side in (self.base, self.new))
        return after.log_ns.value - before.log_ns.value if before and after else None

    @property
    def yardstick_median(self) -> float:
        before, after = (quiet.yardstick_medians(side.blocks) for side in (self.base, self.new))
        return difference(before, after, self.new.trim).value


@dataclass(frozen=True)
class _MachinesPart:
    """Of a cell's change in time, as logarithms."""

    likely: float
    least: float
    most: float

    def taken_from(self, ratio: Estimate) -> Estimate:
        value = ratio.value / math.exp(self.likely)
        if ratio.low is None or ratio.high is None:
            return Estimate(value)
        return Estimate(value, ratio.low * math.exp(-self.most), ratio.high * math.exp(-self.least))


@dataclass(frozen=True)
class MachineChange:
    """Ratios of times, new ÷ base."""

    of_all_cells: float  # their medians, together
    of_the_yardstick: float | None  # its quiet time; None if a run lacks it


def machine_change(reruns: Sequence[Rerun]) -> MachineChange:
    shared = statistics.median(rerun.median.value for rerun in reruns)
    by_group = {rerun.new.cell.group: rerun for rerun in reruns}.values()
    moves = [move for rerun in by_group if (move := rerun.yardstick_quiet) is not None]
    return MachineChange(math.exp(shared), math.exp(statistics.median(moves)) if moves else None)


def changes(reruns: Sequence[Rerun]) -> list[TimeChange]:
    count = len(reruns)
    medians, quiets = [each.median for each in reruns], [each.quiet for each in reruns]
    found = []
    for n, rerun in enumerate(reruns):
        if (move := rerun.yardstick_quiet) is not None:
            found.append(_by_the_yardstick(rerun, move, count))
            continue
        controls = [other for other in range(count) if other != n and reruns[other].control]
        part = _of_controls([medians[other].value for other in controls], max)
        change = TimeChange(part.taken_from(medians[n].exp(count)))
        if own := quiets[n]:
            moves = [each.value for other in controls if (each := quiets[other])]
            part = _of_controls(moves, statistics.median)
            change = replace(change, quiet=part.taken_from(for_a_gate(own, count)))
        found.append(change)
    return found


def _by_the_yardstick(rerun: Rerun, quiet_move: float, comparisons: int) -> TimeChange:
    # The median stays as this machine gave it. Only its interval allows for the machine.
    in_medians = replace(_of_the_yardstick(rerun.yardstick_median, rerun), likely=0)
    change = TimeChange(in_medians.taken_from(rerun.median.exp(comparisons)))
    if not (own := rerun.quiet):
        return change
    part, calm = _of_the_yardstick(quiet_move, rerun), rerun.calm_median
    return replace(
        change,
        quiet=part.taken_from(for_a_gate(own, comparisons)),
        calm_median=part.taken_from(for_a_gate(calm, comparisons)) if calm else None,
    )


def _of_the_yardstick(move: float, rerun: Rerun) -> _MachinesPart:
    """A cell may feel a change in the machine not at all, or twice as much as the yardstick."""
    least, most = sorted((0, 2 * move))
    # Threads that wait for a CPU can slow a call by any amount.
    if quiet.was_crowded(rerun.base.blocks, rerun.base.cell):
        least = -math.inf
    if quiet.was_crowded(rerun.new.blocks, rerun.new.cell):
        most = math.inf
    return _MachinesPart(move, least, most)


def _of_controls(moves: Sequence[float], pick: Callable[[list[float]], float]) -> _MachinesPart:
    """They may all have slowed for a reason that runs do not record, so that earns no pass.

    A cell may stray from them twice as far as the one that `pick` takes. For medians that is the
    farthest, since a neighbour slows some kernels far more than others.
    """
    limit = math.log(UNMEASURED_MACHINE)
    if len(moves) < _FEWEST_CONTROLS:
        return _MachinesPart(0, 0, limit)
    shared = statistics.median(moves)
    scatter = 2 * pick([abs(move - shared) for move in moves])
    return _MachinesPart(min(shared, limit), min(shared, 0), min(shared + scatter, limit))
