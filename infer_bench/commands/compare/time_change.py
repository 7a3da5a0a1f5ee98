"""The ratio of two cells' times: in one run, on two machines, or as servers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from infer_bench.analysis import pairing, quiet
from infer_bench.analysis.intervals import LogEstimate, across_blocks
from infer_bench.analysis.quiet import QuietTime
from infer_bench.core.cell import Cell
from infer_bench.core.figures import Estimate
from infer_bench.core.records import Block
from infer_bench.core.row import Row, known

# The most that a machine is taken to slow by itself between two runs.
MAX_MACHINE_SLOWDOWN = 1.75


@dataclass(frozen=True)
class TimeChange:
    median: Estimate  # from each block's median call, as measured
    adjusted: Estimate  # allows for changes in the machine's speed. A gate goes by this
    quiet: Estimate | None = None
    doubt: str | None = None  # why the two times cannot be compared, and what to do
    pooled: float | None = None  # of the times in two runs' tables, which pool their blocks

    @property
    def measured(self) -> float:
        """The ratio that is shown, which must agree with the two times beside it."""
        return self.pooled or self.median.value

    @property
    def omits_disturbed_rounds(self) -> bool:
        return self.adjusted.value != self.measured

    def in_doubt(self, why: str) -> "TimeChange":
        return replace(self, adjusted=Estimate(self.measured, 0, math.inf), quiet=None, doubt=why)


@dataclass(frozen=True)
class Timed:
    row: Row
    blocks: Sequence[Block]  # of the cell's group of rivals
    trim: float
    gpu_clock_mhz: float | None = None  # the median over the cell's turns

    @property
    def cell(self) -> Cell:
        return self.row.cell

    @property
    def objective(self) -> str:
        """Requests at once can queue unfairly, which a median hides and throughput does not."""
        return "throughput" if self.cell.concurrency and not self.cell.rate else "latency"

    @cached_property
    def quiet(self) -> QuietTime | None:
        return quiet.of_cell(self.blocks, self.cell) if self.row.quiet_ms else None

    @cached_property
    def undisturbed(self) -> "Timed | None":
        """The cell with only the rounds in which it had its processors, or None if too few did."""
        on_a_gpu = self.cell.device != "cpu"
        alone = [
            block
            for block in self.blocks
            if not (on_a_gpu and block.surroundings and block.surroundings.gpu_processes)
        ]
        calm = quiet.undisturbed_rounds(alone, [self.cell.id])
        if not quiet.are_enough(calm, self.blocks):
            return None
        return self if calm == self.blocks else replace(self, blocks=calm)

    @property
    def shown_time(self) -> float:
        """A time that is in proportion to the cell's figure in the tables."""
        row = self.row
        return known(row.latency_ms) if self.objective == "latency" else 1 / known(row.throughput)

    def costs(self) -> dict[int, float]:
        return pairing.log_costs(self.blocks, self.cell, self.objective)

    def log_ratios_to(self, rival: "Timed") -> list[float]:
        """There is one for each block that has both cells."""
        if self.objective == "latency":
            return pairing.log_ratios(self.blocks, self.cell.id, rival.cell.id)
        theirs = rival.costs()
        return [log - theirs[n] for n, log in self.costs().items() if n in theirs]


def in_one_run(base: Timed, new: Timed, comparisons: int) -> TimeChange | None:
    if not (logs := new.log_ratios_to(base)):
        return None
    cells = base.cell.id, new.cell.id
    calm_base, calm_new = (
        replace(side, blocks=quiet.undisturbed_rounds(side.blocks, cells)) for side in (base, new)
    )
    calm = calm_new.log_ratios_to(calm_base)
    adjusted = LogEstimate.of_blocks(calm if quiet.are_enough(calm, logs) else logs, new.trim)
    return TimeChange(
        across_blocks(logs, comparisons, new.trim),
        for_a_gate(adjusted, comparisons),
        new.quiet.over(base.quiet).exp(comparisons) if base.quiet and new.quiet else None,
    )


def as_measured(base: Timed, new: Timed, comparisons: int) -> TimeChange:
    median = difference(base.costs().values(), new.costs().values(), new.trim).exp(comparisons)
    shown, change = new.shown_time / base.shown_time, quiet_change(base, new)
    quiet = change.exp(comparisons) if change else None
    return TimeChange(median, median.reaching(shown), quiet, pooled=shown)


def quiet_change(base: Timed, new: Timed) -> LogEstimate | None:
    return new.quiet.log_ns.minus(base.quiet.log_ns) if base.quiet and new.quiet else None


def of_a_server(base: Row, new: Row, separate: bool) -> TimeChange | None:
    """Each side's highest rate lies between the one that held and the one that failed."""
    if not base.max_rate or base.server_limit_ms != new.server_limit_ms:
        return None
    least = base.max_rate / known(new.max_rate_hi)
    low = least / MAX_MACHINE_SLOWDOWN if separate else least
    if new.max_rate:
        ratio = Estimate(base.max_rate / new.max_rate, low, known(base.max_rate_hi) / new.max_rate)
    else:
        ratio = Estimate(least, low, math.inf)
    return TimeChange(ratio, ratio)


def difference(base: Iterable[float], new: Iterable[float], trim: float) -> LogEstimate:
    """The difference of two independent series of logarithms, each with one value a block."""
    before, after = (LogEstimate.of_blocks([*side] or [0], trim) for side in (base, new))
    return after.minus(before)


def for_a_gate(ratio: LogEstimate, comparisons: int) -> Estimate:
    """Any one cell can fail a gate, but all must pass it. So only the lower end is corrected."""
    alone = ratio.exp()
    return Estimate(alone.value, ratio.exp(comparisons).low, alone.high)
