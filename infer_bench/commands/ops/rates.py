"""What the rows of an `ops` run have besides a sweep's: rates, and their share of the roofs."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from infer_bench.analysis import pairing
from infer_bench.analysis.intervals import across_blocks
from infer_bench.analysis.result import Caution
from infer_bench.commands.ops.cases.case import ON_THE_HOST, PEAK
from infer_bench.commands.ops.row import OperatorRow
from infer_bench.core.cell import Cell, Status
from infer_bench.core.figures import Estimate
from infer_bench.core.precision import Precision
from infer_bench.core.records import Block, Formula, Operator
from infer_bench.core.row import Row, known
from infer_bench.store.run import Run

ABOVE_THE_ROOF = 1.05


@dataclass(frozen=True)
class Roofs:
    """The fastest turn of any probe. A machine's speed drifts, and its peak is the top of that."""

    gflops: dict[tuple[str, Precision, int], float]  # by device, precision and threads
    gbps: dict[tuple[str, int], float]  # by device and threads


def roofs(run: Run, rows: Sequence[Row]) -> Roofs:
    found, cases = Roofs({}, {}), run.operators.by_model_key
    for cell in (row.cell for row in rows if row.is_ok):
        case = cases.get(cell.model_key)
        if not case or not (case.variant == PEAK or _is_memory(case)):
            continue
        if best_ms := min(_turns_ms(cell, run.blocks(cell.group)), default=None):
            if case.variant == PEAK:
                key = (cell.device, cell.precision, cell.threads)
                found.gflops[key] = max(found.gflops.get(key, 0), case.flops / best_ms / 1e6)
            else:
                place, rate = (cell.device, cell.threads), 4 * case.values / best_ms / 1e6
                found.gbps[place] = max(found.gbps.get(place, 0), rate)
    return found


def formula_of(run: Run, device: str, precision: Precision) -> Formula | None:
    formulas = run.operators.formulas
    return next((f for f in formulas if (f.device, f.precision) == (device, precision)), None)


def with_rates(run: Run, rows: Sequence[Row]) -> list[OperatorRow]:
    limits = roofs(run, rows)
    return [_row(run, OperatorRow(**vars(row)), limits) for row in rows]


def warnings(rows: Sequence[OperatorRow]) -> list[Caution]:
    return [
        Caution(
            f"{row.model} {row.shape} on {row.engine} at {row.precision} ran "
            f"{row.peak_share - 1:.0%} above the roof, so the probes missed this machine's peak "
            "and all shares of it are too high. Run it again when the machine is quiet",
            row.model,
            of_cell=True,
        )
        for row in rows
        if row.operator == "gemm" and row.peak_share and row.peak_share > ABOVE_THE_ROOF
    ]


def _row(run: Run, row: OperatorRow, limits: Roofs) -> OperatorRow:
    precision = next((each for each in Precision if each == row.ran_precision), row.precision)
    if row.status == Status.PENDING:
        row.reason = "the run stopped early"
    if failure := run.failures.get(row.cell_id):
        row.skipped, row.needs_budget_s = failure.skipped, failure.needs_budget_s
    row.peak_gflops = limits.gflops.get((row.device, precision, row.threads))
    row.peak_gbps = limits.gbps.get((row.device, row.threads))
    if formula := formula_of(run, row.device, precision):
        row.formula_gflops = formula.gflops(row.threads)
    if case := run.operators.by_model_key.get(row.cell.model_key):
        _add_case(row, case, case.values * precision.traits.bytes)
        if row.samples:
            _add_rates(row, case, call_ms(run, row))
    return row


def _add_case(row: OperatorRow, case: Operator, moved: int) -> None:
    row.suite, row.operator, row.variant = case.suite, case.kind, case.variant or None
    row.layers = ", ".join(f"{n} in {name}" for name, n in case.layers.items()) or None
    row.ranks, row.flops, row.bytes = case.ranks, case.flops or None, moved or None
    row.intensity = case.flops / moved if case.flops else None
    shortcuts = case.variant == "fft" or row.device != "cpu" or _uses_winograd(row.library)
    row.effective = case.has_shortcuts and shortcuts
    if case.ranks or case.kind in ON_THE_HOST:  # these have no files
        row.build_s = row.size_mb = row.parameters = row.gmacs = None


def _add_rates(row: OperatorRow, case: Operator, time_ms: Estimate) -> None:
    row.rate_from = "device_p50_ms" if row.device_p50_ms else "p50_ms"
    if row.flops:
        rate = time_ms.rate(row.flops / 1e6)
        row.gflops, row.gflops_lo, row.gflops_hi = rate.value, rate.low, rate.high
    if row.bytes:
        rate = time_ms.rate(row.bytes / 1e6)
        row.gbps, row.gbps_lo, row.gbps_hi = rate.value, rate.low, rate.high
    if case.steps:
        rate = time_ms.rate(case.steps / 1e3)
        row.msteps, row.msteps_lo, row.msteps_hi = rate.value, rate.low, rate.high
    if case.ranks:
        row.bus_gbps = known(row.gbps) * 2 * (case.ranks - 1) / case.ranks
    elif row.device_p50_ms or row.device == "cpu":  # else the copies are in the time
        if row.gflops and row.peak_gflops:
            row.peak_share = row.gflops / row.peak_gflops
        elif _is_memory(case) and row.gbps and row.peak_gbps:
            row.peak_share = row.gbps / row.peak_gbps


def _is_memory(case: Operator) -> bool:
    return case.kind == "memory" or case.variant == "on-device"


def call_ms(run: Run, row: Row) -> Estimate:
    if not row.device_p50_ms:
        return row.p50
    logs = [math.log(ms) for ms in _turns_ms(row.cell, run.blocks(row.cell.group))]
    return across_blocks(logs, trim=run.header.trim).reaching(row.device_p50_ms)


def _turns_ms(cell: Cell, blocks: Sequence[Block]) -> Iterator[float]:
    """The median call of each turn; on an accelerator, of each block's calls without the copies."""
    for block in blocks:
        if cell.device == "cpu":
            turns = pairing.turns_of(block, cell.id)
            yield from (statistics.median(turn.samples_ns) / 1e6 for turn in turns)
        elif times := [ms for p in block.parts if cell.id in p for ms in p[cell.id].device_ms]:
            yield statistics.median(times)


def _uses_winograd(library: str | None) -> bool:
    return any(name in (library or "") for name in ("ACL", "ncnn", "MNN"))
