"""Models and operators under a machine's two roofs: its arithmetic, and its memory's bandwidth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from infer_bench.commands.ops import rates
from infer_bench.commands.ops.cases.suites import MACHINE
from infer_bench.core.cell import Cell
from infer_bench.core.estimate import Estimate
from infer_bench.core.records import Operators
from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.store.run import Run

COMPUTE, MEMORY = "compute", "memory"


@dataclass(frozen=True)
class Roof:
    run: Run  # that measured it
    device: str
    precision: str
    threads: int
    gflops: float
    gbps: float

    @property
    def ridge(self) -> float:
        """The operations a byte at which the two roofs meet."""
        return self.gflops / self.gbps

    def at(self, intensity: float) -> float:
        return min(self.gflops, intensity * self.gbps)


@dataclass(frozen=True)
class Point:
    row: Row
    run: Run
    roof: Roof
    intensity: float  # operations a byte
    gflops: Estimate

    @property
    def is_model(self) -> bool:
        return not self.row.get("suite")

    @property
    def bound(self) -> str:
        return MEMORY if self.intensity < self.roof.ridge else COMPUTE

    @property
    def share(self) -> float:
        """Of the roof above it."""
        return self.gflops.value / self.roof.at(self.intensity)


def points(runs: Sequence[tuple[Run, list[Row]]]) -> list[Point]:
    """Each cell goes under its own run's roof, else under the last given of the same machine."""
    roofs = [roof for run, rows in runs if run.last(Operators) for roof in _roofs(run, rows)]
    found = []
    for run, rows in runs if roofs else ():
        identity, cells = run.header.machine.identity, {c.id: c for c in run.plan.cells}
        near = [roof for roof in roofs if roof.run.header.machine.identity == identity]
        near.sort(key=lambda roof: roof.run is run)
        by_place = {(roof.device, roof.precision, roof.threads): roof for roof in near}
        for row in filter(_is_plain, rows):
            cell = cells[row.cell_id]
            roof = by_place.get((cell.device, cell.precision, cell.threads))
            flops, moved = _work(run, cell, row)
            if roof and flops and moved:
                gflops = _gflops(flops, rates.call_ms(run, cell, row))
                found.append(Point(row, run, roof, flops / moved, gflops))
    return found


def _roofs(run: Run, rows: list[Row]) -> list[Roof]:
    limits = rates.roofs(run, rows)
    return [
        Roof(run, device, precision, threads, gflops, limits.gbps[device, threads])
        for (device, precision, threads), gflops in limits.gflops.items()
        if (device, threads) in limits.gbps
    ]


def _is_plain(row: Row) -> bool:
    """Sound, and timed one call after another, with no queue and no copies in its time."""
    queued = row.concurrency or row.scenario or row.rate
    alone = row.device == "cpu" or row.device_p50_ms
    sound = row.status == Status.OK and row.samples
    return bool(sound and alone and not queued and row.get("suite") != MACHINE)


def _work(run: Run, cell: Cell, row: Row) -> tuple[float | None, float | None]:
    """A model's bytes are its weights and its inputs, each once: nothing between its layers."""
    if row.get("suite"):
        return row.flops, row.bytes
    model = run.models[cell.model_key].manifest
    inputs = sum(math.prod(spec.shape_at(cell.batch)) for spec in model.inputs)
    width = rates.WIDTHS[cell.precision]
    return 2 * model.macs * cell.batch, (model.parameters + inputs) * width


def _gflops(flops: float, ms: Estimate) -> Estimate:
    low, high = (flops / end / 1e6 if end else None for end in (ms.high, ms.low))
    return Estimate(flops / ms.value / 1e6, low, high)
