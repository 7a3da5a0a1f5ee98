"""`export` and `build`: the first steps of a sweep, on their own."""

from dataclasses import dataclass
from pathlib import Path

from infer_bench import engines
from infer_bench.commands.sweep import building, bundle, planning
from infer_bench.commands.sweep.context import Context, working_on
from infer_bench.commands.sweep.model_artifacts import ModelArtifacts
from infer_bench.commands.sweep.planning import Planned
from infer_bench.config.request import Request
from infer_bench.core.cell import EngineSpec
from infer_bench.core.errors import InferBenchError, StorageError, UsageError
from infer_bench.core.precision import Precision
from infer_bench.models import recipes

_BUNDLED = (Precision.FP32, Precision.FP16, Precision.INT8)


@dataclass(frozen=True)
class Outcome:
    what: str
    path: Path | None  # with an error too: the graph that was written on the way
    error: str | None = None


def export(request: Request) -> list[Outcome]:
    if request.bundle:
        bundle.check_target(request.bundle)
    with working_on(request) as context:
        models, wanted = planning.local_models(context), _recipes(context)
        outcomes = [_export(context, model, recipe) for model in models for recipe in wanted]
        if request.bundle and not any(outcome.error for outcome in outcomes):
            bundle.write(request.bundle, models, wanted, request.batches)
            outcomes.append(Outcome("bundle", request.bundle))
        return outcomes


def build(request: Request) -> list[Outcome]:
    with working_on(request) as context:
        planned, _ = planning.plan(context, usual_precisions=[Precision.FP32])
        # Most artifacts serve every batch size, and are listed once.
        return list(dict.fromkeys(_build(context, each) for each in planned))


def _recipes(context: Context) -> list[str]:
    request = context.request
    precisions = request.precisions or (_BUNDLED if request.bundle else (Precision.FP32,))
    specs = request.engines or [EngineSpec("ort")]
    wanted = [
        engines.named(spec.name).recipe(target)
        for spec in specs
        for target in planning.targets(spec, request.devices, precisions, context.machine)
    ]
    if request.bundle and Precision.INT8 in precisions:
        wanted += recipes.INT8  # which one the other machine needs is not known here
    return list(dict.fromkeys(recipes.FP32 if each == recipes.TORCH else each for each in wanted))


def _export(context: Context, model: ModelArtifacts, recipe: str) -> Outcome:
    try:
        file = model.source(recipe)[1]
    except (UsageError, StorageError):
        raise
    except InferBenchError as error:
        return Outcome(f"{model.name} {recipe}", None, str(error))
    manifest = model.manifest
    _tell(context, model, calibrated=recipe in recipes.INT8)
    kept = recipe if manifest.stored_precision == Precision.FP32 else manifest.stored_precision
    return Outcome(f"{_name(model)} {kept}", file)


def _build(context: Context, planned: Planned) -> Outcome:
    cell, model, recipe = planned.cell, planned.artifacts, building.recipe_of(planned)
    per_batch = engines.named(planned.engine_target.engine.name).builds_per_batch
    graph = None
    try:
        if not planned.engine_target.probe.runtime and recipe != recipes.TORCH:
            graph = model.source(recipe)[1]  # this much can be done without the engine
        folder, error = building.build(context, planned).folder, None
    except (UsageError, StorageError):
        raise
    except InferBenchError as failure:
        folder, error = None, str(failure)
    if not folder and not graph:
        return Outcome(f"{cell.model} {cell.engine} {cell.precision}", None, error)
    _tell(context, model, calibrated=cell.precision == Precision.INT8)
    batch = f" batch {cell.batch}" if per_batch and folder else ""
    return Outcome(f"{_name(model)} {cell.engine} {cell.precision}{batch}", folder or graph, error)


def _name(model: ModelArtifacts) -> str:
    return model.name + (" (untrained)" if model.manifest.untrained else "")


def _tell(context: Context, model: ModelArtifacts, calibrated: bool) -> None:
    notes = list(model.manifest.notes)
    if calibrated and model.manifest.stored_precision == Precision.FP32:
        notes += model.calibration_notes()
    for note in notes:
        context.progress.say(f"note: {model.name}: {note}")
