"""The sweep: plan, build, check, time, store."""

from infer_bench.analysis.result import Result
from infer_bench.commands.sweep import input_pipeline, planning, results, run_folder, soak, timing
from infer_bench.commands.sweep.context import working_on
from infer_bench.commands.sweep.steps import Steps, summarised
from infer_bench.config.request import Request


def sweep(request: Request) -> Result:
    with working_on(request) as context:
        run = run_folder.open_run(request, context.machine)
        with summarised(context, run):
            steps = Steps(context, run)
            planned, notes = planning.plan(context, planning.USUAL_PRECISIONS)
            steps.check_metric()
            steps.record_plan(planned, notes)
            steps.prepare_models(planned)
            cells = steps.check(steps.build(planned))
            with steps.noting_the_board():
                timing.time_blocks(steps, cells)
                if request.pipeline:
                    input_pipeline.time_each(steps, cells, planned)
                if request.traffic.duration_s:
                    soak.soak_each(steps, cells, request.traffic.duration_s)
        return results.store(run)
