"""How far more threads pay, and the size from which a GPU beats the CPU."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from infer_bench.commands.ops.cases.suites import MACHINE
from infer_bench.core.estimate import Estimate
from infer_bench.core.row import Row
from infer_bench.core.status import Status

WORTH_IT = 1.1  # a gain that an interval must rule out, to say that threads do not pay
_MODEL = ("model", "weights", "shape")


@dataclass(frozen=True)
class Step:
    row: Row
    speedup: Estimate  # over the fewest threads
    efficiency: float  # that, as a share of the growth in threads


@dataclass(frozen=True)
class Threads:
    """One engine and precision, by thread count."""

    steps: list[Step]
    enough: Step  # the fewest threads that no greater count is shown to beat
    beyond: float | None  # the most that the intervals allow a greater count to gain on it


@dataclass(frozen=True)
class CpuGpuPair:
    """The fastest cell of each device, at one size."""

    cpu: Row
    gpu: Row

    @property
    def speedup(self) -> Estimate:
        return speedup(self.cpu, self.gpu)


@dataclass(frozen=True)
class Crossover:
    duels: list[CpuGpuPair]  # from the least work to the most

    @property
    def first_win(self) -> CpuGpuPair | None:
        """The GPU is shown to be faster at this size, and at each larger one."""
        first = None
        for duel in reversed(self.duels):
            if (duel.speedup.low or 0) <= 1:
                break
            first = duel
        return first


def speedup(slow: Row, fast: Row) -> Estimate:
    """Cells that may not have shared their rounds, so both intervals count in full."""
    value = slow.p50_ms / fast.p50_ms
    if not slow.p50_lo_ms or not fast.p50_lo_ms:
        return Estimate(value)

    def reach(row: Row, end: str) -> float:
        return math.log(row[f"p50_{end}_ms"] / row.p50_ms)

    below = math.hypot(reach(slow, "lo"), reach(fast, "hi"))
    above = math.hypot(reach(slow, "hi"), reach(fast, "lo"))
    return Estimate(value, value / math.exp(below), value * math.exp(above))


def threads(rows: Sequence[Row]) -> list[Threads]:
    """Of one run."""
    on_cpu = (row for row in _plain(rows) if row.device == "cpu")
    axes = (*_MODEL, "batch", "engine", "precision")
    series = _grouped(on_cpu, lambda row: tuple(row[axis] for axis in axes))
    return [_threads(sorted(each, key=lambda r: r.threads)) for each in series if len(each) > 1]


def crossovers(rows: Sequence[Row]) -> list[Crossover]:
    """Of one run: a model by its batch, an operator by its arithmetic. Times include the copies."""
    found = []
    for family in _grouped(_plain(rows), _family):
        duels = []
        for rivals in _grouped(family, lambda row: (row.shape, row.batch)):
            rivals.sort(key=lambda row: row.p50_ms)
            cpu = next((row for row in rivals if row.device == "cpu"), None)
            gpu = next((row for row in rivals if row.device != "cpu"), None)
            duels += [CpuGpuPair(cpu, gpu)] if cpu and gpu else []
        found += [Crossover(sorted(duels, key=lambda duel: size(duel.cpu)))] if duels else []
    return found


def size(row: Row) -> float:
    """An operator's operations, or a model's batch."""
    return row.get("flops") or row.batch


def _threads(rows: list[Row]) -> Threads:
    first = rows[0]
    gains = [Estimate(1.0), *(speedup(first, row) for row in rows[1:])]
    steps = [
        Step(row, gain, gain.value * first.threads / row.threads)
        for row, gain in zip(rows, gains, strict=True)
    ]
    further = [[speedup(row, more) for more in rows[n + 1 :]] for n, row in enumerate(rows)]
    enough = next(n for n, each in enumerate(further) if all((g.low or 0) <= 1 for g in each))
    return Threads(
        steps, steps[enough], max((g.high or 0 for g in further[enough]), default=0) or None
    )


def _plain(rows: Sequence[Row]) -> list[Row]:
    return [
        row
        for row in rows
        if row.status == Status.OK and row.samples
        if not (row.concurrency or row.scenario or row.rate)
        if row.get("suite") != MACHINE and not row.get("ranks")
    ]


def _family(row: Row) -> Hashable:
    names = ("model",) if row.get("suite") else _MODEL
    return (*(row[name] for name in names), row.precision)


def _grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups: dict[Hashable, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())
