"""Models and operators under a machine's two roofs: its arithmetic, and its memory's bandwidth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from infer_bench.analysis.result import Result
from infer_bench.commands.ops import rates
from infer_bench.commands.ops.row import OperatorRow
from infer_bench.core.figures import Estimate
from infer_bench.core.precision import Precision
from infer_bench.core.row import Row
from infer_bench.store.run import Run

COMPUTE, MEMORY, NEITHER = "compute", "memory", "neither"
_NEAR_THE_ROOF = 1 / 3  # further below, the time goes on something else, such as starting kernels


@dataclass(frozen=True)
class Roof:
    run: Run  # the run that measured it
    device: str
    precision: Precision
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
        return not self.row.case_flops

    @property
    def bound(self) -> str:
        if self.roof_share < _NEAR_THE_ROOF:
            return NEITHER
        return MEMORY if self.intensity < self.roof.ridge else COMPUTE

    @property
    def roof_share(self) -> float:
        return self.gflops.value / self.roof.at(self.intensity)


def points(results: Sequence[Result]) -> list[Point]:
    """Each cell goes under its own run's roof, else under the last given of a like machine."""
    roofs = [roof for result in results for roof in _roofs(result.run, result.rows)]
    found = []
    for result in results:
        run, machine = result.run, result.run.header.machine
        near = [roof for roof in roofs if roof.run.header.machine.is_like(machine)]
        near.sort(key=lambda roof: roof.run is run)
        by_place = {(roof.device, roof.precision, roof.threads): roof for roof in near}
        for row in result.rows:
            roof = by_place.get((row.device, row.precision, row.threads))
            without_copies = row.device == "cpu" or row.device_p50_ms
            # A variant may be pruned, and a run holds the arithmetic of the original alone.
            if roof and row.shows_scaling and without_copies and not row.model_variant:
                flops, moved = _work(run, row)
                if flops and moved:
                    gflops = rates.call_ms(run, row).rate(flops / 1e6)
                    found.append(Point(row, run, roof, flops / moved, gflops))
    return found


def _roofs(run: Run, rows: list[Row]) -> list[Roof]:
    limits = rates.roofs(run, rows)
    return [
        Roof(run, device, precision, threads, gflops, limits.gbps[device, threads])
        for (device, precision, threads), gflops in limits.gflops.items()
        if (device, threads) in limits.gbps
    ]


def _work(run: Run, row: Row) -> tuple[float | None, float | None]:
    """A model's bytes are its weights and its inputs, each once: nothing between its layers."""
    if isinstance(row, OperatorRow) and row.suite:
        return row.flops, row.bytes
    model = run.models[row.cell.model_key].manifest
    inputs = sum(math.prod(spec.shape_at(row.batch)) for spec in model.inputs)
    return 2 * model.macs * row.batch, (model.parameters + inputs) * row.precision.traits.bytes
