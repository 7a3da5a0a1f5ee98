"""From a planned cell to its engine's artifact in the cache."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from infer_bench import engines
from infer_bench.core.cell import Cell, EngineSpec, lanes
from infer_bench.core.errors import InferBenchError, StorageError, Unsupported, UsageError, one_line
from infer_bench.core.file_format import FileFormat
from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.core.precision import Precision
from infer_bench.core.serialization import digest
from infer_bench.data.inputs import check_size
from infer_bench.data.outputs import OUTPUTS_FILE
from infer_bench.data.spec import CALIBRATION, EVALUATION
from infer_bench.engines.base import Job
from infer_bench.harness import bundle, lowered
from infer_bench.harness.context import Context
from infer_bench.harness.planning import Planned
from infer_bench.measure import bench
from infer_bench.measure.bench import Reference
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.models import recipes
from infer_bench.quantize import vendors
from infer_bench.store.cache import ENGINES, Artifact
from infer_bench.workers.worker import LONG_TASK_S, Worker

STEP_S = 300.0  # for each task of a worker that checks or times, unless --timeout is given


def recipe_of(planned: Planned) -> str:
    """Raises Unsupported if the cell's quantiser makes no graph for its engine."""
    rival = planned.engine_target
    wanted = engines.named(rival.engine.name).recipe(rival.target)
    return vendors.recipe_by(rival.quantizer, planned.artifacts.recipe_for(wanted))


def needs_calibration(planned: Planned) -> bool:
    return (
        planned.cell.precision == Precision.INT8
        and not planned.cell.model_variant
        and planned.artifacts.manifest.stored_precision == Precision.FP32
    )


def check_runnable(planned: Planned) -> None:
    cell, probe = planned.cell, planned.engine_target.probe
    if not probe.runtime:
        raise Unsupported(probe.reason)
    manifest = planned.artifacts.manifest
    if cell.quantizer and manifest.stored_precision != Precision.FP32:
        raise Unsupported(
            f"the file is already {manifest.stored_as}, and is never quantised "
            "again. Give the FP32 original, or drop --quantizer"
        )
    if manifest.fixed_batch not in (None, cell.batch):
        why = f" ({manifest.why_fixed})" if manifest.why_fixed else ""
        whose = f"variant {cell.model_variant}" if cell.model_variant else "the model"
        raise Unsupported(
            f"{whose}'s batch size is fixed at {manifest.fixed_batch}, and cannot be opened up"
            f"{why}. Ask for --batch {manifest.fixed_batch}, or export it with an open batch size"
        )
    if manifest.batches and not manifest.batches[0] <= cell.batch <= manifest.batches[1]:
        least, most = manifest.batches
        raise Unsupported(f"it was built for batches of {least} to {most}. Ask for one of those")
    check_size(manifest.inputs, cell.batch, cell.model)


def build_cell(context: Context, planned: Planned) -> BuiltCell:
    """Its artifact, with the inputs and the reference outputs that it is checked on."""
    cell, model, recipe = planned.cell, planned.artifacts, recipe_of(planned)
    batch = model.reference_batch(cell.batch)
    recorded = model.reference(batch)
    reference = Reference(
        recorded.folder / OUTPUTS_FILE, batch, model.scored(batch), recorded.details
    )
    artifact, origin = build(context, planned), model.source(recipe)[0]
    converted = origin is not model.exported
    return BuiltCell(
        cell=cell,
        engine=planned.engine_target.engine,
        job=_job(context, planned),
        artifact=artifact,
        recipe=recipe if converted else cell.precision,
        build_s=artifact.build_s + (origin.build_s if converted else 0),
        inputs=model.inputs(EVALUATION).folder,
        reference=reference,
        timeout_s=context.request.timeout_s or STEP_S,
        quantizer_version=origin.made_from.get(vendors.VERSION_KEY),
    )


def build(context: Context, planned: Planned) -> Artifact:
    """From the first of the runtime's opsets that serves."""
    check_runnable(planned)
    failures: list[InferBenchError] = []
    opsets = _opsets(planned)
    if len(opsets) > 1 and (earlier := _built_at_second_try(context, planned, opsets[1])):
        return earlier
    for opset in opsets:
        try:
            return _build_at(context, planned, opset, failures)
        except (UsageError, StorageError):
            raise
        except InferBenchError as error:
            failures.append(error)
    raise _first_real(failures) or failures[0]


def notes_on(cell: Cell, artifact: Artifact) -> list[str]:
    """What its builder said, however long ago."""
    notes = artifact.details.get("notes", []) if isinstance(artifact.details, dict) else []
    return [f"{cell.model} {cell.engine} {cell.precision_name}: {note}" for note in notes]


def _first_real(failures: Sequence[InferBenchError]) -> InferBenchError | None:
    """A build that failed, as against one that had no graph to start from."""
    return next((each for each in failures if not isinstance(each, Unsupported)), None)


