"""The error half of `explain`: where a cell's drift enters, what causes it, and what it changes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from infer_bench.commands.explain import changed_items, profiled_bench
from infer_bench.commands.explain.changed_items import Gallery
from infer_bench.commands.explain.layer_drift import LayerDrift
from infer_bench.commands.explain.layer_errors import LayerErrors, Taps
from infer_bench.core.artifact import ONNX
from infer_bench.core.drift import worst_db
from infer_bench.core.errors import InferBenchError, StorageError, Unsupported, one_line
from infer_bench.core.manifest import GRAPH_FILE, Output
from infer_bench.core.precision import Precision
from infer_bench.core.task import BY_ORDER, Task, TaskKind, is_function
from infer_bench.data.inputs import EVALUATION, Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, read_calls
from infer_bench.harness import building
from infer_bench.harness.context import Context
from infer_bench.harness.planning import Planned
from infer_bench.measure.bench import Bench
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.models import recipes
from infer_bench.pipeline.recipe import Recipe
from infer_bench.store.files import writing
from infer_bench.tasks.class_matching import names_of_classes
from infer_bench.tasks.drift import answers_position
from infer_bench.tasks.scorers import SUMMARIES_FILE
from infer_bench.workers.worker import LONG_TASK_S, Worker, WorkerFailure

_ALIKE_DB = 6  # between a cell's drift and that of its graph with more outputs, on a few items
_FAR_DB = 15
_ENOUGH_PAIRED = 0.75  # with fewer layers, drift would seem to enter later than it does


def explain_errors(
    context: Context, planned: Planned, gallery: Gallery | None = None
) -> LayerErrors:
    timeout_s = context.request.timeout_s or LONG_TASK_S
    built = replace(building.build_cell(context, planned), timeout_s=timeout_s)
    with context.cache.scratch() as scratch, writing(scratch):
        found = _output_errors(context, built, scratch / OUTPUTS_FILE)
        found = _with_items(context, planned, built, found, scratch / OUTPUTS_FILE, gallery)
        if not (why := _why_not_by_layer(planned)):
            try:
                return _by_layer(context, planned, built, found, scratch)
            except (WorkerFailure, Unsupported) as error:
                why = one_line(error, 200)
    return replace(found, notes=(*found.notes, f"no figures by layer: {why}"))


def _why_not_by_layer(planned: Planned) -> str | None:
    own, original = planned.model.manifest, planned.model.original.manifest
    if original.stored_precision != Precision.FP32:
        return f"the file is already {original.stored_as}. Give the FP32 original"
    if own.file_ports:
        return "only an ONNX graph can be made to give each layer's output"
    if planned.cell.model_variant and own.stored_precision == Precision.FP32:
        return "the variant rounds nothing, so it differs by its weights or its layers"
    return None


def _output_errors(context: Context, built: BuiltCell, keep: Path) -> LayerErrors:
    cell = built.cell
    context.progress.step(f"checking {cell}")
    with built.loaded() as bench:
        bench.worker.on_progress = context.progress.detail
        drift = bench.call(Bench.compare, built.reference, keep, keep.with_name(SUMMARIES_FILE))
    answers = drift.answers
    return LayerErrors(
        precision=cell.precision,
        evaluated=drift.evaluated,
        snr_db=None if drift.fault else worst_db(drift),
        fault=drift.fault,
        flipped=answers.compared - answers.agreed if answers else None,
        items=(),
    )


def _with_items(
    context: Context,
    planned: Planned,
    built: BuiltCell,
    found: LayerErrors,
    actual: Path,
    gallery: Gallery | None,
) -> LayerErrors:
    model, task = built.job.model, planned.model.task
    if not model.per_item and built.cell.batch > 1:
        note = "its outputs have no row for each input, so no input is named. Try --batch 1"
        return replace(found, notes=(note,))
    if found.fault:
        return found
    if not task or task.kind in (TaskKind.CLASSIFICATION, TaskKind.REGRESSION, *BY_ORDER):
        return _with_flips(context, built, task, found, actual)
    if is_function(task.head) and not context.request.scoring.head:
        note = f"code is never taken from a bundle. To compare boxes, add: --head {task.head}"
        return replace(_with_flips(context, built, task, found, actual), notes=(note,))
    context.progress.step(f"comparing the answers of {built.cell}")
    originals = planned.model.prepared(EVALUATION).folder
    sources = changed_items.Sources(
        model, task, built.inputs, originals, built.reference.file, actual
    )
    ranked = context.helper.call(changed_items.rank, sources, gallery)
    flipped = len(ranked.items) if task.kind == TaskKind.MULTI_LABEL else None
    return replace(
        found, flipped=flipped, items=ranked.items, changes=ranked.changes, notes=ranked.notes
    )


def _with_flips(
    context: Context, built: BuiltCell, task: Task | None, found: LayerErrors, actual: Path
) -> LayerErrors:
    """Add the flipped items, or the items that drift most if the outputs name no class."""
    model = built.job.model
    inputs = Inputs(built.inputs, model.inputs)
    pairs = changed_items.item_pairs(model, built.reference.file, actual)
    labelled = bool((inputs.labels >= 0).any())
    at = answers_position(model.outputs, labelled)
    if at is None or (task and task.kind == TaskKind.REGRESSION):
        items = changed_items.by_drift(pairs, inputs.names(), model.outputs)
        return replace(found, items=tuple(items))
    classes = names_of_classes(model, task, context.request.data.classes)
    scores = ((expected[at], got[at]) for expected, got in pairs)
    items = changed_items.flipped(scores, model.outputs[at], inputs.names(), inputs.labels, classes)
    return replace(found, flipped=len(items), items=tuple(items))


def _by_layer(
    context: Context, planned: Planned, built: BuiltCell, found: LayerErrors, scratch: Path
) -> LayerErrors:
    cell, artifacts, notes = planned.cell, planned.model, list(found.notes)
    recipe = building.recipe_of(planned)
    reads_onnx = recipe.start == recipe.gives == ONNX
    if any(step.name in (recipes.FUSE_ATTENTION, *recipes.DYNAMIC) for step in recipe.steps):
        if cell.precision == Precision.FP32:
            raise Unsupported("its attention is fused, and FP32 rounds nothing")
        recipe, reads_onnx = Recipe.of(recipes.cpu_int8(context.machine.cpu_features)), False
        notes.append(
            "its INT8 is dynamic, so the figures by layer are those of static INT8, which rounds "
            "the same layers' inputs"
        )
    elif not reads_onnx:
        if cell.precision == Precision.FP32:
            raise Unsupported(f"{cell.engine} runs no ONNX graph, and FP32 rounds nothing")
        int8 = recipe.own_int8 or recipes.cpu_int8(context.machine.cpu_features)
        recipe = artifacts.fitted(Recipe.of(int8) if cell.precision == Precision.INT8 else Recipe())
        notes.append(
            f"{cell.engine} runs no ONNX graph, so the figures by layer are those of the graph at "
            f"{cell.precision.upper()}, and its own rounding may differ"
        )
    if cell.quantizer:
        notes.append(
            "the layers that cause the drift are ranked for the built-in quantiser's graph only"
        )
    graph, rounded = artifacts.original.exported.graph().file, artifacts.made_by(recipe)[-1].file
    precision = cell.precision
    if cell.model_variant:  # its roundings are someone else's, so none is simulated
        precision, recipe = Precision.FP32, Recipe()
    context.progress.step(f"following the drift of {cell}")
    with Worker.spawn() as worker:
        worker.on_progress = context.progress.detail
        drift = worker.create(
            LayerDrift,
            graph,
            rounded,
            precision,
            recipe.name,
            built.job.model,
            built.inputs,
            scratch,
        )
        (scratch / "tapped").mkdir()
        taps = drift.call(LayerDrift.tap, scratch / "tapped")
        if cell.model_variant:
            if taps.share_of_layers < _ENOUGH_PAIRED:
                raise Unsupported("too few of the variant's tensors have the original's names")
            notes.append("its layers are paired with the original's by the names of their outputs")
        file = _record(built, taps, scratch, notes) if reads_onnx else None
        if file:
            stages = drift.call(LayerDrift.recorded_stages, file)
            notes += _notes_on_tapping(built, taps, file, scratch / OUTPUTS_FILE, found)
        else:
            stages = drift.call(LayerDrift.simulated_stages)
        ranking = drift.call(LayerDrift.sensitivities, context.machine.default_threads)
    if ranking.layers and (found.snr_db or 0) > ranking.layers[0].snr_db + _FAR_DB:
        notes.append(
            f"{cell.engine} drifts far less than the simulation, so it does not compute "
            f"in {cell.precision.upper()} throughout. The sensitivities hold for hardware that does"
        )
    return replace(
        found,
        stages=tuple(stages),
        stages_simulated=not file,
        stage_items=min(len(taps.starts) * taps.batch, artifacts.prepared(EVALUATION).count),
        sensitive=ranking.layers,
        sensitivity_items=ranking.items,
        notes=tuple(notes),
    )


def _record(built: BuiltCell, taps: Taps, scratch: Path, notes: list[str]) -> Path | None:
    """Save the engine's outputs for the tapped graph. Return None if it cannot run that."""
    spec, model, file = built.engine, built.job.model, scratch / "taps.npy"
    job = replace(
        built.job,
        model=replace(model, outputs=(*model.outputs, *map(Output, taps.names))),
        source=scratch / "tapped" / GRAPH_FILE,
        batch=taps.batch,
        lanes=1,
    )
    (scratch / "engine").mkdir()
    try:
        with built.spawn() as worker:
            tapped = replace(built.loadable, job=job, artifact=scratch / "engine")
            worker.call(profiled_bench.record, tapped, taps.starts, file)
    except StorageError:
        raise
    except InferBenchError as error:
        notes.append(f"{spec} cannot give each layer's output ({one_line(error, 200)})")
        return None
    return file


