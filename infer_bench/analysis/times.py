"""A cell's figures of time, from its blocks."""

import statistics
from collections.abc import Sequence

import numpy as np

from infer_bench.analysis import capacity, pairing
from infer_bench.analysis.intervals import across_blocks, percentile, percentile_bounds
from infer_bench.core.cell import Cell
from infer_bench.core.records import Block, Process, Window
from infer_bench.core.row import Row


def times(cell: Cell, blocks: Sequence[Block], trim: float) -> Row:
    by_block = [turns for block in blocks if (turns := pairing.turns_of(block, cell.id))]
    if not by_block:
        return {}
    turns = [turn for each in by_block for turn in each]
    arrays = [np.concatenate([turn.samples_ns for turn in each]) / 1e6 for each in by_block]
    samples, wall_ns = np.concatenate(arrays), sum(turn.wall_ns for turn in turns)
    median, throughput = float(np.median(samples)), cell.batch * len(samples) / (wall_ns / 1e9)
    middle = across_blocks(pairing.log_medians(blocks, cell.id), trim=trim)
    item_ns = across_blocks([*pairing.log_costs(blocks, cell, "throughput").values()], trim=trim)
    processes = _processes(cell, blocks)
    on_device = [ms for process in processes for ms in process.device_ms]
    p99_ms, (p99_lo_ms, p99_hi_ms) = percentile(samples, 99), percentile_bounds(arrays, 99)
    row = {
        "p50_ms": median,
        # The intervals are about the blocks' figures, whose centre can differ a little from these.
        "p50_lo_ms": middle.low and min(middle.low / 1e6, median),
        "p50_hi_ms": middle.high and max(middle.high / 1e6, median),
        "p90_ms": percentile(samples, 90),
        "p99_ms": p99_ms,
        "p99_lo_ms": p99_lo_ms,
        "p99_hi_ms": p99_ms and p99_hi_ms,
        "mean_ms": float(samples.mean()),
        "std_ms": float(samples.std(ddof=1)) if len(samples) > 1 else None,
        "samples": len(samples),
        "processes": len(processes),
        "blocks": len(arrays),
        "throughput": throughput,
        "throughput_lo": item_ns.high and min(1e9 / item_ns.high, throughput),
        "throughput_hi": item_ns.low and max(1e9 / item_ns.low, throughput),
        "cpu_percent": 100 * sum(turn.cpu_ns for turn in turns) / wall_ns,
        "device_p50_ms": float(np.median(on_device)) if on_device else None,
    }
    if cell.rate:
        dropped = sum(turn.dropped for turn in turns)
        row |= {"frames": len(samples) + dropped, "dropped": dropped}
        row["missed"] = dropped + sum(turn.missed for turn in turns)
    return row


def served(cell: Cell, blocks: Sequence[Block], trim: float) -> Row:
    """The figures of the trials at the highest rate that held."""
    turns = [turn for block in blocks for turn in pairing.turns_of(block, cell.id)]
    if not turns:
        return {}
    found = capacity.bracket(turns)
    row = times(cell, at_rate(cell, blocks, found.held), trim)
    return row | {"max_rate": found.held, "max_rate_hi": found.failed}


def at_rate(cell: Cell, blocks: Sequence[Block], rate: float | None) -> list[Block]:
    """None picks the block without arrivals, which shows how long a call takes."""
    return [b for b in blocks if any(turn.rate == rate for turn in pairing.turns_of(b, cell.id))]


def held(windows: Sequence[Window]) -> Row:
    """The last fifth of a hold against its first."""
    fifth = max(len(windows) // 5, 1)
    first, last = (
        statistics.median(window.p50_ms for window in part)
        for part in (windows[:fifth], windows[-fifth:])
    )
    return {
        "held_s": windows[-1].at_s + windows[-1].seconds,
        "held_first_p50_ms": first,
        "held_last_p50_ms": last,
    }


def _processes(cell: Cell, blocks: Sequence[Block]) -> list[Process]:
    return [part[cell.id] for block in blocks for part in block.parts if cell.id in part]
