"""What a call costs when nothing disturbs it. Neighbours only add time, so fast turns show that."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from infer_bench.analysis import pairing
from infer_bench.analysis.intervals import LogEstimate, yuen_error
from infer_bench.core.cell import Cell
from infer_bench.core.records import Block, Turn

_FEWEST_KEPT = 3
_MOST_WAITED = 0.05  # of a turn
_MOST_APART = math.log(1.10)  # two times of the same work, if the machine was quiet for both
_BUSY_CORES = 0.15


@dataclass(frozen=True)
class QuietTime:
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

    def over(self, other: "QuietTime") -> LogEstimate:
        """The ratio of the two. They shared their blocks, so what moved both cancels out."""
        own, theirs = self._deviations(), other._deviations()
        apart = {index: own.get(index, 0) - theirs.get(index, 0) for index in own | theirs}
        value = statistics.fmean(self.kept) - statistics.fmean(other.kept)
        return _estimate(value, apart, min(len(self.kept), len(other.kept)))

    def _deviations(self) -> dict[int, float]:
        """Winsorised: a block that is left out counts as the slowest that is kept."""
        slowest = self.kept[-1]
        capped = {index: min(log, slowest) for index, log in self.fastest.items()}
        middle = statistics.fmean(capped.values())
        return {index: log - middle for index, log in capped.items()}


def of_cell(blocks: Sequence[Block], cell: Cell) -> QuietTime | None:
    """None under traffic, where a call's time includes its place in a queue."""
    if cell.concurrency or cell.rate or cell.scenario:
        return None
    return _quiet_time([(block, pairing.turns_of(block, cell.id)) for block in blocks])


def of_yardstick(blocks: Sequence[Block]) -> QuietTime | None:
    return _quiet_time([(block, _yardstick_turns(block)) for block in blocks])


def was_crowded(blocks: Sequence[Block], cell: Cell) -> bool:
    """Whether other programs never left the cell its processors."""
    if cell.device != "cpu" and any(
        b.surroundings and b.surroundings.gpu_processes for b in blocks
    ):
        return True
    found = of_cell(blocks, cell) or of_yardstick(blocks)
    return found is not None and not found.had_its_cpus


def yardstick_medians(blocks: Sequence[Block]) -> list[float]:
    """log(ns), one for each block."""
    by_block = filter(None, map(_yardstick_turns, blocks))
    return [statistics.median(turn.log_median for turn in turns) for turns in by_block]


def calm_medians(blocks: Sequence[Block], cell: Cell) -> list[float]:
    """log(ns), one for each block, from the rounds in which nothing shows a neighbour.

    The cell's own times do not choose the rounds, so a cell that is often slow by itself shows so.
    """
    if not (yardstick := of_yardstick(blocks)):
        return []
    slowest = yardstick.log_ns.value + _MOST_APART
    by_block = filter(None, (_calm_turns(block, cell, slowest) for block in blocks))
    found = [pairing.log_cost(turns, cell.batch, "latency") for turns in by_block]
    return found if len(found) >= _FEWEST_KEPT else []


def _calm_turns(block: Block, cell: Cell, slowest: float) -> list[Turn]:
    calm = []
    for part, yardstick in zip(block.parts, block.yardstick, strict=False):
        for index, turn in enumerate(part[cell.id].turns if cell.id in part else ()):
            around = yardstick.turns[index : index + 2]  # each round opens with one
            is_calm = around and all(each.log_median <= slowest for each in around)
            if is_calm and _had_its_cpus(block, turn):
                calm.append(turn)
    return calm


def _quiet_time(by_block: Sequence[tuple[Block, list[Turn]]]) -> QuietTime | None:
    every, unhindered = {}, {}
    for block, turns in by_block:
        if turns:
            every[block.index] = min(turn.log_median for turn in turns)
        if logs := [turn.log_median for turn in turns if _had_its_cpus(block, turn)]:
            unhindered[block.index] = min(logs)
    if not every:
        return None
    enough = len(unhindered) >= min(_FEWEST_KEPT, len(every))
    return QuietTime(unhindered if enough else every, enough)


def _had_its_cpus(block: Block, turn: Turn) -> bool:
    """With no other program busy, its threads waited for each other, which is its own doing."""
    load = block.surroundings
    was_alone = load is not None and load.others_cpu_s < _BUSY_CORES * load.wall_s
    return was_alone or (turn.waited_ns or 0) <= _MOST_WAITED * turn.wall_ns


def _yardstick_turns(block: Block) -> list[Turn]:
    return [turn for process in block.yardstick for turn in process.turns]


def _estimate(value: float, deviations: Mapping[int, float], kept: int) -> LogEstimate:
    if kept < 2:
        return LogEstimate(value)
    return LogEstimate(value, yuen_error(deviations.values(), kept), kept - 1)
