"""A run's flat rows, one for each cell. docs/results.md describes the fields."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from infer_bench.analysis import pairing, verdict
from infer_bench.analysis.drift import Drift
from infer_bench.analysis.intervals import across_blocks, paired_difference, percentile
from infer_bench.spec import Cell, contests
from infer_bench.store.records import Block, Check, ModelRecord
from infer_bench.store.run import Run

Row = dict[str, Any]
MIN_AGREEMENT = 0.9  # to be recommended
FIELDS = """
model engine device precision batch threads weights shape cell_id machine emulated model_hash
status reason recommended tied_with_recommended ruled_out
ran_on ran_precision precision_share evidence other_precisions node_share library
p50_ms p50_lo_ms p50_hi_ms p90_ms p99_ms mean_ms std_ms samples processes throughput device_p50_ms
speedup speedup_lo speedup_hi baseline tied
top1 top5 top1_ref top1_delta_lo top1_delta_hi evaluated labelled
agreement snr_db max_abs_err matched reference metric metric_ref metric_delta_lo metric_delta_hi
untrained timing_only parameters gmacs recipe engine_version
build_s load_s first_call_ms size_mb peak_rss_mb cpu_percent joules_per_item
watts energy_source temperature_c throttled
gpu_memory_mb gpu_memory_all_mb gpu_percent gpu_clock_mhz gpu_memory_clock_mhz
""".split()  # noqa: SIM905


def rows(run: Run) -> list[Row]:
    by_id: dict[str, Row] = {}
    for contest, cells in contests(run.plan.cells).items():
        blocks = run.blocks(contest)
        finished = run.quota is not None and len(blocks) >= run.quota.get(contest, 0)
        rivals = [_row(run, cell, blocks, finished) for cell in cells]
        _rank(rivals, blocks)
        by_id |= {row["cell_id"]: row for row in rivals}
    # Some fields exist for some models or machines only; every row gets them all.
    blank = dict.fromkeys(field for row in by_id.values() for field in row)
    return [blank | row for row in by_id.values()]


def rival_name(row: Row) -> str:
    device = [] if row["device"] == "cpu" else [row["device"]]
    return " ".join([row["engine"], *device, row["precision"]])


def _row(run: Run, cell: Cell, blocks: Sequence[Block], finished: bool) -> Row:
    machine, runtime = run.header.machine, run.plan.runtimes.get(cell.runtime)
    row: Row = dict.fromkeys(FIELDS) | vars(cell)
    row |= {"cell_id": cell.id, "machine": machine.name, "emulated": machine.emulated}
    row |= {"recommended": False, "engine_version": runtime and runtime.version}
    row |= {"status": "pending", "reason": "the sweep stopped early; go on with --resume"}
    model, check = run.models.get(cell.subject), run.checks.get(cell.id)
    if model:
        manifest = model.manifest
        row |= {"model_hash": model.hash, "untrained": manifest.untrained}
        row |= {"parameters": manifest.parameters, "gmacs": manifest.macs / 1e9}
    if failure := run.failures.get(cell.id):
        return row | {"status": failure.status, "reason": failure.reason}
    if model and check:
        row |= _checked(cell, model, check) | _drift(check.drift) | _times(cell, blocks)
        if finished:
            row["status"], row["reason"] = verdict.status_of(cell, model, check)
    return row


def _checked(cell: Cell, model: ModelRecord, check: Check) -> Row:
    ran, costs, metric = verdict.what_ran(check.evidence), check.costs, check.metric
    calibration = model.calibration if cell.precision == "int8" else None
    return check.sensors | {
        "ran_on": ran.on,
        "ran_precision": ran.precision,
        "precision_share": ran.share,
        "evidence": ran.evidence,
        "other_precisions": verdict.left_behind(check.evidence, cell.precision),
        "node_share": check.evidence.node_share,
        "library": check.evidence.library,
        "reference": model.reference,
        "timing_only": bool(calibration and calibration.synthetic),
        "recipe": check.recipe,
        "build_s": check.build_s,
        "size_mb": check.size_mb,
        "load_s": costs.load_s,
        "first_call_ms": costs.first_call_ms,
        "peak_rss_mb": costs.peak_rss_mb,
        "metric": metric and metric.value,
        "metric_ref": metric and metric.reference,
        "metric_delta_lo": metric and metric.delta_lo,
        "metric_delta_hi": metric and metric.delta_hi,
    }


def _drift(drift: Drift) -> Row:
    row: Row = {"evaluated": drift.evaluated or None}
    for field, worst in (("snr_db", min), ("max_abs_err", max), ("matched", min)):
        values = {o.name: getattr(o, field) for o in drift.outputs if getattr(o, field) is not None}
        row[field] = worst(values.values(), default=None)
        if len(drift.outputs) > 1:
            row |= {f"{field}.{name}": value for name, value in values.items()}
    answers = drift.answers
    if answers and answers.compared:
        row["agreement"] = answers.agreed / answers.compared
    if answers and (items := answers.labelled):
        change = paired_difference(answers.only_cell_right, answers.only_reference_right, items)
        row |= {
            "labelled": items,
            "top1": (answers.both_right + answers.only_cell_right) / items,
            "top1_ref": (answers.both_right + answers.only_reference_right) / items,
            "top5": None if answers.in_top5 is None else answers.in_top5 / items,
            "top1_delta_lo": change.low,
            "top1_delta_hi": change.high,
        }
    return row


def _times(cell: Cell, blocks: Sequence[Block]) -> Row:
    processes = [part[cell.id] for block in blocks for part in block.parts if cell.id in part]
    turns = [turn for process in processes for turn in process.turns]
    if not turns:
        return {}
    samples = np.fromiter(itertools.chain.from_iterable(t.samples_ns for t in turns), "f8") / 1e6
    wall_ns, median = sum(turn.wall_ns for turn in turns), float(np.median(samples))
    interval = across_blocks(pairing.log_medians(blocks, cell.id))
    on_device = [ms for process in processes for ms in process.device_ms]
    return {
        "p50_ms": median,
        # The interval is about the blocks' medians, whose centre can differ a little from this.
        "p50_lo_ms": interval.low and min(interval.low / 1e6, median),
        "p50_hi_ms": interval.high and max(interval.high / 1e6, median),
        "p90_ms": percentile(samples, 90),
        "p99_ms": percentile(samples, 99),
        "mean_ms": float(samples.mean()),
        "std_ms": float(samples.std(ddof=1)) if len(samples) > 1 else None,
        "samples": len(samples),
        "processes": len(processes),
        "throughput": cell.batch * len(samples) / (wall_ns / 1e9),
        "cpu_percent": 100 * sum(turn.cpu_ns for turn in turns) / wall_ns,
        "device_p50_ms": float(np.median(on_device)) if on_device else None,
    }


def _rank(rivals: list[Row], blocks: Sequence[Block]) -> None:
    sound = [row for row in rivals if row["status"] == "ok" and row["samples"]]
    if not sound:
        return
    for row in (row for row in rivals if row["samples"]):
        if ratios := pairing.log_ratios(blocks, sound[0]["cell_id"], row["cell_id"]):
            speedup = across_blocks(ratios)
            row |= {"speedup": speedup.value, "speedup_lo": speedup.low, "speedup_hi": speedup.high}
            row["baseline"] = rival_name(sound[0])
    sound.sort(key=lambda row: -(row["speedup"] or 0))
    for row in sound:
        row["tied"] = _tied(blocks, row, sound[0], len(sound))
        row["ruled_out"] = _ruled_out(row)
    fit = [row for row in sound if not row["ruled_out"]]
    for row in fit:
        row["recommended"] = row is fit[0]
        row["tied_with_recommended"] = _tied(blocks, row, fit[0], len(sound))


def _tied(blocks: Sequence[Block], row: Row, best: Row, rivals: int) -> bool | None:
    ratios = pairing.log_ratios(blocks, row["cell_id"], best["cell_id"])
    low = across_blocks(ratios, comparisons=max(rivals - 1, 1)).low if ratios else None
    return None if low is None else low <= 1


def _ruled_out(row: Row) -> str | None:
    if row["timing_only"]:
        return "calibrated on made-up inputs, so good for timing only; give --data or --calib"
    if row["precision"] != "fp32" and row["snr_db"] is None and row["matched"] is None:
        return "its outputs were random or empty, so nothing shows that they are right"
    for field in ("agreement", "matched"):
        if row[field] is not None and row[field] < MIN_AGREEMENT:
            return f"its agreement with the reference, {row[field]:.3f}, is under {MIN_AGREEMENT}"
    return None