def _opsets(planned: Planned) -> tuple[int, ...]:
    runtime, variant = planned.engine_target.probe.runtime, planned.engine_target.variant
    assert runtime
    return (0,) if variant and variant.format != FileFormat.ONNX else runtime.opsets


def _built_at_second_try(context: Context, planned: Planned, opset: int) -> Artifact | None:
    """So that a build which failed after minutes is not tried in every sweep."""
    made_from = _made_from(planned, opset)
    return context.cache.find(ENGINES, _name(planned), made_from, opaque=_by_a_plug_in(planned))


def _by_a_plug_in(planned: Planned) -> bool:
    return not engines.is_built_in(planned.engine_target.engine.name)


def _build_at(
    context: Context, planned: Planned, opset: int, failures: Sequence[InferBenchError]
) -> Artifact:
    cell, spec = planned.cell, planned.engine_target.engine

    def make(folder: Path) -> dict[str, list[str]] | None:
        job = _job(context, planned)
        if opset:
            job = replace(job, source=_lowered(context, planned, opset).folder / GRAPH_FILE)
        context.progress.step(f"building {cell.model} for {cell.engine} at {cell.precision_name}")
        notes = build_into(folder, context, spec, job)
        context.cache.record_keepsakes()  # or a kill would cost what took minutes to compile
        if failure := _first_real(failures):
            scales = " with FP32 scales" if cell.precision == Precision.INT8 else ""
            first = one_line(failure, 300)
            notes.insert(0, f"built at the second try, from opset {opset}{scales}, after: {first}")
        return {"notes": notes} if notes else None

    name, made_from = _name(planned), _made_from(planned, opset)
    return context.cache.get(ENGINES, name, made_from, make, opaque=_by_a_plug_in(planned))


def _lowered(context: Context, planned: Planned, opset: int) -> Artifact:
    model = planned.artifacts
    source = lowered.source_of(model, recipe_of(planned))
    try:
        bundled = bundle.lowered_graph(model, lowered.role(source, opset))
        return bundled or lowered.make(context, source, opset)
    except Unsupported as error:
        engine = planned.engine_target.engine.name
        raise Unsupported(f"this version of {engine} needs opset {opset}, but {error}") from error


def _name(planned: Planned) -> str:
    engine = planned.engine_target.engine.name
    return f"{planned.artifacts.short_name}-{engine}-{planned.cell.precision}"


def build_into(
    folder: Path, context: Context, spec: EngineSpec, job: Job, in_helper: bool = False
) -> list[str]:
    """Gives the builder's notes."""
    engine, timeout_s = engines.registry()[spec.name], context.request.timeout_s or LONG_TASK_S
    if in_helper:
        return context.helper.call_within(timeout_s, bench.build, engine, job, folder)
    with Worker.spawn(spec.python, job.threads, timeout_s) as worker:
        return worker.call(bench.build, engine, job, folder)


def _job(context: Context, planned: Planned) -> Job:
    cell, model = planned.cell, planned.artifacts
    source, calibration = model.source(recipe_of(planned))[1], _own_calibration(planned)
    return Job(
        target=planned.engine_target.target,
        model=model.manifest,
        source=source,
        batch=cell.batch,
        threads=cell.threads,
        keepsakes=context.cache.keepsakes(planned.engine_target.engine.name),
        calibration=calibration.folder if calibration else None,
        lanes=lanes(cell.device, cell.threads, cell.concurrency),
    )


def _own_calibration(planned: Planned) -> Artifact | None:
    """For an engine that quantises by itself."""
    if recipe_of(planned) == recipes.TORCH and needs_calibration(planned):
        return planned.artifacts.inputs(CALIBRATION)
    return None


def _made_from(planned: Planned, opset: int) -> dict[str, Any]:
    rival, calibration = planned.engine_target, _own_calibration(planned)
    runtime, engine = rival.probe.runtime, engines.named(rival.engine.name)
    assert runtime
    key: dict[str, Any] = {
        "source": planned.artifacts.source(recipe_of(planned))[0].hash,
        "engine": rival.engine.name,
        "version": runtime.version,
        "hardware": runtime.hardware,
        "device": rival.target.device,
        "precision": rival.target.precision,
        "options": rival.target.options,
        "batch": planned.cell.batch if engine.builds_per_batch else None,
        "calibration": calibration.hash if calibration else None,
        "cpu": recipes.cpu_int8(rival.target.cpu_features) if calibration else None,
    }
    if runtime.int8_recipe:
        key["int8_recipe"] = runtime.int8_recipe
    if runtime.tuned_for:
        key["tuned_for"] = runtime.tuned_for
    if opset:
        key["lowered"] = [opset, recipes.LOWERING_REVISION]
    manifest = planned.artifacts.manifest
    if manifest.file_ports:  # the engine gives the file the original's names and types
        key["ports"] = digest([manifest.inputs, manifest.outputs, manifest.file_ports])
    return key
