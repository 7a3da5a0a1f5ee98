"""How far more threads pay, and the size from which a GPU beats the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from infer_bench.core.figures import Estimate
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row

NOTABLE_GAIN = 1.1  # a gain that an interval must rule out, to say that threads do not pay


@dataclass(frozen=True)
class ThreadCount:
    row: Row
    speedup: Estimate  # over the fewest threads
    efficiency: float  # that, as a share of the growth in threads


@dataclass(frozen=True)
class Threads:
    """One engine and precision, by thread count."""

    counts: list[ThreadCount]
    enough: ThreadCount  # the fewest threads that no greater count is shown to beat
    beyond: float | None  # the most that the intervals allow a greater count to gain on it


@dataclass(frozen=True)
class CpuGpuPair:
    """The fastest cell of each device, at one size."""

    cpu: Row
    gpu: Row

    @property
    def speedup(self) -> Estimate:
        return speedup(self.cpu, self.gpu)

    @property
    def size(self) -> int:
        return self.cpu.case_flops or self.cpu.batch


@dataclass(frozen=True)
class Crossover:
    pairs: list[CpuGpuPair]  # from the least work to the most

    @property
    def first_win(self) -> CpuGpuPair | None:
        """The GPU is shown to be faster at this size, and at each larger one."""
        first = None
        for pair in reversed(self.pairs):
            if (pair.speedup.low or 0) <= 1:
                break
            first = pair
        return first


def speedup(slow: Row, fast: Row) -> Estimate:
    """The cells may not have shared their rounds, so both intervals count in full."""
    value = slow.p50.value / fast.p50.value
    if not slow.p50.interval or not fast.p50.interval:
        return Estimate(value)
    slow_below, slow_above = (math.log(end / slow.p50.value) for end in slow.p50.interval)
    fast_below, fast_above = (math.log(end / fast.p50.value) for end in fast.p50.interval)
    below, above = math.hypot(slow_below, fast_above), math.hypot(slow_above, fast_below)
    return Estimate(value, value / math.exp(below), value * math.exp(above))


def threads(rows: Sequence[Row]) -> list[Threads]:
    on_cpu = (row for row in rows if row.shows_scaling and row.device == "cpu")
    series = grouped(on_cpu, lambda row: replace(row.cell, threads=0))
    return [_threads(sorted(each, key=lambda r: r.threads)) for each in series if len(each) > 1]


def crossovers(rows: Sequence[Row]) -> list[Crossover]:
    """A model's size is its batch, and a kernel's its arithmetic. Times include the copies."""
    found = []
    for family in grouped((row for row in rows if row.shows_scaling), _family):
        pairs = []
        for rivals in grouped(family, lambda row: (row.shape, row.batch)):
            rivals.sort(key=lambda row: row.p50.value)
            cpu = next((row for row in rivals if row.device == "cpu"), None)
            gpu = next((row for row in rivals if row.device != "cpu"), None)
            if cpu and gpu:
                pairs.append(CpuGpuPair(cpu, gpu))
        if pairs:
            found.append(Crossover(sorted(pairs, key=lambda pair: pair.size)))
    return found


def _threads(rows: list[Row]) -> Threads:
    first = rows[0]
    gains = [Estimate(1.0), *(speedup(first, row) for row in rows[1:])]
    counts = [
        ThreadCount(row, gain, gain.value * first.threads / row.threads)
        for row, gain in zip(rows, gains, strict=True)
    ]
    further = [[speedup(row, more) for more in rows[n + 1 :]] for n, row in enumerate(rows)]
    enough = next(n for n, each in enumerate(further) if all((g.low or 0) <= 1 for g in each))
    return Threads(
        counts, counts[enough], max((g.high or 0 for g in further[enough]), default=0) or None
    )


def _family(row: Row) -> tuple[str, str, str | None]:
    return (row.model if row.case_flops else row.cell.model_key), row.precision, row.model_variant
