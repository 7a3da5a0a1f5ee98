"""`ops`: a sweep whose models are single operators, beside probes of the machine's limits."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from infer_bench.analysis.result import Result
from infer_bench.commands.ops import allreduce
from infer_bench.commands.ops.allreduce import AllReduces
from infer_bench.commands.ops.budget import Budget
from infer_bench.commands.ops.building import CaseBuilder, scratch_folder
from infer_bench.commands.ops.cases.suites import Selection
from infer_bench.commands.ops.checking import BudgetScheduler
from infer_bench.commands.ops.planning import PlannedCase, Planner
from infer_bench.commands.ops.results import OPS
from infer_bench.commands.ops.timing import CaseScheduler
from infer_bench.commands.sweep import results, run_folder
from infer_bench.commands.sweep.context import working_on
from infer_bench.commands.sweep.steps import Steps, summarised
from infer_bench.config.request import Request
from infer_bench.core.records import Plan
from infer_bench.measure.fork_server import ForkServer
from infer_bench.measure.schedule import PILOT_BLOCKS
from infer_bench.store.run import Run
from infer_bench.system import cpus

_USUAL_BUDGET_S = 150.0
_ALLREDUCE_BLOCKS = 3


def ops(request: Request, selection: Selection) -> Result:
    run_folder.check_new(request.out)
    with working_on(request) as context:
        started, flags = time.monotonic(), request.given | selection.as_flags()
        run = run_folder.open_run(replace(request, given=flags), context.machine, "ops")
        with (
            summarised(context, run, resumable=False, kind=OPS),
            scratch_folder(context) as scratch,
        ):
            steps, planner = Steps(context, run), Planner(context, selection)
            cases = planner.plan()
            reductions = AllReduces(context, run, planner.allreduces, selection)
            _record_plan(run, cases, reductions)
            run.append(planner.record(cases, reductions.operators))
            steps.note(planner.notes)
            budget = _budget(request, run, started)

            reductions.measure(scratch, request.blocks or _ALLREDUCE_BLOCKS)
            with contextlib.closing(ForkServer()) as fork_server:
                admission = BudgetScheduler(
                    context, run, CaseBuilder(context, scratch), fork_server, budget
                )
                entrants = admission.admit(cases)
                with steps.noting_the_board():
                    CaseScheduler(context, run, entrants, steps.fail, fork_server).time_within(
                        budget
                    )
        return results.store(run, OPS)


def follow(request: Request, selection: Selection, place: allreduce.Launched) -> None:
    """Under torchrun, take part in the all-reduces of the first rank's run."""
    cases = list(dict.fromkeys(each.case for each in selection.listed(False, False)))
    with cpus.pinned(request.cpus):
        allreduce.follow(request, cases, request.blocks or _ALLREDUCE_BLOCKS, place)


def _budget(request: Request, run: Run, started: float) -> Budget:
    on_gpu = any(cell.device != "cpu" for cell in run.plan.cells)
    usual_s = _USUAL_BUDGET_S * (3 if on_gpu else 1)  # each process then has a driver to start
    blocks = min(request.blocks or PILOT_BLOCKS, PILOT_BLOCKS)
    return Budget(request.budget_s or usual_s, started, blocks)


def _record_plan(run: Run, planned: Sequence[PlannedCase], reductions: AllReduces) -> None:
    runtimes = {p.cell.runtime: found for p in planned if (found := p.engine_target.probe.runtime)}
    cells = (*(each.cell for each in planned), *reductions.cells)
    run.append(Plan(cells, runtimes | reductions.runtimes))