def _notes_on_tapping(
    built: BuiltCell, taps: Taps, tapped: Path, own: Path, found: LayerErrors
) -> list[str]:
    """More outputs can undo an engine's fusions, and so change the very drift that is looked at."""
    cell, model, reference = built.cell, built.job.model, built.reference.file
    if found.fault or built.reference.batch != taps.batch or built.reference.raw_items:
        return []
    if not model.per_item and cell.batch != taps.batch:
        return []
    count = len(model.outputs)

    def on_the_same_items(file: Path, batch: int) -> Iterator[list[np.ndarray]]:
        for number, call in enumerate(read_calls(file, count)):
            for row in (s - number * batch for s in taps.starts if s // batch == number):
                yield [each[row : row + taps.batch] for each in call] if model.per_item else call

    expected, figures = list(on_the_same_items(reference, taps.batch)), []
    with_taps = (call[:count] for call in read_calls(tapped, count + len(taps.names)))
    for actual in (on_the_same_items(own, 1 if model.open_sizes else cell.batch), with_taps):
        calls = zip(expected, actual, strict=True)
        db = changed_items.calls_snr_db(model.outputs, calls, model.per_item, taps.batch)
        figures.append(min(db, changed_items.EXACT_DB))
    if abs(figures[0] - figures[1]) <= _ALIKE_DB:
        return []
    return [
        f"giving each layer's output changed what {cell.engine} computes (an SNR of "
        f"{figures[1]:.0f} dB, not {figures[0]:.0f}), so take the drift by layer as a guide"
    ]
