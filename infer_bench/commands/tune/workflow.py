"""`tune`: search, then measure the finalists afresh, so that luck is not reported as a gain."""

import time

from infer_bench.analysis.result import Result
from infer_bench.commands.sweep import planning, results, run_folder
from infer_bench.commands.sweep.block_scheduler import BlockScheduler
from infer_bench.commands.sweep.context import Context, working_on
from infer_bench.commands.sweep.steps import Steps, summarised
from infer_bench.commands.tune import rescue
from infer_bench.commands.tune.search import Point
from infer_bench.commands.tune.searching import Search
from infer_bench.commands.tune.space import Candidates, engine_targets
from infer_bench.config.request import Request
from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.core.records import Tuning
from infer_bench.core.status import Status
from infer_bench.measure import schedule
from infer_bench.store.run import Run

COMMAND = "tune"
USUAL_BUDGET_S = 300.0
_RESCUE_SHARE, _SEARCH_SHARE = 0.5, 0.7  # of what is left of the budget
_FINAL_BLOCKS, _MOST_FINAL_BLOCKS = 5, 30


def tune(request: Request) -> Result:
    with working_on(request) as context:
        run = run_folder.open_run(request, context.machine, COMMAND)
        with summarised(context, run):
            steps, budget_s = Steps(context, run), request.budget_s or USUAL_BUDGET_S
            candidates = _candidates(context, run, steps)
            start = time.monotonic()
            if run.plan.cells:
                rescued = rescue.stored(run, candidates.subject.name)
            else:
                rescue_s = _RESCUE_SHARE * budget_s
                rescued = rescue.if_needed(context, run, steps, candidates, rescue_s)
            if rescued:
                context.request = rescue.request_for(request, run, rescued)
                candidates = _candidates(context, run, steps)
            if not run.plan.cells:
                search_s = _SEARCH_SHARE * (budget_s - (time.monotonic() - start))
                _search(context, run, steps, candidates, search_s, show_int8=bool(rescued))
            every = {(each := candidates.planned(p)).cell: each for p in candidates.points()}
            finalists = [every[cell] for cell in run.plan.cells if cell in every]
            steps.record_plan(finalists, [])
            entrants = steps.check(finalists, steps.build(finalists))
            left_s = budget_s - (time.monotonic() - start)
            thorough = request.budget_s or request.goal.max_p50_ms or request.goal.max_p99_ms
            most = _MOST_FINAL_BLOCKS if thorough else _FINAL_BLOCKS
            with steps.noting_the_board():
                timer = BlockScheduler(context, run, entrants, steps.fail)
                timer.time_as_one(schedule.FEWEST_BLOCKS, most, left_s)
        return results.store(run)


def _candidates(context: Context, run: Run, steps: Steps) -> Candidates:
    subjects = planning.models_of(context)
    if len(subjects) > 1:
        raise UsageError("tune takes one model, and the bundle has several. Pick one with --model")
    steps.check_metric()
    asked = Candidates(context, subjects[0], engine_targets(context))
    usual = [asked.planned(space.usual) for space in asked.spaces]
    steps.prepare_models(usual)
    built = steps.build(usual)
    if not built:
        raise InferBenchError(f"{usual[0].cell}: {run.failures[usual[0].cell.id].reason}")
    request = context.request
    for each in usual:
        failure, cell = run.failures.get(each.cell.id), each.cell
        if failure and (
            failure.status == Status.FAILED or (request.engines and request.precisions)
        ):
            steps.note([f"{cell.engine} {cell.precision} was left out: {failure.reason}"])
    return Candidates(context, subjects[0], [p.engine_target for p in usual if p.cell.id in built])


def _search(
    context: Context,
    run: Run,
    steps: Steps,
    candidates: Candidates,
    budget_s: float,
    show_int8: bool,
) -> None:
    search, start = Search(context, run, steps, candidates), time.monotonic()
    search.run(budget_s)
    usual = [space.usual for space in candidates.spaces]
    in_fp32, in_int8 = (
        [point for point in usual if candidates.families[point.family].target.precision == name]
        for name in ("fp32", "int8")
    )
    winner, untuned = search.best(), search.best(usual)
    chosen = [search.best(in_fp32), untuned, search.reserve(), winner]
    finalists = [point for point in dict.fromkeys(chosen) if point] or search.nearest()
    if show_int8 and not {point.family for point in finalists} & {p.family for p in in_int8}:
        finalists += in_int8[:1]  # what the rescue came to is worth knowing, even where it loses
    if not finalists:
        raise InferBenchError(f"no cell ran: {list(run.failures.values())[-1].reason}")

    def cell_id(point: Point | None) -> str | None:
        return candidates.planned(point).cell.id if point else None

    for point, fault in search.faults().items():
        if point not in finalists:
            steps.note([f"ruled out in the search, {candidates.planned(point).cell}: {fault}"])
    counts, search_s = (search.timed, len(candidates.points())), time.monotonic() - start
    run.append(Tuning(cell_id(winner), cell_id(untuned), *counts, search_s, search.cut_short))
    steps.record_plan([candidates.planned(point) for point in finalists], [])
