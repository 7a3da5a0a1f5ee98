"""The change in each cell's time between two runs on the same kind of machine.

The machine's own speed has moved too, and nothing says by how much for a given cell. So the change
stays as it was measured, and each sign that the machine moved only widens its interval.

One such sign is the yardstick. It shows well when a host's speed changes, but some models change
by a tenth as much as it does, and some by nearly twice as much. So it never corrects a time.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from infer_bench.analysis import pairing
from infer_bench.analysis.intervals import LogEstimate
from infer_bench.analysis.quiet import with_drift
from infer_bench.commands.compare.time_change import (
    MAX_MACHINE_SLOWDOWN,
    TimeChange,
    Timed,
    as_measured,
    difference,
    for_a_gate,
    quiet_change,
)
from infer_bench.core.figures import Estimate
from infer_bench.core.row import known

_FEWEST_CONTROLS = 2  # fewer cannot show how unevenly a neighbour slows the cells
_MAX_YARDSTICK_FACTOR = 2  # the machine changes a cell by at most this many times the yardstick
_SAME_SPEED = math.log(1.04)  # two readings of the yardstick this close count as one speed


@dataclass(frozen=True)
class Rerun:
    base: Timed
    new: Timed
    control: bool  # the same runtime, artifact and settings

    @cached_property
    def undisturbed(self) -> LogEstimate:
        """The change in the median call, in the rounds that had their CPUs."""
        before, after = self._least_disturbed
        return difference(before.costs().values(), after.costs().values(), self.new.trim)

    @cached_property
    def quiet(self) -> LogEstimate | None:
        return quiet_change(self.base, self.new)

    @cached_property
    def yardstick_change(self) -> float | None:
        """The log of its ratio of times, new ÷ base, or None if a run did not time it."""
        if not all(self._readings):
            return None
        before, after = (statistics.median(y for y, _ in side) for side in self._readings)
        return after - before

    def machine_share(self, change: float) -> float:
        """The part of a change in the cell's log time that the machine may have caused."""
        before, after = self._readings
        at_the_same_speed = [
            later - earlier
            for reading, earlier in before
            for other, later in after
            if abs(other - reading) <= _SAME_SPEED
        ]
        if at_the_same_speed:
            return change - statistics.median(at_the_same_speed)
        return _MAX_YARDSTICK_FACTOR * (self.yardstick_change or 0)

    @cached_property
    def _readings(self) -> list[list[tuple[float, float]]]:
        return [[*_yardstick_and_cell(side)] for side in self._least_disturbed]

    @property
    def _least_disturbed(self) -> tuple[Timed, Timed]:
        return self.base.undisturbed or self.base, self.new.undisturbed or self.new


@dataclass(frozen=True)
class MachineChange:
    of_all_cells: float  # the median of the cells' ratios
    of_the_yardstick: float | None  # None if a run lacks it


def machine_change(reruns: Sequence[Rerun], found: Sequence[TimeChange]) -> MachineChange:
    shared = statistics.median(math.log(each.median.value) for each in found)
    moves = [each.yardstick_change for each in reruns if each.yardstick_change is not None]
    return MachineChange(math.exp(shared), math.exp(statistics.median(moves)) if moves else None)


def changes(reruns: Sequence[Rerun]) -> list[TimeChange]:
    return [
        _change(rerun, [each for each in reruns if each.control and each is not rerun], len(reruns))
        for rerun in reruns
    ]


def _change(rerun: Rerun, controls: Sequence[Rerun], comparisons: int) -> TimeChange:
    base, new = rerun.base, rerun.new
    measured = as_measured(base, new, comparisons)
    if crowded := _crowded(rerun):
        # Threads that wait for a CPU can slow a cell by any amount.
        return measured.in_doubt(f"other programs crowded {crowded} throughout; sweep again")
    ratio = for_a_gate(rerun.undisturbed, comparisons)
    if not ratio.interval:
        return measured
    if base.undisturbed is not base or new.undisturbed is not new:
        return replace(measured, adjusted=_widened(ratio, rerun, controls, comparisons))
    widened = _widened(ratio.reaching(measured.measured), rerun, controls, comparisons)
    return replace(measured, adjusted=widened.reaching(ratio.value).reaching(measured.measured))


def _widened(
    ratio: Estimate, rerun: Rerun, controls: Sequence[Rerun], comparisons: int
) -> Estimate:
    """The change in the median call, with an interval that allows for the machine."""
    moves = [each.undisturbed.value for each in controls]
    median = _allowing_for(moves, rerun, ratio)
    if not rerun.quiet or rerun.quiet.error is None:
        return median
    quiet_moves = [each.quiet.value for each in controls if each.quiet]
    quiet = _allowing_for(quiet_moves, rerun, for_a_gate(rerun.quiet, comparisons))
    # A neighbour on the host leaves one trace: it spares the fastest turns. So one measure may
    # settle an end of the interval, but only as far as the other agrees.
    low = max(min(known(median.low), quiet.value), min(known(quiet.low), median.value))
    high = min(max(known(median.high), quiet.value), max(known(quiet.high), median.value))
    if len(controls) >= _FEWEST_CONTROLS:  # a slowdown, too, may spare the fastest turns
        shared = statistics.median(moves)
        farthest = shared + 2 * max(abs(move - shared) for move in moves)
        low = max(low, known(_allowing_for([farthest], rerun, ratio).low))
    return Estimate(ratio.value, low, high)


def _allowing_for(moves: Sequence[float], rerun: Rerun, ratio: Estimate) -> Estimate:
    """Widen the interval by as much as other cells, the yardstick or a GPU's clock changed."""
    shares = [0.0, statistics.median(moves or [0]), rerun.machine_share(math.log(ratio.value))]
    factors = [min(math.exp(each), MAX_MACHINE_SLOWDOWN) for each in shares]
    if rerun.base.gpu_clock_mhz and rerun.new.gpu_clock_mhz:
        factors.append(rerun.base.gpu_clock_mhz / rerun.new.gpu_clock_mhz)
    value = ratio.value
    below, above = with_drift(value / known(ratio.low)), with_drift(known(ratio.high) / value)
    return Estimate(value, value / below / max(factors), value * above / min(factors))


def _yardstick_and_cell(timed: Timed) -> Iterator[tuple[float, float]]:
    """The logarithms of the yardstick's time and of the cell's, for each block that has both."""
    costs = timed.costs()
    for block in timed.blocks:
        turns = pairing.turns_of(block, timed.cell.id)
        if readings := [t.yardstick_ns for t in turns if t.yardstick_ns and not t.yardstick_waited]:
            yield math.log(statistics.median(readings)), costs[block.index]


def _crowded(rerun: Rerun) -> str | None:
    if not rerun.base.undisturbed:
        return "the base run" if rerun.new.undisturbed else "both runs"
    return None if rerun.new.undisturbed else "the new run"
