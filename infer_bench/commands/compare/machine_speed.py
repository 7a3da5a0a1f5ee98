"""A cell's times in two runs, brought to one speed of the machine by the yardstick."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from infer_bench.analysis import pairing
from infer_bench.analysis.disturbance import are_enough, had_its_cpus
from infer_bench.analysis.intervals import LogEstimate
from infer_bench.analysis.quiet import QuietTime
from infer_bench.commands.compare.time_change import Timed, difference
from infer_bench.core.records import Block, Turn
from infer_bench.core.row import known

_MOST_EXTRA = 0.25  # of the yardstick's change. A cell that varies more does so by itself


@dataclass(frozen=True)
class LogTimes:
    """Logarithms of a cell's times, each with that of the yardstick at the same moment."""

    cell: np.ndarray
    yardstick: np.ndarray


@dataclass(frozen=True)
class BesideTheYardstick:
    """One cell in one run."""

    blocks: list[LogTimes]  # of their turns
    was_crowded: bool  # other programs never left the cell its processors

    @classmethod
    def of(cls, timed: Timed) -> "BesideTheYardstick | None":
        """None if the run has no yardstick."""
        every, undisturbed = [], []
        for block in timed.blocks:
            if turns := [t for t in pairing.turns_of(block, timed.cell.id) if t.yardstick_ns]:
                every.append(turns)
            if calm := [turn for turn in turns if _is_calm(block, turn, timed.cell.device)]:
                undisturbed.append(calm)
        if not every:
            return None
        enough = are_enough(undisturbed, every)
        blocks = [
            LogTimes(
                np.array([pairing.log_cost([t], timed.cell.batch, timed.objective) for t in turns]),
                np.log([known(turn.yardstick_ns) for turn in turns]),
            )
            for turns in (undisturbed if enough else every)
        ]
        return cls(blocks, not enough)

    @cached_property
    def by_block(self) -> LogTimes:
        readings = np.array([np.median(block.yardstick) for block in self.blocks])
        ratios = [np.median(block.cell - block.yardstick) for block in self.blocks]
        return LogTimes(readings + ratios, readings)

    @property
    def by_turn(self) -> LogTimes:
        return _joined(self.blocks)

    @property
    def quiet_yardstick(self) -> float:
        fastest = {n: float(block.yardstick.min()) for n, block in enumerate(self.blocks)}
        return QuietTime(fastest, not self.was_crowded).log_ns.value


class MachineSpeed:
    """How it moved between two runs, and what that did to one cell."""

    def __init__(self, base: BesideTheYardstick, new: BesideTheYardstick, trim: float) -> None:
        self.base, self.new, self._trim = base, new, trim
        self.move = difference(base.by_block.yardstick, new.by_block.yardstick, trim).value
        # The machine may vary from block to block, or only within each.
        freedom = max(len(base.blocks) + len(new.blocks) - 2, 1)
        self._sensitivity = min(
            _sensitivity([base.by_block, new.by_block], freedom),
            _sensitivity([base.by_turn, new.by_turn], freedom),
            key=lambda found: known(found.error),
        )

    def adjusted_median(self) -> LogEstimate:
        before, after = (
            side.by_block.cell - self._sensitivity.value * side.by_block.yardstick
            for side in (self.base, self.new)
        )
        return difference(before, after, self._trim).minus(replace(self._felt(self.move), value=0))

    def adjusted_quiet(self, ratio: LogEstimate) -> LogEstimate:
        return ratio.minus(self._felt(self.new.quiet_yardstick - self.base.quiet_yardstick))

    def _felt(self, move: float) -> LogEstimate:
        """The farther the machine moved, the more an error in the sensitivity counts."""
        share = self._sensitivity
        return LogEstimate(share.value * move, known(share.error) * abs(move), share.freedom)


def _is_calm(block: Block, turn: Turn, device: str) -> bool:
    shares_a_gpu = device != "cpu" and block.surroundings and block.surroundings.gpu_processes
    return had_its_cpus(block, turn) and not turn.yardstick_waited and not shares_a_gpu


def _sensitivity(runs: Sequence[LogTimes], freedom: int) -> LogEstimate:
    """How much of a change in the yardstick the cell feels, by how both vary within each run.

    It is the ratio of their spreads. A least-squares slope would be too low, since the yardstick
    has noise of its own. If they do not move together, it may be anything from 0 to twice that.
    """
    centred = _joined(
        [LogTimes(r.cell - r.cell.mean(), r.yardstick - r.yardstick.mean()) for r in runs]
    )
    own, theirs = float(np.linalg.norm(centred.cell)), float(np.linalg.norm(centred.yardstick))
    if theirs < 1e-9:
        return LogEstimate(1, 0.5, freedom)
    together = float(np.clip(centred.cell @ centred.yardstick / (own * theirs), 0, 1)) if own else 0
    share = min(own / theirs, 1 + _MOST_EXTRA * together)
    variance = (1 - together) ** 2 / 4 + (1 - together**2) / freedom
    return LogEstimate(share, share * math.sqrt(variance), freedom)


def _joined(pairs: Sequence[LogTimes]) -> LogTimes:
    cells, readings = [each.cell for each in pairs], [each.yardstick for each in pairs]
    return LogTimes(np.concatenate(cells), np.concatenate(readings))
