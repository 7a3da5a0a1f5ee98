"""How many times as long a cell takes as another: in one run, on two machines, or as a server."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from scipy.special import stdtrit

from infer_bench.analysis import pairing
from infer_bench.analysis.intervals import across_blocks, trimmed_mean
from infer_bench.core.cell import Cell
from infer_bench.core.estimate import Estimate
from infer_bench.core.records import Block, Process
from infer_bench.core.row import Row, known

# For separate runs, as logarithms. benchmarks/gate.py prints what unchanged reruns imply.
CELL_ALLOWANCE = math.log(1.02)  # one cell against the others
MACHINE_ALLOWANCE = math.log(1.75)  # all cells together
_WIDEST = 20  # as a logarithm; two blocks and many cells can give a width that overflows


@dataclass(frozen=True)
class Timed:
    cell: Cell
    blocks: Sequence[Block]  # of its group of rivals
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

    def at_best(self) -> "Timed":
        """With only the fastest call of each turn, which a busy neighbour disturbs least."""

        def fastest(process: Process) -> Process:
            return Process([replace(t, samples_ns=[min(t.samples_ns)]) for t in process.turns])

        blocks = [
            replace(b, parts=[{key: fastest(part[key]) for key in part} for part in b.parts])
            for b in self.blocks
        ]
        return replace(self, blocks=blocks)

    def floors(self) -> list[float]:
        """log(the fastest call) of each block, lowest first."""
        by_block = filter(None, (pairing.turns_of(block, self.cell.id) for block in self.blocks))
        return sorted(math.log(max(min(min(t.samples_ns) for t in ts), 1)) for ts in by_block)


@dataclass(frozen=True)
class Shift:
    """A logarithm, and half the width of its interval."""

    value: float
    half: float | None

    def widened(self, below: float, above: float) -> Estimate:
        if self.half is None:
            return Estimate(math.exp(self.value))
        ends = self.value - self.half - below, self.value + self.half + above
        return Estimate(*map(math.exp, (self.value, *ends)))


def in_one_run(base: Timed, new: Timed, comparisons: int) -> Estimate | None:
    logs = [*new.against(base).values()]
    if not logs:
        return None
    change = across_blocks(logs, comparisons, new.trim)
    if change.low is None or new.objective != "latency":
        return change
    # A neighbour can blur the medians. The fastest calls may then confirm what those suggest.
    best = across_blocks([*new.at_best().against(base).values()], comparisons, new.trim)
    return replace(change, low=max(change.low, min(best.low or 0, change.value)))


def across_machines(base: Timed, new: Timed, comparisons: int) -> Estimate:
    shift = difference(base.costs().values(), new.costs().values(), new.trim, comparisons)
    return shift.widened(CELL_ALLOWANCE, CELL_ALLOWANCE)


def of_a_server(base: Row, new: Row, separate: bool) -> Estimate | None:
    """Each side's highest rate lies between the one that held and the one that failed."""
    if not base.max_rate or base.server_limit_ms != new.server_limit_ms:
        return None
    below, above = (MACHINE_ALLOWANCE, CELL_ALLOWANCE) if separate else (0, 0)
    least = base.max_rate / known(new.max_rate_hi)
    low = least / math.exp(below)
    if not new.max_rate:
        return Estimate(least, low, math.inf)
    high = known(base.max_rate_hi) / new.max_rate * math.exp(above)
    return Estimate(base.max_rate / new.max_rate, low, high)


def difference(base: Iterable[float], new: Iterable[float], trim: float, comparisons: int) -> Shift:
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
