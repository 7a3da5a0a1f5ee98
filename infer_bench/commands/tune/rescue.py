"""Where `tune` calls the INT8 rescue, and how it goes on with the model that comes of it."""

from dataclasses import replace
from pathlib import Path

from infer_bench.analysis.constraints import accuracy_shortfall, floors_as_losses
from infer_bench.analysis.summary import checked_row
from infer_bench.commands.tune import rescuing
from infer_bench.commands.tune.space import Candidates
from infer_bench.config.request import Request
from infer_bench.config.source import Source
from infer_bench.core.row import Row
from infer_bench.harness import building
from infer_bench.harness.planning import Planned
from infer_bench.harness.stages import Stages
from infer_bench.reporting.findings import reasons, worded
from infer_bench.store.run import Run


def if_needed(stages: Stages, candidates: Candidates, budget_s: float) -> Path | None:
    """The rescued model, if an INT8 graph misses the limits on accuracy and can be mended."""
    context, run = stages.context, stages.run
    usual = (candidates.planned(space.usual) for space in reversed(candidates.spaces))
    by_recipe = {building.recipe_of(planned).own_int8: planned for planned in usual}
    for planned in (each for name, each in by_recipe.items() if name):
        row, goal = _checked(stages, planned), context.request.goal
        if not row or not (fault := accuracy_shortfall(row, goal)):
            continue
        stages.note(f"plain INT8 on {planned.cell.engine} falls short: {reasons(row, fault)}")
        if context.request.bundle:
            stages.note("to rescue INT8, run tune where the model is, then bring its result here")
            break
        try:
            found = rescuing.rescue(
                context, planned, floors_as_losses(row, goal), run.folder, budget_s
            )
        except rescuing.TooFewItems as error:
            stages.note(str(error))
            break
        if found:
            stages.note(found.summary, f"the rescued model is {found.model}")
            return found.model
        stages.note("no other calibration, and no choice of layers in float, rescued INT8")
        break
    return None


def stored(run: Run, name: str) -> Path | None:
    """In a run that is resumed. Only an ONNX file in its own folder is ever taken."""
    planned = run.plan.cells[0].model
    return Path(planned) if planned != name and planned.endswith(".onnx") else None


def request_for(request: Request, run: Run, model: Path) -> Request:
    """The file carries its shapes and its preprocessing, unless a function does that."""
    source = Source(str(model), "onnx", str(run.folder / model.name))
    preprocess = request.preprocess if request.data.preprocess else {}
    return replace(request, models=(source,), shapes={}, preprocess=preprocess)


def _checked(stages: Stages, planned: Planned) -> Row | None:
    cell, run = planned.cell, stages.run
    if not stages.check(stages.build([planned])):
        return None
    return worded(checked_row(cell, run.models[cell.model_key], run.checks[cell.id]))
