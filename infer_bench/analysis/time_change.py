"""How many times as long a cell takes as it did: within one run, or between two.

Between two runs the machine's own speed has moved too. So a cell is measured against the other
cells, and what they all share is then put back, as far as the machine cannot account for it.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from infer_bench.analysis import pairing
from infer_bench.analysis.intervals import Estimate, across_blocks, trimmed_mean
from infer_bench.analysis.qualifying import Row
from infer_bench.spec import Cell
from infer_bench.store.records import Block

# Logarithms, from unchanged reruns: benchmarks/gate.py prints what they imply.
CELL_ALLOWANCE = math.log(1.02)  # one cell against the others
MACHINE_ALLOWANCE = math.log(1.6)  # all cells together
_FEWEST_CONTROLS, _ENOUGH_RIVALS = 2, 3
_WIDEST = 20  # as a logarithm; two blocks and many cells can give a width that overflows


@dataclass(frozen=True)
class Timed:
    cell: Cell
    blocks: Sequence[Block]  # of its contest
    trim: float

    @property
    def objective(self) -> str:
        """Requests at once can queue unfairly, which a median hides and throughput does not."""
        return "throughput" if self.cell.concurrency and not self.cell.rate else "latency"

    def costs(self) -> dict[int, float]:
        return pairing.log_costs(self.blocks, self.cell, self.objective)

    def against(self, rival: "Timed") -> dict[int, float]:
        """log(own time ÷ the rival's), by block."""
        if self.objective != "latency":
            theirs = rival.costs()
            return {n: log - theirs[n] for n, log in self.costs().items() if n in theirs}
        keys = self.cell.id, rival.cell.id
        return {b.index: log for b in self.blocks for log in pairing.log_ratios([b], *keys)}


@dataclass(frozen=True)
class Rerun:
    base: Timed
    new: Timed
    control: bool  # the same runtime, artifact and settings


@dataclass(frozen=True)
class Shift:
    """A logarithm, and half the width of its interval."""

    value: float
    half: float | None


@dataclass(frozen=True)
class Reruns:
    changes: dict[str, Estimate]  # by the id of the base's cell
    own: dict[str, Shift]  # against the other cells, before any allowance
    shared: float  # the logarithm by which they moved together


def in_one_run(base: Timed, new: Timed, comparisons: int) -> Estimate | None:
    logs = list(new.against(base).values())
    return across_blocks(logs, comparisons, new.trim) if logs else None


def across_machines(base: Timed, new: Timed, comparisons: int) -> Estimate:
    shift = _difference([*base.costs().values()], [*new.costs().values()], new.trim, comparisons)
    return _estimate(shift, shift.value, CELL_ALLOWANCE, CELL_ALLOWANCE)


def of_a_server(base: Row, new: Row, separate: bool) -> Estimate | None:
    """Each side's highest rate lies between the one that held and the one that failed."""
    if not base["max_rate"] or base["server_limit_ms"] != new["server_limit_ms"]:
        return None
    low = base["max_rate"] / new["max_rate_hi"] / math.exp(MACHINE_ALLOWANCE * separate)
    if not new["max_rate"]:
        return Estimate(base["max_rate"] / new["max_rate_hi"], low, math.inf)
    high = base["max_rate_hi"] / new["max_rate"] * math.exp(CELL_ALLOWANCE * separate)
    return Estimate(base["max_rate"] / new["max_rate"], low, high)


def between_runs(reruns: Sequence[Rerun], comparisons: int) -> Reruns:
    costs = [_matrix([getattr(each, side).costs() for each in reruns]) for side in ("base", "new")]
    usual = np.nanmedian(costs[0], axis=1, keepdims=True)
    base, new = (side - usual for side in costs)
    controls = np.array([each.control for each in reruns])
    contests = np.array([each.base.cell.contest for each in reruns])
    # A run can spend all its blocks at one speed, so this spread does not shrink with their number.
    wander = 2 * math.sqrt(statistics.fmean(_variance(_level(side)) for side in (base, new)))
    changes, own = {}, {}
    for n, rerun in enumerate(reruns):
        others, trim = np.arange(len(reruns)) != n, rerun.new.trim
        steady = bool((controls & others).sum() >= _FEWEST_CONTROLS)
        peers = others & controls if steady else others
        rivals = peers & (contests == contests[n])
        looks = comparisons * (2 if rivals.any() else 1)

        def moved(cells: np.ndarray, trim: float = trim) -> float:
            return _difference(_level(base[cells]), _level(new[cells]), trim, 1).value

        if peers.any():
            apart = _difference(*(s[n] - _level(s[peers]) for s in (base, new)), trim, looks)
            shared = moved(peers)
        else:
            alone = _difference(base[n], new[n], trim, looks)
            apart, shared = Shift(0, alone.half), alone.value
        change = _with_shared(apart, shared, steady, wander)
        if rivals.any() and change.low is not None:
            # Rivals share each round, which gives a closer lower end. They cannot give an upper
            # one, since they may all have slowed.
            apart = _against_rivals(rerun, [reruns[m] for m in np.flatnonzero(rivals)], looks)
            closer = _with_shared(apart, moved(rivals), steady, wander).low or 0
            if rivals.sum() < _ENOUGH_RIVALS:  # one that got faster would look the same
                closer = min(closer, change.value)
            low = max(change.low, closer)
            change = Estimate(max(change.value, low), low, max(change.high or 0, low))
        changes[rerun.base.cell.id], own[rerun.base.cell.id] = change, apart
    return Reruns(changes, own, _difference(_level(base), _level(new), 0, 1).value)


def _with_shared(apart: Shift, shared: float, steady: bool, wander: float) -> Estimate:
    """What is shared never fails a cell unless it is past the allowance, and never passes one."""
    machine = min(max(shared, -MACHINE_ALLOWANCE), MACHINE_ALLOWANCE)
    if steady:
        # Cells that did not change moved, in either direction: the machine can hide as much.
        value, below, above = shared - machine, 0.0, abs(machine)
    else:
        value, below, above = shared, max(machine, 0), 0.0
    margins = below + CELL_ALLOWANCE, above + CELL_ALLOWANCE + wander
    return _estimate(apart, apart.value + value, *margins)


def _against_rivals(rerun: Rerun, rivals: Sequence[Rerun], comparisons: int) -> Shift:
    base = _matrix([rerun.base.against(rival.base) for rival in rivals])
    new = _matrix([rerun.new.against(rival.new) for rival in rivals])
    usual = _level(base.T)[:, None]
    return _difference(_level(base - usual), _level(new - usual), rerun.new.trim, comparisons)


def _difference(
    base: Sequence[float] | np.ndarray,
    new: Sequence[float] | np.ndarray,
    trim: float,
    comparisons: int,
) -> Shift:
    """Welch's interval on trimmed means, as Yuen gave it."""
    sides = [[log for log in side if not math.isnan(log)] for side in (base, new)]
    if min(map(len, sides)) < 2:
        before, after = (statistics.fmean(side or [0]) for side in sides)
        return Shift(after - before, None)
    (before, error_a, kept_a), (after, error_b, kept_b) = (trimmed_mean(s, trim) for s in sides)
    variance = error_a**2 + error_b**2
    if variance < 1e-24:
        return Shift(after - before, 0.0)
    freedom = variance**2 / (error_a**4 / (kept_a - 1) + error_b**4 / (kept_b - 1))
    half = float(stdtrit(freedom, 1 - 0.025 / comparisons)) * math.sqrt(variance)
    return Shift(after - before, min(half, _WIDEST))


def _estimate(shift: Shift, value: float, below: float, above: float) -> Estimate:
    if shift.half is None:
        return Estimate(math.exp(value))
    ends = value - shift.half - below, value + shift.half + above
    return Estimate(*map(math.exp, (value, *ends)))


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
