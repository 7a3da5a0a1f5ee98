"""The error half of `explain`: where a cell's drift enters, what causes it, and what it changes."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from infer_bench import engines
from infer_bench.commands.explain import flips
from infer_bench.commands.explain.layer_errors import Item, LayerErrors, Ranking, Stage, Taps
from infer_bench.commands.sweep import building
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.planning import Planned
from infer_bench.core.drift import Drift, worst_db
from infer_bench.core.errors import InferBenchError, StorageError, Unsupported, one_line
from infer_bench.core.manifest import GRAPH_FILE, Output
from infer_bench.core.precision import Precision
from infer_bench.data.classes import class_names
from infer_bench.data.inputs import UNLABELLED, Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, read_calls
from infer_bench.data.spec import EVALUATION
from infer_bench.measure.built_cell import Built, BuiltCell
from infer_bench.models import recipes
from infer_bench.store.files import writing
from infer_bench.tasks.drift import Comparison, scores_position
from infer_bench.workers.worker import LONG_TASK_S, Worker, WorkerFailure

_WORST_ITEMS = 20
_ALIKE_DB = 6  # between a cell's drift and that of its graph with more outputs, on a few items
_FAR_DB, _EXACT_DB = 15, 100


def explain_errors(context: Context, planned: Planned) -> LayerErrors:
    built, stored = building.build(context, planned), planned.artifacts.manifest.stored_precision
    place = context.cache.keepsakes("outputs")  # on the workdir's disk, since they can be large
    with writing(place), tempfile.TemporaryDirectory(dir=place) as scratch:
        found = _at_the_outputs(context, planned, built, Path(scratch) / OUTPUTS_FILE)
        if stored != Precision.FP32:
            why = f"the file is already {stored.upper()}. Give the FP32 original"
        else:
            try:
                return _by_layer(context, planned, built, found, Path(scratch))
            except (WorkerFailure, Unsupported) as error:
                why = one_line(error, 200)
    return replace(found, notes=(*found.notes, f"no figures by layer: {why}"))


def _at_the_outputs(context: Context, planned: Planned, built: Built, keep: Path) -> LayerErrors:
    """The cell itself on every item, as a sweep checks it."""
    cell, subject, spec = planned.cell, planned.artifacts, planned.engine_target.engine
    inputs, batch = subject.inputs(EVALUATION).folder, subject.reference_batch(cell.batch)
    reference, limit_s = subject.reference(batch).folder / OUTPUTS_FILE, _limit_s(context)
    context.progress.step(f"checking {cell}")
    with Worker.spawn(spec.python, cell.threads) as worker:
        worker.on_progress = context.progress.detail
        BuiltCell(cell, spec, built, inputs, limit_s).attach(worker)
        worker.receive(None, limit_s)
        worker.call("load", None, limit_s)
        arguments = {"reference": reference, "reference_batch": batch, "keep": keep}
        drift = worker.call("compare", Drift, limit_s, **arguments)
    answers = drift.answers
    notes: tuple[str, ...] = ()
    items: list[Item] = []
    if not subject.manifest.per_item and cell.batch > 1:
        notes = ("its outputs have no row for each input, so no input is named. Try --batch 1",)
    elif not drift.fault:
        items = _items(context, planned, reference, keep)
    return LayerErrors(
        precision=cell.precision,
        evaluated=drift.evaluated,
        snr_db=None if drift.fault else worst_db(drift),
        fault=drift.fault,
        flipped=answers.compared - answers.agreed if answers else None,
        items=tuple(items),
        notes=notes,
    )


def _items(context: Context, planned: Planned, reference: Path, actual: Path) -> list[Item]:
    model = planned.artifacts.manifest
    inputs = Inputs(planned.artifacts.inputs(EVALUATION).folder, model.inputs)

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
    context: Context, planned: Planned, built: Built, found: LayerErrors, scratch: Path
) -> LayerErrors:
    cell, subject, notes = planned.cell, planned.artifacts, list(found.notes)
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
    arguments = {
        "graph": subject.exported.folder / GRAPH_FILE,
        "rounded": subject.source(recipe)[1],
        "inputs": subject.inputs(EVALUATION).folder,
    }
    context.progress.step(f"following the drift of {cell}")
    with Worker.spawn() as study:
        study.on_progress = context.progress.detail
        settings = {"precision": cell.precision, "recipe": recipe, "model": subject.manifest}
        task = "commands.explain.layer_drift:LayerDrift"
        study.call(task, None, LONG_TASK_S, scratch=scratch, **settings, **arguments)
        (scratch / "tapped").mkdir()
        taps = study.call("tap", Taps, LONG_TASK_S, folder=scratch / "tapped")
        file = _record(context, planned, built, taps, scratch, notes) if reads_onnx else None
        if file:
            stages = study.call("recorded_stages", list[Stage], LONG_TASK_S, file=file)
            notes += _unlike_the_cell(planned, taps, file, scratch / OUTPUTS_FILE, found)
        else:
            stages = study.call("simulated_stages", list[Stage], LONG_TASK_S)
        threads = context.machine.default_threads
        ranking = study.call("sensitivities", Ranking, LONG_TASK_S, threads=threads)
    if ranking.layers and (found.snr_db or 0) > ranking.layers[0].snr_db + _FAR_DB:
        notes.append(
            f"{cell.engine} drifts far less than the simulation, so it does not compute "
            f"in {cell.precision.upper()} throughout. The sensitivities hold for hardware that does"
        )
    return replace(
        found,
        stages=tuple(stages),
        stages_simulated=not file,
        stage_items=min(len(taps.starts) * taps.batch, subject.prepared(EVALUATION).count),
        sensitive=ranking.layers,
        sensitivity_items=ranking.items,
        notes=tuple(notes),
    )


def _record(
    context: Context, planned: Planned, built: Built, taps: Taps, scratch: Path, notes: list[str]
) -> Path | None:
    """What the cell's engine gives for the graph with more outputs, if it can run that."""
    spec, model, file = planned.engine_target.engine, built.job.model, scratch / "taps.npy"
    job = replace(
        built.job,
        model=replace(model, outputs=(*model.outputs, *map(Output, taps.names))),
        source=scratch / "tapped" / GRAPH_FILE,
        batch=taps.batch,
        lanes=1,
    )
    (scratch / "engine").mkdir()
    try:
        with Worker.spawn(spec.python, job.threads) as worker:
            worker.call(
                "commands.explain.recording:record",
                None,
                _limit_s(context),
                engine=engines.registry()[spec.name],
                job=job,
                folder=scratch / "engine",
                inputs=planned.artifacts.inputs(EVALUATION).folder,
                starts=taps.starts,
                file=file,
            )
    except StorageError:
        raise
    except InferBenchError as error:
        notes.append(f"{spec} cannot give each layer's output ({one_line(error, 200)})")
        return None
    return file


