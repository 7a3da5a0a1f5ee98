"""From a planned cell to its engine's artifact in the cache."""

from pathlib import Path
from typing import Any

from infer_bench import engines
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.planning import Planned
from infer_bench.core.cell import lanes
from infer_bench.core.errors import Unsupported
from infer_bench.core.precision import Precision
from infer_bench.data.inputs import check_size
from infer_bench.data.spec import CALIBRATION
from infer_bench.engines.base import Job
from infer_bench.measure.built_cell import Built
from infer_bench.models import recipes
from infer_bench.store.cache import ENGINES, Artifact
from infer_bench.workers.worker import LONG_TASK_S, Worker


def recipe_of(planned: Planned) -> str:
    return engines.named(planned.engine_target.engine.name).recipe(planned.engine_target.target)


def needs_calibration(planned: Planned) -> bool:
    return (
        planned.cell.precision == Precision.INT8
        and planned.artifacts.manifest.stored_precision == Precision.FP32
    )


def check_runnable(planned: Planned) -> None:
    cell, probe = planned.cell, planned.engine_target.probe
    if not probe.runtime:
        raise Unsupported(probe.reason)
    manifest = planned.artifacts.manifest
    if manifest.fixed_batch not in (None, cell.batch):
        why = f" ({manifest.why_fixed})" if manifest.why_fixed else ""
        raise Unsupported(
            f"the model's batch size is fixed at {manifest.fixed_batch}, and cannot be opened up"
            f"{why}. Ask for --batch {manifest.fixed_batch}, or export it with an open batch size"
        )
    check_size(manifest.inputs, cell.batch, cell.model)


def build(context: Context, planned: Planned) -> Built:
    check_runnable(planned)
    cell, subject, spec = planned.cell, planned.artifacts, planned.engine_target.engine
    recipe = recipe_of(planned)
    origin, file = subject.source(recipe)
    quantises_itself = recipe == recipes.TORCH and needs_calibration(planned)
    calibration = subject.inputs(CALIBRATION) if quantises_itself else None
    job = Job(
        target=planned.engine_target.target,
        model=subject.manifest,
        source=file,
        batch=cell.batch,
        threads=cell.threads,
        keepsakes=context.cache.keepsakes(spec.name),
        calibration=calibration.folder if calibration else None,
        lanes=lanes(cell.device, cell.threads, cell.concurrency),
    )

    def make(folder: Path) -> None:
        context.progress.step(f"building {cell.model} for {cell.engine} at {cell.precision}")
        with Worker.spawn(spec.python, cell.threads) as worker:
            limit_s, engine = (
                context.request.timeout_s or LONG_TASK_S,
                engines.registry()[spec.name],
            )
            worker.call("measure.bench:build", None, limit_s, engine=engine, job=job, folder=folder)

    name = f"{subject.short_name}-{spec.name}-{cell.precision}"
    artifact = context.cache.get(ENGINES, name, _made_from(planned, origin, calibration), make)
    converted = origin is not subject.exported
    graph_s = origin.build_s if converted else 0
    return Built(job, artifact, recipe if converted else cell.precision, artifact.build_s + graph_s)


def _made_from(planned: Planned, origin: Artifact, calibration: Artifact | None) -> dict[str, Any]:
    rival = planned.engine_target
    runtime, engine = rival.probe.runtime, engines.named(rival.engine.name)
    assert runtime
    return {
        "source": origin.hash,
        "engine": rival.engine.name,
        "version": runtime.version,
        "hardware": runtime.hardware,
        "device": rival.target.device,
        "precision": rival.target.precision,
        "options": rival.target.options,
        "batch": planned.cell.batch if engine.builds_per_batch else None,
        "calibration": calibration and calibration.hash,
        "cpu": recipes.cpu_int8(rival.target.cpu_features) if calibration else None,
    }
