"""What the rows of an `ops` run have besides a sweep's: rates, and their share of the roofs."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from infer_bench.analysis import pairing
from infer_bench.analysis.intervals import across_blocks
from infer_bench.commands.ops.cases.case import PEAK
from infer_bench.commands.ops.row import OperatorRow
from infer_bench.commands.ops.stored import operators_of
from infer_bench.core.cell import Cell
from infer_bench.core.estimate import Estimate
from infer_bench.core.records import Block, Operator, Operators
from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.store.run import Run

SKIPPED = "skipped"  # begins the reason of a case that was too large
NEEDS_BUDGET = f"{SKIPPED} for time: it needs about --budget "
ABOVE_THE_ROOF = 1.05
WIDTHS = {"fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "int8": 1}


@dataclass(frozen=True)
class Roofs:
    """The fastest turn of any probe. A machine's speed drifts, and its peak is the top of that."""

    gflops: dict[tuple[str, str, int], float]  # by device, precision and threads
    gbps: dict[tuple[str, int], float]  # by device and threads


def roofs(run: Run, rows: Sequence[Row]) -> Roofs:
    found, sound = Roofs({}, {}), {row.cell_id for row in rows if row.status == "ok"}
    for cell in (cell for cell in run.plan.cells if cell.id in sound):
        case = operators_of(run).by_model_key.get(cell.model_key)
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


def with_rates(run: Run, rows: list[Row]) -> list[Row]:
    """A run of another command keeps its rows as they are."""
    if not run.last(Operators):
        return rows
    cells, limits = {cell.id: cell for cell in run.plan.cells}, roofs(run, rows)
    return [OperatorRow(**vars(row)) | _own(run, cells[row.cell_id], row, limits) for row in rows]


def warnings(rows: Sequence[Row]) -> list[str]:
    return [
        f"{row.model} {row.shape} on {row.engine} at {row.precision} ran "
        f"{row.peak_share - 1:.0%} above the roof, so the probes missed this machine's peak and "
        "all shares of it are too high. Run it again when the machine is quiet"
        for row in rows
        if row.get("operator") == "gemm" and (row.peak_share or 0) > ABOVE_THE_ROOF
    ]


def _own(run: Run, cell: Cell, row: Row, limits: Roofs) -> Row:
    precision = row.ran_precision if row.ran_precision in WIDTHS else cell.precision
    formulas = (
        f for f in operators_of(run).formulas if (f.device, f.precision) == (cell.device, precision)
    )
    own: Row = {"reason": "the run stopped early"} if row.status == Status.PENDING else {}
    own |= {
        "peak_gflops": limits.gflops.get((cell.device, precision, cell.threads)),
        "peak_gbps": limits.gbps.get((cell.device, cell.threads)),
        "formula_gflops": next((each.gflops(cell.threads) for each in formulas), None),
    }
    case = operators_of(run).by_model_key.get(cell.model_key)
    if not case:
        return own
    moved = case.values * WIDTHS[precision]
    shortcuts = case.variant == "fft" or cell.device != "cpu" or "ACL" in (row.library or "")
    own |= {
        "suite": case.suite,
        "operator": case.kind,
        "variant": case.variant or None,
        "layers": ", ".join(f"{n} in {name}" for name, n in case.layers.items()) or None,
        "ranks": case.ranks,
        "flops": case.flops or None,
        "bytes": moved or None,
        "intensity": case.flops / moved if case.flops else None,
        "effective": case.has_shortcuts and shortcuts,
    }
    if case.ranks or case.kind in ("memory", "scalar"):  # these have no files
        own |= {"build_s": None, "size_mb": None, "parameters": None, "gmacs": None}
    if not row.samples:
        return own
    on_device = bool(row.device_p50_ms)
    time_ms = call_ms(run, cell, row)
    own["rate_from"] = "device_p50_ms" if on_device else "p50_ms"
    for name, amount in (("gflops", case.flops / 1e6), ("gbps", moved / 1e6)):
        own |= _rate(name, amount, time_ms)
    own |= _rate("msteps", (case.steps or 0) / 1e3, time_ms)
    if case.ranks:
        own["bus_gbps"] = own["gbps"] * 2 * (case.ranks - 1) / case.ranks
    elif on_device or cell.device == "cpu":  # else the copies are in the time
        if case.flops and own["peak_gflops"]:
            own["peak_share"] = own["gflops"] / own["peak_gflops"]
        elif _is_memory(case) and own["peak_gbps"]:
            own["peak_share"] = own["gbps"] / own["peak_gbps"]
    return own


def _is_memory(case: Operator) -> bool:
    return case.kind == "memory" or case.variant == "on-device"


def _rate(name: str, amount: float, time_ms: Estimate) -> Row:
    times = {name: time_ms.value, f"{name}_lo": time_ms.high, f"{name}_hi": time_ms.low}
    return {field: amount / ms if amount and ms else None for field, ms in times.items()}


def call_ms(run: Run, cell: Cell, row: Row) -> Estimate:
    if not (median := row.device_p50_ms):
        return Estimate(row.p50_ms, row.p50_lo_ms, row.p50_hi_ms)
    logs = [math.log(ms) for ms in _turns_ms(cell, run.blocks(cell.group))]
    middle = across_blocks(logs, trim=run.header.trim)
    low, high = middle.low and min(middle.low, median), middle.high and max(middle.high, median)
    return Estimate(median, low, high)


def _turns_ms(cell: Cell, blocks: Sequence[Block]) -> Iterator[float]:
    """The median call of each turn; on an accelerator, of each block's calls without the copies."""
    for block in blocks:
        if cell.device == "cpu":
            turns = pairing.turns_of(block, cell.id)
            yield from (statistics.median(turn.samples_ns) / 1e6 for turn in turns)
        elif times := [ms for p in block.parts if cell.id in p for ms in p[cell.id].device_ms]:
            yield statistics.median(times)
