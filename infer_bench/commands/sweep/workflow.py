"""The sweep: plan, build, check, time, store."""

from infer_bench.analysis.result import Result
from infer_bench.commands.sweep import results, run_folder
from infer_bench.commands.sweep.context import working_on
from infer_bench.commands.sweep.steps import Steps, summarised
from infer_bench.config.request import Request


def sweep(request: Request) -> Result:
    with working_on(request) as context:
        run = run_folder.open_run(request, context.machine)
        with summarised(context, run):
            steps = Steps(context, run)
            planned = steps.plan()
            steps.prepare_models(planned)
            entrants = steps.build(planned)
            entrants = steps.check(planned, entrants)
            with steps.noting_the_board():
                steps.time(entrants)
                steps.feed(entrants)
                steps.hold(entrants)
        return results.store(run)
