"""The change in each cell's time between two runs on the same kind of machine.

The machine's own speed has moved too. So a cell is measured against the other cells, and what they
all share is then put back, as far as the machine cannot account for it.
"""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from infer_bench.commands.compare.time_change import (
    CELL_ALLOWANCE,
    MACHINE_ALLOWANCE,
    Shift,
    Timed,
    difference,
)
from infer_bench.core.estimate import Estimate

_FEWEST_CONTROLS, _ENOUGH_RIVALS = 2, 3
_BLURS = 1.5  # a cell may suffer somewhat more than the worst hit of the others
_NORMAL = statistics.NormalDist()
_PEERS_FOR_A_SPREAD, _BLOCKS_FOR_A_FLOOR = 5, 4


@dataclass(frozen=True)
class Rerun:
    base: Timed
    new: Timed
    control: bool  # the same runtime, artifact and settings


@dataclass(frozen=True)
class _Peers:
    """The cells that one cell is measured against, as masks."""

    cells: np.ndarray
    rivals: np.ndarray
    steady: bool  # all are controls


class Reruns:
    """Logarithms, with a row for each cell and a column for each block."""

    def __init__(self, reruns: Sequence[Rerun]) -> None:
        self._reruns, self._trim = reruns, reruns[0].new.trim
        self._controls = np.array([each.control for each in reruns])
        self._groups = np.array([each.base.cell.group for each in reruns])
        sides = [each.base for each in reruns], [each.new for each in reruns]
        costs = [_matrix([timed.costs() for timed in side]) for side in sides]
        self._base, self._new = (side - _level(costs[0].T)[:, None] for side in costs)
        floors = [[timed.floors() for timed in side] for side in sides]
        self._blocks = np.min([[*map(len, side)] for side in floors], axis=0)
        # A floor is the mean of the two lowest, and is as unsure as they are apart.
        lowest = np.array([[(each * 2)[:2] for each in side] for side in floors])
        self._floors = lowest[1].mean(1) - lowest[0].mean(1)
        self._gaps = np.ptp(lowest, axis=2).mean(0)
        moved = [
            difference(*both, self._trim, 1).value
            for both in zip(self._base, self._new, strict=True)
        ]
        self._medians = np.array(moved)
        # A run can spend all its blocks at one speed, so this does not shrink with their number.
        levels = (_level(side) for side in (self._base, self._new))
        self._wander = 2 * math.sqrt(statistics.fmean(map(_variance, levels)))
        self.shared = self._moved(np.full(len(reruns), True))
        self.shared_floor = float(np.median(self._floors))

    def __len__(self) -> int:
        return len(self._reruns)

    def change(self, n: int) -> Estimate:
        """New ÷ base for the cell in row `n`, corrected for the number of cells."""
        peers = self._peers(n)
        change = self._by_block(n, peers)
        if change.low is None or change.high is None:
            return change
        value, low, high = change.value, change.low, change.high
        if peers.rivals.any():
            # Rivals share each round. They give no upper end, since they may all have slowed.
            closer = self._by_round(n, peers).low or 0
            few = peers.rivals.sum() < _ENOUGH_RIVALS  # one that got faster would look the same
            low = max(low, min(closer, value if few else high))
        # A neighbour slows some kernels far more than others, and their fastest calls not at all.
        blur = _BLURS * np.abs(self._medians - self._floors)[peers.cells].max(initial=0)
        low /= math.exp(blur)
        if apart := self.floor_apart(n):
            floor = self._by_floor(apart, peers)
            low = max(low, min(floor.low or 0, high if peers.rivals.any() else value))
            # Most calls can slow while the fastest do not, so the medians keep their say.
            own = self._medians[n] - (blur if peers.steady else 0)
            high = min(max(high, floor.value), max(floor.high or high, math.exp(own), low))
            value = floor.value if low <= floor.value <= high else value
        return Estimate(min(max(value, low), high), low, high)

    def floor_apart(self, n: int) -> Shift | None:
        """How far the cell's fastest calls moved from the others', judged by how those scatter."""
        others = self._floors[self._peers(n).cells]
        enough = len(others) >= _PEERS_FOR_A_SPREAD and self._blocks[n] >= _BLOCKS_FOR_A_FLOOR
        if not enough or self._reruns[n].new.objective != "latency":
            return None
        centre = np.median(others)
        # From a quantile, which another cell that really changed does not move.
        spread = np.quantile(np.abs(others - centre), 0.75) / _NORMAL.inv_cdf(0.875)
        half = spread * _NORMAL.inv_cdf(1 - 0.025 / len(self))
        return Shift(self._floors[n] - centre, max(half, self._gaps[n]))

    def _peers(self, n: int) -> _Peers:
        others = np.arange(len(self)) != n
        steady = bool((self._controls & others).sum() >= _FEWEST_CONTROLS)
        cells = others & self._controls if steady else others
        return _Peers(cells, cells & (self._groups == self._groups[n]), steady)

    def _by_block(self, n: int, peers: _Peers) -> Estimate:
        if not peers.cells.any():
            alone = difference(self._base[n], self._new[n], self._trim, len(self))
            return self._with_shared(Shift(0, alone.half), alone.value, False, self._wander)
        base, new = (side[n] - _level(side[peers.cells]) for side in (self._base, self._new))
        apart = difference(base, new, self._trim, len(self))
        return self._with_shared(apart, self._moved(peers.cells), peers.steady, self._wander)

    def _by_round(self, n: int, peers: _Peers) -> Estimate:
        own, rivals = self._reruns[n], [*itertools.compress(self._reruns, peers.rivals)]
        base = _matrix([own.base.against(rival.base) for rival in rivals])
        new = _matrix([own.new.against(rival.new) for rival in rivals])
        usual = _level(base.T)[:, None]
        apart = difference(_level(base - usual), _level(new - usual), self._trim, len(self))
        return self._with_shared(apart, self._moved(peers.rivals), peers.steady, self._wander)

    def _by_floor(self, apart: Shift, peers: _Peers) -> Estimate:
        shared, wander = (float(np.median(x[peers.cells])) for x in (self._floors, self._gaps))
        found = self._with_shared(apart, shared, peers.steady, wander)
        # If its rivals' floors rose too, their group may never have had a quiet moment.
        rose = np.median(self._floors[peers.rivals]) - shared if peers.rivals.any() else 0
        return Estimate(found.value, (found.low or 0) / math.exp(max(rose, 0)), found.high)

    def _with_shared(self, apart: Shift, shared: float, steady: bool, wander: float) -> Estimate:
        """What is shared fails a cell only past the allowance, and always counts against a pass."""
        # What the fastest calls do not share is a neighbour's doing, however large.
        most = MACHINE_ALLOWANCE + abs(shared - self.shared_floor)
        machine = min(max(shared, -most), most)
        if steady:
            # Cells that did not change moved, in either direction: the machine can hide as much.
            kept, below, above = shared - machine, 0.0, abs(machine)
        else:
            kept, below, above = shared, max(machine, 0), 0.0
        whole = Shift(apart.value + kept, apart.half)
        return whole.widened(below + CELL_ALLOWANCE, above + CELL_ALLOWANCE + wander)

    def _moved(self, cells: np.ndarray) -> float:
        return difference(_level(self._base[cells]), _level(self._new[cells]), self._trim, 1).value


def _matrix(series: Sequence[Mapping[int, float]]) -> np.ndarray:
    """A row for each series and a column for each block, with NaN where it has none."""
    blocks = range(max((index + 1 for each in series for index in each), default=1))
    return np.array([[each.get(index, math.nan) for index in blocks] for each in series])


def _level(rows: np.ndarray) -> np.ndarray:
    """The median of each column, which a few cells that really changed do not move."""
    return np.ma.median(np.ma.masked_invalid(rows), axis=0).filled(math.nan)


def _variance(logs: np.ndarray) -> float:
    known = logs[~np.isnan(logs)]
    return float(known.var(ddof=1)) if len(known) > 1 else 0.0
