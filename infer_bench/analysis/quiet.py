"""What a call costs undisturbed, and which turns other programs disturbed."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from infer_bench.analysis import pairing
from infer_bench.analysis.intervals import LogEstimate, yuen_error
from infer_bench.core.cell import Cell
from infer_bench.core.figures import Estimate
from infer_bench.core.records import Block, Part, SystemLoad, Turn

_FEWEST_KEPT = 3
_MOST_APART = math.log(1.10)  # two times of the same work, if the machine was quiet for both
_BETWEEN_RUNS = math.log(1.04)  # a machine's quiet speed drifts, which no one run can see
FEWEST_BLOCKS = 3  # with undisturbed turns, for a figure that rests on those alone
_MOST_WAITED = 0.15  # of a turn; waking its threads can take a tenth
_BUSY_CORES = 0.15


@dataclass(frozen=True)
class QuietTime:
    """Neighbours only add time, so the fast turns show the undisturbed cost."""

    fastest: dict[int, float]  # by block: the median of its fastest turn, as log(ns)
    had_its_cpus: bool  # some turns did not wait for a CPU, as far as the system tells

    @property
    def kept(self) -> list[float]:
        """The faster half of the blocks."""
        count = max(math.ceil(len(self.fastest) / 2), _FEWEST_KEPT)
        return sorted(self.fastest.values())[:count]

    @property
    def was_seen(self) -> bool:
        """Whether the run had quiet moments. Those agree with each other, and others do not."""
        return self.had_its_cpus and self.kept[-1] - self.kept[0] <= _MOST_APART

    @property
    def log_ns(self) -> LogEstimate:
        return _estimate(statistics.fmean(self.kept), self._deviations(), len(self.kept))

    @property
    def ms(self) -> Estimate:
        """The time, with an interval for another run to fall in."""
        found = self.log_ns.exp().times(1e-6)
        if found.high is None:
            return found
        factor = with_drift(found.high / found.value)
        return Estimate(found.value, found.value / factor, found.value * factor)

    def over(self, other: "QuietTime") -> LogEstimate:
        """The ratio of the two. They shared their blocks, so what moved both cancels out."""
        own, theirs = self._deviations(), other._deviations()
        apart = {index: own.get(index, 0) - theirs.get(index, 0) for index in own | theirs}
        value = statistics.fmean(self.kept) - statistics.fmean(other.kept)
        return _estimate(value, apart, min(len(self.kept), len(other.kept)))

    def _deviations(self) -> dict[int, float]:
        """The winsorised deviations: a block that is left out counts as the slowest kept."""
        slowest = self.kept[-1]
        capped = {index: min(log, slowest) for index, log in self.fastest.items()}
        middle = statistics.fmean(capped.values())
        return {index: log - middle for index, log in capped.items()}


def of_cell(blocks: Sequence[Block], cell: Cell) -> QuietTime | None:
    """A cell under traffic has no quiet time, since its calls wait in a queue."""
    if cell.concurrency or cell.rate or cell.scenario:
        return None
    every, undisturbed = {}, {}
    for block in blocks:
        if turns := pairing.turns_of(block, cell.id):
            every[block.index] = min(turn.log_median for turn in turns)
        if logs := [turn.log_median for turn in turns if had_its_cpus(block.surroundings, turn)]:
            undisturbed[block.index] = min(logs)
    if not every:
        return None
    enough = are_enough(undisturbed, every)
    return QuietTime(undisturbed if enough else every, enough)


def with_drift(factor: float) -> float:
    """One side of an interval, widened in quadrature for how the machine differs between runs."""
    return math.exp(math.hypot(math.log(factor), _BETWEEN_RUNS))


def _estimate(value: float, deviations: Mapping[int, float], kept: int) -> LogEstimate:
    if kept < 2:
        return LogEstimate(value)
    return LogEstimate(value, yuen_error(deviations.values(), kept), kept - 1)


def had_its_cpus(load: SystemLoad | None, turn: Turn) -> bool:
    """If no other program was busy, the turn's threads waited only for each other."""
    if not turn.busy and load is not None and load.others_cpu_s < _BUSY_CORES * load.wall_s:
        return True
    if turn.waited_ns is None:  # turns with a queue do not count their waits
        return not turn.busy and not turn.yardstick_waited
    return turn.waited_ns <= _MOST_WAITED * turn.wall_ns


def are_enough(undisturbed: Collection[object], every: Collection[object]) -> bool:
    return len(undisturbed) >= min(FEWEST_BLOCKS, len(every))


def undisturbed_rounds(blocks: Sequence[Block], cells: Collection[str]) -> list[Block]:
    """The blocks with only the rounds in which each of `cells` had its CPUs. Some have none."""
    found = []
    for block in blocks:
        parts = [_undisturbed(block, part, cells) for part in block.parts]
        if all(process.turns for part in parts for process in part.values()):
            found.append(replace(block, parts=parts))
    return found


def _undisturbed(block: Block, part: Part, cells: Collection[str]) -> Part:
    disturbed = {
        index
        for cell in cells
        if cell in part
        for index, turn in enumerate(part[cell].turns)
        if not had_its_cpus(block.surroundings, turn)
    }
    return {
        cell: replace(own, turns=[t for n, t in enumerate(own.turns) if n not in disturbed])
        for cell, own in part.items()
    }