def _unlike_the_cell(
    planned: Planned, taps: Taps, tapped: Path, own: Path, found: LayerErrors
) -> list[str]:
    """More outputs can undo an engine's fusions, and so change the very drift that is looked at."""
    subject, model = planned.artifacts, planned.artifacts.manifest
    if found.fault or subject.reference_batch(planned.cell.batch) != taps.batch:
        return []
    if not model.per_item and planned.cell.batch != taps.batch:
        return []
    count = len(model.outputs)

    def on_the_same_items(file: Path, batch: int) -> Iterator[list[np.ndarray]]:
        for number, call in enumerate(read_calls(file, count)):
            for row in (s - number * batch for s in taps.starts if s // batch == number):
                yield [each[row : row + taps.batch] for each in call] if model.per_item else call

    reference = subject.reference(taps.batch).folder / OUTPUTS_FILE
    sides = on_the_same_items(own, planned.cell.batch), read_calls(tapped, count + len(taps.names))
    figures = []
    for calls in sides:
        comparison = Comparison(model.outputs, model.per_item, False)
        for expected, actual in zip(on_the_same_items(reference, taps.batch), calls, strict=True):
            comparison.add(expected, actual[:count], np.full(taps.batch, UNLABELLED))
        figures.append(min(worst_db(comparison.result()), _EXACT_DB))
    if abs(figures[0] - figures[1]) <= _ALIKE_DB:
        return []
    return [
        f"giving each layer's output changed what {planned.cell.engine} computes (an SNR of "
        f"{figures[1]:.0f} dB, not {figures[0]:.0f}), so take the drift by layer as a guide"
    ]


def _limit_s(context: Context) -> float:
    return context.request.timeout_s or LONG_TASK_S
