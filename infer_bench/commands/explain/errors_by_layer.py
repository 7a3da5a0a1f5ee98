"""The error half of `explain`: where a cell's drift enters, what causes it, and what it changes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from infer_bench.commands.explain import flips, recording
from infer_bench.commands.explain.layer_drift import LayerDrift
from infer_bench.commands.explain.layer_errors import Item, LayerErrors, Taps
from infer_bench.commands.sweep import building
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.planning import Planned
from infer_bench.core.drift import worst_db
from infer_bench.core.errors import InferBenchError, StorageError, Unsupported, one_line
from infer_bench.core.manifest import GRAPH_FILE, Output
from infer_bench.core.precision import Precision
from infer_bench.data.classes import class_names
from infer_bench.data.inputs import UNLABELLED, Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, read_calls
from infer_bench.data.spec import EVALUATION
from infer_bench.measure.bench import Bench
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.models import recipes
from infer_bench.store.files import writing
from infer_bench.tasks.drift import Comparison, scores_position
from infer_bench.workers.worker import LONG_TASK_S, Worker, WorkerFailure

_WORST_ITEMS = 20
_ALIKE_DB = 6  # between a cell's drift and that of its graph with more outputs, on a few items
_FAR_DB, _EXACT_DB = 15, 100


def explain_errors(context: Context, planned: Planned) -> LayerErrors:
    timeout_s = context.request.timeout_s or LONG_TASK_S
    built = replace(building.build_cell(context, planned), timeout_s=timeout_s)
    stored = built.job.model.stored_precision
    with context.cache.scratch() as scratch, writing(scratch):
        found = _at_the_outputs(context, built, scratch / OUTPUTS_FILE)
        if stored != Precision.FP32:
            why = f"the file is already {stored.upper()}. Give the FP32 original"
        else:
            try:
                return _by_layer(context, planned, built, found, scratch)
            except (WorkerFailure, Unsupported) as error:
                why = one_line(error, 200)
    return replace(found, notes=(*found.notes, f"no figures by layer: {why}"))


def _at_the_outputs(context: Context, built: BuiltCell, keep: Path) -> LayerErrors:
    """The cell itself on every item, as a sweep checks it."""
    cell = built.cell
    context.progress.step(f"checking {cell}")
    with built.loaded() as bench:
        bench.worker.on_progress = context.progress.detail
        drift = bench.call(Bench.compare, built.reference, keep)
    answers = drift.answers
    notes: tuple[str, ...] = ()
    items: list[Item] = []
    if not built.job.model.per_item and cell.batch > 1:
        notes = ("its outputs have no row for each input, so no input is named. Try --batch 1",)
    elif not drift.fault:
        items = _items(context, built, keep)
    return LayerErrors(
        precision=cell.precision,
        evaluated=drift.evaluated,
        snr_db=None if drift.fault else worst_db(drift),
        fault=drift.fault,
        flipped=answers.compared - answers.agreed if answers else None,
        items=tuple(items),
        notes=notes,
    )


def _items(context: Context, built: BuiltCell, actual: Path) -> list[Item]:
    model, reference = built.job.model, built.reference.file
    inputs = Inputs(built.inputs, model.inputs)

    def each_item(file: Path) -> Iterator[list[np.ndarray]]:
        for call in read_calls(file, len(model.outputs)):
            if model.per_item:
                yield from ([rows[n : n + 1] for rows in call] for n in range(len(call[0])))
            else:
                yield call

    pairs = zip(each_item(reference), each_item(actual), strict=False)  # a batch may be filled up
    at = scores_position(model.outputs, bool((inputs.labels >= 0).any()))
    if at is None:
        worst = flips.by_drift(pairs, inputs.names(), model.outputs)[:_WORST_ITEMS]
        return [item for item in worst if item.snr_db < _EXACT_DB]
    classes = class_names(model.outputs[at].width or 0, model.labels, context.request.data.classes)
    scores = ((expected[at], got[at]) for expected, got in pairs)
    return flips.flipped(scores, inputs.names(), inputs.labels, classes)


def _by_layer(
    context: Context, planned: Planned, built: BuiltCell, found: LayerErrors, scratch: Path
) -> LayerErrors:
    cell, artifacts, notes = planned.cell, planned.artifacts, list(found.notes)
    recipe = building.recipe_of(planned)
    reads_onnx = recipe != recipes.TORCH
    if not reads_onnx:
        if cell.precision == Precision.FP32:
            raise Unsupported(f"{cell.engine} runs no ONNX graph, and FP32 rounds nothing")
        int8 = recipes.cpu_int8(context.machine.cpu_features)
        recipe = int8 if cell.precision == Precision.INT8 else recipes.FP32
        notes.append(
            f"{cell.engine} runs no ONNX graph, so the figures by layer are those of the graph at "
            f"{cell.precision.upper()}, and its own rounding may differ"
        )
    graph, rounded = artifacts.exported.folder / GRAPH_FILE, artifacts.source(recipe)[1]
    context.progress.step(f"following the drift of {cell}")
    with Worker.spawn() as worker:
        worker.on_progress = context.progress.detail
        drift = worker.create(
            LayerDrift,
            graph,
            rounded,
            cell.precision,
            recipe,
            built.job.model,
            built.inputs,
            scratch,
        )
        (scratch / "tapped").mkdir()
        taps = drift.call(LayerDrift.tap, scratch / "tapped")
        file = _record(built, taps, scratch, notes) if reads_onnx else None
        if file:
            stages = drift.call(LayerDrift.recorded_stages, file)
            notes += _unlike_the_cell(built, taps, file, scratch / OUTPUTS_FILE, found)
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
    """What the cell's engine gives for the graph with more outputs, if it can run that."""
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
            worker.call(recording.record, tapped, taps.starts, file)
    except StorageError:
        raise
    except InferBenchError as error:
        notes.append(f"{spec} cannot give each layer's output ({one_line(error, 200)})")
        return None
    return file


def _unlike_the_cell(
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

    sides = on_the_same_items(own, cell.batch), read_calls(tapped, count + len(taps.names))
    figures = []
    for calls in sides:
        comparison = Comparison(model.outputs, model.per_item, False)
        for expected, actual in zip(on_the_same_items(reference, taps.batch), calls, strict=True):
            comparison.add(expected, actual[:count], np.full(taps.batch, UNLABELLED))
        figures.append(min(worst_db(comparison.result()), _EXACT_DB))
    if abs(figures[0] - figures[1]) <= _ALIKE_DB:
        return []
    return [
        f"giving each layer's output changed what {cell.engine} computes (an SNR of "
        f"{figures[1]:.0f} dB, not {figures[0]:.0f}), so take the drift by layer as a guide"
    ]
