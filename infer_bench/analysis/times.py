"""A cell's figures of time, from its blocks and from the soak of `--duration`."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from infer_bench.analysis import capacity, item_times, mean_times, pairing, quiet
from infer_bench.analysis.intervals import across_blocks, percentile, percentile_bounds
from infer_bench.core.cell import Cell
from infer_bench.core.records import Block, Process, Turn, Window
from infer_bench.core.row import Row, known
from infer_bench.store.run import Run


def add_times(row: Row, blocks: Sequence[Block], trim: float, items: int) -> None:
    """`items` is the size of the evaluation data."""
    cell = row.cell
    by_block = [turns for block in blocks if (turns := pairing.turns_of(block, cell.id))]
    if not by_block:
        return
    turns = [turn for each in by_block for turn in each]
    arrays = [np.concatenate([turn.samples_ns for turn in each]) / 1e6 for each in by_block]
    samples, wall_ns = np.concatenate(arrays), sum(turn.wall_ns for turn in turns)
    processes = [part[cell.id] for block in blocks for part in block.parts if cell.id in part]
    row.samples, row.processes, row.blocks = len(samples), len(processes), len(arrays)
    # The intervals are about the blocks' figures, whose centre can differ a little from these.
    row.p50_ms = median = float(np.median(samples))
    medians = [math.log(max(np.median(each) * 1e6, 1)) for each in arrays]
    if ends_ns := across_blocks(medians, trim=trim).interval:
        row.p50_lo_ms, row.p50_hi_ms = min(ends_ns[0] / 1e6, median), max(ends_ns[1] / 1e6, median)
    item_ns = across_blocks([*pairing.log_costs(blocks, cell, "throughput").values()], trim=trim)
    rate = item_ns.rate(1e9).reaching(
        1e9 / math.exp(pairing.log_cost(turns, cell.batch, "throughput"))
    )
    row.throughput, row.throughput_lo, row.throughput_hi = rate.value, rate.low, rate.high
    row.p90_ms, row.p99_ms = percentile(samples, 90), percentile(samples, 99)
    row.p99_lo_ms, p99_hi_ms = percentile_bounds(arrays, 99)
    row.p99_hi_ms = p99_hi_ms if row.p99_ms else None
    row.mean_ms = float(samples.mean())
    if turns[0].sizes:
        _add_sizes(row, by_block, trim)
    row.std_ms = float(samples.std(ddof=1)) if len(samples) > 1 else None
    row.cpu_percent = 100 * sum(turn.cpu_ns for turn in turns) / wall_ns
    if on_device := [ms for process in processes for ms in process.device_ms]:
        row.device_p50_ms = float(np.median(on_device))
    if own := [turn.runtime_ns for turn in turns if turn.runtime_ns]:
        row.runtime_p50_ms = float(np.median(own)) / 1e6
    _add_items(row, turns, processes, items)
    row.busy_share = sum(turn.busy for turn in turns) / len(turns)
    # Where items differ, the fastest turns would be those of the quickest items.
    alike = not (row.time_may_vary or row.sizes_differ) or item_times.had_the_same_items(turns)
    if alike and (undisturbed := quiet.of_cell(blocks, cell)):
        quiet_ms = undisturbed.ms
        row.quiet_ms, row.quiet_lo_ms, row.quiet_hi_ms = quiet_ms.value, quiet_ms.low, quiet_ms.high
        row.never_quiet = not undisturbed.was_seen
    if cell.rate:
        row.dropped = sum(turn.dropped for turn in turns)
        row.frames = len(samples) + row.dropped
        row.missed = row.dropped + sum(turn.missed for turn in turns)


def _add_sizes(row: Row, by_block: Sequence[Sequence[Turn]], trim: float) -> None:
    turns = [turn for each in by_block for turn in each]
    sizes = [size for turn in turns for batch in known(turn.sizes).batches for size in batch]
    row.size_min, row.size_mean, row.size_max = min(sizes), statistics.fmean(sizes), max(sizes)
    row.sizes_differ, row.items_a_call = turns[0].sizes_differ, known(turns[0].sizes).mean_items
    means = [math.log(mean_times.call_ns(each)) for each in by_block]
    mean = across_blocks(means, trim=trim).reaching(mean_times.call_ns(turns)).times(1e-6)
    row.mean_ms, row.mean_lo_ms, row.mean_hi_ms = mean.value, mean.low, mean.high


def _add_items(row: Row, turns: Sequence[Turn], processes: Sequence[Process], items: int) -> None:
    row.timed_items = item_times.items_timed(turns, row.batch, items)
    row.first_batch_only = items > row.batch and not turns[0].batches
    if items > row.batch and (found := item_times.range_of(processes)):
        row.fastest_item_ms, row.slowest_item_ms = found


def add_quiet_speedup(row: Row, baseline: Row, blocks: Sequence[Block]) -> None:
    own, theirs = quiet.of_cell(blocks, row.cell), quiet.of_cell(blocks, baseline.cell)
    if own and theirs and row.quiet_ms and baseline.quiet_ms:
        speedup = theirs.over(own).exp()
        row.quiet_speedup = speedup.value
        row.quiet_speedup_lo, row.quiet_speedup_hi = speedup.low, speedup.high


def add_server_times(row: Row, blocks: Sequence[Block], trim: float, items: int) -> None:
    """The figures of the trials at the highest rate that held."""
    if turns := [turn for block in blocks for turn in pairing.turns_of(block, row.cell_id)]:
        found = capacity.bracket(turns)
        row.max_rate, row.max_rate_hi = found.held, found.failed
        add_times(row, at_rate(row.cell, blocks, found.held), trim, items)


def at_rate(cell: Cell, blocks: Sequence[Block], rate: float | None) -> list[Block]:
    """The blocks at this rate. None picks the block without arrivals."""
    return [b for b in blocks if any(turn.rate == rate for turn in pairing.turns_of(b, cell.id))]


def windows_of(run: Run, cell_id: str) -> list[Window]:
    """The windows of the cell's last soak, since one that was cut short starts again."""
    windows = [window for window in run.all(Window) if window.cell_id == cell_id]
    start = max((n for n, window in enumerate(windows) if not window.at_s), default=0)
    return windows[start:]


def add_soak_times(row: Row, windows: list[Window]) -> None:
    fifth = max(len(windows) // 5, 1)
    row.held_s = windows[-1].at_s + windows[-1].seconds
    row.held_first_p50_ms = statistics.median(window.p50_ms for window in windows[:fifth])
    row.held_last_p50_ms = statistics.median(window.p50_ms for window in windows[-fifth:])
