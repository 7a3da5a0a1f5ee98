"""A run's flat rows, one for each cell. docs/results.md describes the fields."""

from collections.abc import Sequence

from infer_bench.analysis import choice, input_pipeline, pairing, times
from infer_bench.analysis.constraints import misses
from infer_bench.analysis.intervals import across_blocks
from infer_bench.analysis.soak import windows_of
from infer_bench.analysis.status import left_behind, status_of, what_ran
from infer_bench.config.objective import Goal, parse_goal
from infer_bench.core.cell import Cell, rival_groups
from infer_bench.core.drift import Drift
from infer_bench.core.precision import Precision
from infer_bench.core.records import Block, Check, ModelRecord, Pipeline
from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.store.run import Run
from infer_bench.tasks.proportions import paired_difference, proportion


def goal_of(run: Run) -> Goal:
    return parse_goal(run.header.request)


def rows(run: Run, goal: Goal | None = None) -> list[Row]:
    """Judged by `goal`, or by the run's own."""
    goal, trim = goal or goal_of(run), run.header.trim
    by_id: dict[str, Row] = {}
    costs: dict[str, dict[int, float]] = {}
    for contest, cells in rival_groups(run.plan.cells).items():
        blocks = run.blocks(contest)
        finished = run.quota is not None and len(blocks) >= run.quota.get(contest, 0)
        rivals = [_row(run, cell, blocks, finished) for cell in cells]
        costs |= {cell.id: pairing.log_costs(blocks, cell, goal.objective) for cell in cells}
        if not cells[0].scenario:  # a server's rivals each run at a rate of their own
            _pair(rivals, blocks, trim)
        _recommend(rivals, blocks, costs, goal, trim)
        by_id |= {row.cell_id: row for row in rivals}
    choice.mark(list(by_id.values()), costs, goal, trim)
    return list(by_id.values())


def checked_row(cell: Cell, model: ModelRecord, check: Check) -> Row:
    """What is known of a cell before it is timed."""
    status, reason = status_of(cell, model, check)
    row = Row.of(cell) | _checked(cell, model, check)
    row |= {"status": status, "reason": reason, "untrained": model.manifest.untrained}
    return row | drift_fields(check.drift)


def rival_name(row: Row) -> str:
    device = [] if row.device == "cpu" else [row.device]
    return " ".join([row.engine, *device, row.precision])


def _row(run: Run, cell: Cell, blocks: Sequence[Block], finished: bool) -> Row:
    machine, runtime = run.header.machine, run.plan.runtimes.get(cell.runtime)
    row: Row = Row.of(cell)
    row |= {"cell_id": cell.id, "machine": machine.name, "emulated": machine.emulated}
    row |= {"recommended": False, "chosen": False}
    row |= {"engine_version": runtime and runtime.version}
    row |= {"reason": "the sweep stopped early; go on with --resume"}
    model, check = run.models.get(cell.model_key), run.checks.get(cell.id)
    if model:
        manifest = model.manifest
        row |= {"model_hash": model.hash, "untrained": manifest.untrained}
        row |= {"parameters": manifest.parameters, "gmacs": manifest.macs / 1e9}
    if failure := run.failures.get(cell.id):
        return row | {"status": failure.status, "reason": failure.reason}
    if model and check:
        row |= _checked(cell, model, check) | drift_fields(check.drift)
        row |= (times.served if cell.scenario else times.times)(cell, blocks, run.header.trim)
        if cell.scenario:
            row.server_limit_ms = goal_of(run).max_p99_ms
        if windows := windows_of(run, cell.id):
            row |= times.held(windows)
        if fed := [each for each in run.all(Pipeline) if each.cell_id == cell.id]:
            row |= input_pipeline.fields(fed[-1], cell.batch)
        if finished:
            row.status, row.reason = status_of(cell, model, check)
    return row


def _checked(cell: Cell, model: ModelRecord, check: Check) -> Row:
    ran, costs, metric = what_ran(check.evidence), check.costs, check.metric
    calibration = model.calibration if cell.precision == Precision.INT8 else None
    return check.sensors | {
        "ran_on": ran.on,
        "ran_precision": ran.precision,
        "precision_share": ran.share,
        "evidence": ran.evidence,
        "other_precisions": left_behind(check.evidence, cell.precision),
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


def drift_fields(drift: Drift) -> Row:
    row: Row = {"evaluated": drift.evaluated or None, "outputs": drift.outputs}
    for field, worst in (("snr_db", min), ("max_abs_err", max), ("matched", min)):
        values = {o.name: getattr(o, field) for o in drift.outputs if getattr(o, field) is not None}
        row[field] = worst(values.values(), default=None)
    answers = drift.answers
    if answers and answers.compared:
        row["agreement"] = answers.agreed / answers.compared
    share = row.get("agreement", row["matched"])
    if share is not None:
        # One item's detections rise and fall together, so they count as one.
        agreement = proportion(share, drift.evaluated)
        row |= {"agreement_lo": agreement.low, "agreement_hi": agreement.high}
    if answers and (items := answers.labelled):
        change = paired_difference(answers.only_cell_right, answers.only_reference_right, items)
        row |= {
            "labelled": items,
            "top1": (answers.both_right + answers.only_cell_right) / items,
            "top1_ref": (answers.both_right + answers.only_reference_right) / items,
            "top5": None if answers.in_top5 is None else answers.in_top5 / items,
            "top1_delta_lo": change.low,
            "top1_delta_hi": change.high,
            "top1_gained": answers.only_cell_right,
            "top1_lost": answers.only_reference_right,
        }
    return row


def _pair(rivals: list[Row], blocks: Sequence[Block], trim: float) -> None:
    sound = _sound(rivals)
    if not sound:
        return
    for row in (row for row in rivals if row.samples):
        if ratios := pairing.log_ratios(blocks, sound[0].cell_id, row.cell_id):
            speedup = across_blocks(ratios, trim=trim)
            row |= {"speedup": speedup.value, "speedup_lo": speedup.low, "speedup_hi": speedup.high}
            row.baseline = rival_name(sound[0])
    fastest = max(sound, key=lambda row: row.speedup or 0)
    for row in sound:
        row.tied = _tied(blocks, row, fastest, len(sound), trim)


def _recommend(
    rivals: list[Row], blocks: Sequence[Block], costs: choice.Costs, goal: Goal, trim: float
) -> None:
    sound = _sound(rivals)
    for row in sound:
        row.ruled_out = "; ".join(miss.reason for miss in misses(row, goal)) or None
    fit = [row for row in sound if not row.ruled_out]
    by_round = goal.objective == "latency" and not rivals[0].scenario
    fit.sort(key=lambda r: -(r.speedup or 0) if by_round else choice.cost(r, goal.objective))
    for row in fit:
        row.recommended = row is fit[0]
        if by_round:
            row.tied_with_recommended = _tied(blocks, row, fit[0], len(sound), trim)
        else:
            row.tied_with_recommended = choice.level(costs, row, fit[0], trim, len(sound) - 1)


def _sound(rivals: list[Row]) -> list[Row]:
    return [row for row in rivals if row.status == Status.OK and row.samples]


def _tied(blocks: Sequence[Block], row: Row, best: Row, rivals: int, trim: float) -> bool | None:
    ratios = pairing.log_ratios(blocks, row.cell_id, best.cell_id)
    low = across_blocks(ratios, max(rivals - 1, 1), trim).low if ratios else None
    return None if low is None else low <= 1
