"""The change in each cell's time between two runs on the same kind of machine.

The machine's own speed has moved too. The yardstick, which both runs timed before each turn, says
by how much. Where a run has none, the cells that did not change stand in for it.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from infer_bench.analysis.intervals import LogEstimate
from infer_bench.commands.compare.machine_speed import BesideTheYardstick, MachineSpeed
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

    @cached_property
    def median(self) -> LogEstimate:
        return difference(self.base.costs().values(), self.new.costs().values(), self.new.trim)

    @cached_property
    def quiet(self) -> LogEstimate | None:
        before, after = self.base.quiet, self.new.quiet
        return after.log_ns.minus(before.log_ns) if before and after else None

    @cached_property
    def machine(self) -> MachineSpeed | None:
        before, after = map(BesideTheYardstick.of, (self.base, self.new))
        return MachineSpeed(before, after, self.new.trim) if before and after else None


@dataclass(frozen=True)
class MachineChange:
    """Ratios of times, new ÷ base."""

    of_all_cells: float  # their medians, together
    of_the_yardstick: float | None  # None if a run lacks it


def machine_change(reruns: Sequence[Rerun]) -> MachineChange:
    shared = statistics.median(rerun.median.value for rerun in reruns)
    moves = [rerun.machine.move for rerun in reruns if rerun.machine]
    return MachineChange(math.exp(shared), math.exp(statistics.median(moves)) if moves else None)


def changes(reruns: Sequence[Rerun]) -> list[TimeChange]:
    found = []
    for rerun in reruns:
        if rerun.machine:
            found.append(_by_the_yardstick(rerun, rerun.machine, len(reruns)))
        else:
            controls = [other for other in reruns if other.control and other is not rerun]
            found.append(_by_controls(rerun, controls, len(reruns)))
    return [_allowing_for_the_gpu(*both) for both in zip(reruns, found, strict=True)]


def _allowing_for_the_gpu(rerun: Rerun, change: TimeChange) -> TimeChange:
    """The yardstick sees only the CPU. A cell may feel all or none of a change in a GPU's clock."""
    before, after, ratio = rerun.base.gpu_clock_mhz, rerun.new.gpu_clock_mhz, change.adjusted
    if not before or not after or not ratio.interval:
        return change
    low, high = ratio.interval
    wider = Estimate(ratio.value, low * min(after / before, 1), high * max(after / before, 1))
    return replace(change, adjusted=wider)


def _by_the_yardstick(rerun: Rerun, machine: MachineSpeed, comparisons: int) -> TimeChange:
    median = rerun.median.exp(comparisons)
    if crowded := _crowded(machine):
        # Threads that wait for a CPU can slow a cell, or the yardstick, by any amount.
        unbounded = Estimate(median.value, 0, math.inf)
        quiet = Estimate(rerun.quiet.exp().value, 0, math.inf) if rerun.quiet else None
        return TimeChange(unbounded, unbounded, quiet, crowded)
    adjusted = for_a_gate(machine.adjusted_median(), comparisons)
    # The median stays as this machine gave it. Only its interval allows for the machine.
    if median.interval and adjusted.interval:
        ends = (*median.interval, *adjusted.interval)
        median = Estimate(median.value, min(ends), max(ends))
    quiet = machine.adjusted_quiet(rerun.quiet).exp(comparisons) if rerun.quiet else None
    return TimeChange(median, adjusted, quiet)


def _crowded(machine: MachineSpeed) -> str | None:
    if machine.base.was_crowded:
        return "both runs" if machine.new.was_crowded else "the base run"
    return "the new run" if machine.new.was_crowded else None


def _by_controls(rerun: Rerun, controls: Sequence[Rerun], comparisons: int) -> TimeChange:
    """Medians alone would seldom decide, so here the quiet time leads."""
    moves = [each.median.value for each in controls]
    median = _without(moves, max, rerun.median.exp(comparisons))
    if not rerun.quiet:
        return TimeChange(median, median)
    moves = [each.quiet.value for each in controls if each.quiet]
    quiet = _without(moves, statistics.median, for_a_gate(rerun.quiet, comparisons))
    if not quiet.interval or not median.interval:
        return TimeChange(median, median, quiet)
    (low, high), surely = quiet.interval, median.interval[0]
    # A slowdown that spares the fastest calls shows only in the median.
    if surely > high:
        return TimeChange(median, median, quiet)
    low = max(low, surely)
    return TimeChange(median, Estimate(max(quiet.value, low), low, max(high, median.value)), quiet)


def _without(
    moves: Sequence[float], pick: Callable[[list[float]], float], ratio: Estimate
) -> Estimate:
    """`ratio` less what the controls' `moves` share.

    They may all have slowed for a reason that runs do not record, so that earns no pass. A cell
    may stray from them twice as far as the one that `pick` takes. For medians that is the
    farthest, since a neighbour slows some kernels far more than others.
    """
    limit = math.log(UNMEASURED_MACHINE)
    likely, least, most = 0.0, 0.0, limit
    if len(moves) >= _FEWEST_CONTROLS:
        shared = statistics.median(moves)
        scatter = 2 * pick([abs(move - shared) for move in moves])
        likely, least, most = min(shared, limit), min(shared, 0), min(shared + scatter, limit)
    value = ratio.value / math.exp(likely)
    if ratio.low is None or ratio.high is None:
        return Estimate(value)
    return Estimate(value, ratio.low / math.exp(most), ratio.high / math.exp(least))
