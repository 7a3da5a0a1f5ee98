"""`export` and `build`: the first steps of a sweep, on their own."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from infer_bench import engines
from infer_bench.config.request import Request
from infer_bench.core.cell import EngineSpec
from infer_bench.core.errors import InferBenchError, StorageError, Unsupported, UsageError
from infer_bench.core.file_format import FileFormat
from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.core.precision import Precision
from infer_bench.core.quantizer import Quantizer
from infer_bench.core.records import Prepared
from infer_bench.engines.targets import check_graph, targets
from infer_bench.harness import building, bundle, lowered, planning
from infer_bench.harness.context import Context, working_on
from infer_bench.harness.model_artifacts import ModelArtifacts
from infer_bench.harness.planning import Planned
from infer_bench.harness.variant_artifacts import local_variant
from infer_bench.measure.bench import Probe
from infer_bench.models import recipes
from infer_bench.quantize import vendors
from infer_bench.store.cache import Artifact
from infer_bench.system.privacy import PathShortener, flag_values

_BUNDLED = (Precision.FP32, Precision.FP16, Precision.INT8)
_DEFAULT_ENGINES = [EngineSpec(name) for name in engines.DEFAULTS]
_MOST_REFUSALS = 5


@dataclass(frozen=True)
class Outcome:
    what: str
    path: Path | None  # with an error too: the graph that was written on the way
    error: str | None = None
    by_vendor: bool = False  # a bundle does without such a graph, and says why

    @property
    def stops_a_bundle(self) -> bool:
        return bool(self.error) and not self.by_vendor


def export(request: Request) -> list[Outcome]:
    if request.bundle:
        bundle.check_target(request.bundle)
    with working_on(request) as context:
        models = planning.local_models(context)
        wanted, outcomes = _recipes(context)
        outcomes += [_export(context, model, recipe) for model in models for recipe in wanted]
        plans = [each for each in request.variants if each.format == FileFormat.PLAN]
        files = [each for each in request.variants if each not in plans]
        variants = {m: [local_variant(context, m, each) for each in files] for m in models}
        outcomes += [_export(context, v, v.precision) for own in variants.values() for v in own]
        outcomes += [Outcome(f"variant {plan.label}, as it is", plan.file) for plan in plans]
        if request.bundle and not any(outcome.stops_a_bundle for outcome in outcomes):
            old = {m: _lower(context, [m, *own], wanted) for m, own in variants.items()}
            for model in (each for m, own in variants.items() for each in (m, *own)):
                _warn_of_refusals(context, model, wanted, request.engines or _DEFAULT_ENGINES)
            # A host's cells keep the names that they would have here, so that the runs compare.
            shortener = None if request.hosts else PathShortener(flag_values(request.given))
            held = bundle.write(
                request.bundle, variants, wanted, request.batches, plans, old, shortener
            )
            if not request.hosts:
                _tell_of_the_data(context, held)
            outcomes.append(Outcome("bundle", request.bundle))
        return outcomes


def build(request: Request) -> list[Outcome]:
    with working_on(request) as context:
        planned, _ = planning.plan(context, usual_precisions=[request.sole_precision])
        # Most artifacts serve every batch size, and are listed once.
        return list(dict.fromkeys(_build(context, each) for each in planned))


def _recipes(context: Context) -> tuple[list[str], list[Outcome]]:
    """The graphs to write, and the pairings of an engine and a quantiser that have none."""
    request, wanted, refused = context.request, [], []
    precisions = request.precisions or (_BUNDLED if request.bundle else (request.sole_precision,))
    quantizers = request.quantizers or (Quantizer.BUILTIN,)
    for spec in request.engines or [EngineSpec("ort")]:
        for target in targets(spec, request.devices, precisions, context.machine):
            own = engines.named(spec.name).recipe(target)
            if target.precision != Precision.INT8:
                wanted.append(own)
                continue
            for quantizer in quantizers:
                try:
                    wanted.append(vendors.recipe_by(quantizer, own))
                except Unsupported as error:
                    what = f"{spec} int8 by {quantizer}"
                    refused.append(Outcome(what, None, str(error)))
    if request.bundle and Precision.INT8 in precisions:
        refused = []  # the other machine's sweep says so of those cells
        # Which of them the other machine needs is not known here.
        wanted += [recipe for each in quantizers for recipe in vendors.recipes_of(each)]
    graphs = (recipes.FP32 if each == recipes.TORCH else each for each in wanted)
    return list(dict.fromkeys(graphs)), refused


def _export(context: Context, model: ModelArtifacts, recipe: str) -> Outcome:
    try:
        file = model.source(recipe)[1]
    except (UsageError, StorageError):
        raise
    except InferBenchError as error:
        return Outcome(f"{model.title} {recipe}", None, str(error), recipe in vendors.RECIPES)
    manifest = model.manifest
    _tell(context, model, calibrated=vendors.is_int8(recipe))
    kept = recipe if manifest.stored_precision == Precision.FP32 else manifest.own_precision
    return Outcome(f"{_name(model)} {kept}", file)


def _build(context: Context, planned: Planned) -> Outcome:
    cell, model = planned.cell, planned.artifacts
    per_batch = engines.named(planned.engine_target.engine.name).builds_per_batch
    graph, rival = None, planned.engine_target
    if rival.probe.builder:
        planned = replace(planned, engine_target=replace(rival, probe=Probe(rival.probe.builder)))
    try:
        recipe = building.recipe_of(planned)
        if not planned.engine_target.probe.runtime and recipe != recipes.TORCH:
            graph = model.source(recipe)[1]  # this much can be done without the engine
            _warn_of_refusals(context, model, [recipe], [rival.engine])
        artifact = building.build(context, planned)
        folder, error = artifact.folder, None
        for note in building.notes_on(cell, artifact):
            context.progress.say(f"note: {note}")
    except (UsageError, StorageError):
        raise
    except InferBenchError as failure:
        folder, error = None, str(failure)
    if not folder and not graph:
        return Outcome(f"{cell.model} {cell.engine} {cell.precision_name}", None, error)
    _tell(context, model, calibrated=cell.precision == Precision.INT8)
    batch = f" batch {cell.batch}" if per_batch and folder else ""
    return Outcome(
        f"{_name(model.original)} {cell.engine} {cell.precision_name}{batch}",
        folder or graph,
        error,
    )


def _tensorrt_graphs(model: ModelArtifacts, wanted: Sequence[str]) -> dict[str, Artifact]:
    """By recipe. A graph that could not be made has been reported already."""
    found = {}
    for recipe in wanted:
        if recipe in (recipes.FP32, recipes.FP16) or recipe.startswith(recipes.INT8_SYMMETRIC):
            with contextlib.suppress(InferBenchError):
                artifact, file = model.source(recipe)
                if file.name == GRAPH_FILE:
                    found[recipe] = artifact
    return found


def _lower(
    context: Context, models: Sequence[ModelArtifacts], wanted: Sequence[str]
) -> bundle.Lowered:
    """For JetPack 4 to 6.0, where there is no ONNX to do it with."""
    found: dict[str, Artifact | str] = {}
    for model in models:
        refused: dict[int, str] = {}
        for recipe, opset in product(_tensorrt_graphs(model, wanted), recipes.OLD_OPSETS):
            source = lowered.source_of(model, recipe)
            try:
                found[lowered.role(source, opset)] = lowered.make(context, source, opset)
            except StorageError:
                raise
            except InferBenchError as error:
                found[lowered.role(source, opset)] = refused.setdefault(opset, str(error))
        if refused:
            boards = "JetPack 4" if max(refused) < recipes.OLD_OPSETS[-1] else "JetPack 4 to 6.0"
            why = refused[max(refused)]
            context.progress.say(f"note: {model.title}: not for TensorRT on {boards}: {why}")
    return found


def _warn_of_refusals(
    context: Context, model: ModelArtifacts, wanted: Sequence[str], specs: Sequence[EngineSpec]
) -> None:
    """For an engine that builds elsewhere, so that the user need not go there to find out."""
    for name in dict.fromkeys(spec.name for spec in specs):
        if not (checker := engines.named(name).graph_checker):
            continue
        found: list[str] = []
        for graph in {each.folder for each in _tensorrt_graphs(model, wanted).values()}:
            with contextlib.suppress(InferBenchError):  # it is only advice
                found += context.helper.call(check_graph, checker, graph / GRAPH_FILE)
        found = sorted(set(found))
        if len(found) > _MOST_REFUSALS:
            found[_MOST_REFUSALS:] = [f"{len(found) - _MOST_REFUSALS} more nodes"]
        for node in found:
            context.progress.say(f"note: {model.title}: {name} is likely to refuse {node}")


def _tell_of_the_data(context: Context, held: Sequence[Prepared]) -> None:
    if own := [part for part in held if part.origin == "user"]:
        what = "pictures" if any(part.folder for part in own) else "data"
        context.progress.say(
            f"note: the bundle holds your {what}, with names and labels. "
            "Pass it on only to those who may see them"
        )


def _name(model: ModelArtifacts) -> str:
    return model.title + (" (untrained)" if model.manifest.untrained else "")


def _tell(context: Context, model: ModelArtifacts, calibrated: bool) -> None:
    notes = list(model.manifest.notes)
    if calibrated and model.manifest.stored_precision == Precision.FP32:
        notes += model.calibration_notes()
    for note in notes:
        context.progress.say(f"note: {model.title}: {note}")
