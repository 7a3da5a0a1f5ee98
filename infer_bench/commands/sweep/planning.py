"""From a request to its cells, and to which of them can run here."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infer_bench import engines
from infer_bench.commands.sweep import bundle
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.model_artifacts import LocalArtifacts, ModelArtifacts
from infer_bench.config.source import Survey
from infer_bench.config.traffic import SERVER
from infer_bench.core.cell import Cell, EngineSpec, device_kind
from infer_bench.core.errors import InferBenchError, Unsupported, UsageError
from infer_bench.core.machine import Machine
from infer_bench.data.folders import kind_of
from infer_bench.engines.base import Target
from infer_bench.measure.bench import Probe
from infer_bench.workers.worker import Worker, WorkerFailure

USUAL_PRECISIONS = ("fp32", "int8")
_PROBE_S = 300.0


@dataclass(frozen=True)
class EngineTarget:
    """An engine on a device at a precision."""

    engine: EngineSpec
    target: Target
    probe: Probe


@dataclass(frozen=True)
class Planned:
    cell: Cell
    artifacts: ModelArtifacts
    engine_target: EngineTarget


def plan(context: Context, usual_precisions: Sequence[str]) -> tuple[list[Planned], list[str]]:
    """The cells in the order asked for, and notes on what was changed in the asking."""
    request, cores = context.request, context.machine.usable_cores
    models = models_of(context)
    threads = request.threads or (context.machine.default_threads,)
    notes = [
        f"--threads {count} was cut to {cores}, which is all that the affinity mask and the "
        "container's quota allow. For more, raise those"
        for count in threads
        if count > cores
    ]
    rivals = engine_targets(context, request.precisions or usual_precisions)
    axes = (
        models,
        request.batches,
        dict.fromkeys(min(count, cores) for count in threads),
        [count if count > 1 else None for count in request.concurrencies or (1,)],
        request.traffic.rates or (None,),
        rivals,
    )
    scenario = SERVER if request.traffic.server else None
    planned = [
        planned_cell(
            subject, rival, batch, count, concurrency=at_once, scenario=scenario, rate=rate
        )
        for subject, batch, count, at_once, rate, rival in itertools.product(*axes)
    ]
    return planned, notes


def planned_cell(
    subject: ModelArtifacts, rival: EngineTarget, batch: int, threads: int, **traffic: Any
) -> Planned:
    where = (str(rival.engine), rival.target.device, rival.target.precision)
    cell = Cell(subject.name, *where, batch, threads, subject.weights, subject.shape, **traffic)
    return Planned(cell, subject, rival)


def models_of(context: Context) -> list[ModelArtifacts]:
    request = context.request
    found = bundle.read(request) if request.bundle else local_models(context)
    return _shard(found, *request.shard) if request.shard else found


def local_models(context: Context) -> list[ModelArtifacts]:
    request = context.request
    data = request.data.data
    arrays = data if data and kind_of(data) == "arrays" else None
    surveys: dict[str, Survey] = {
        s.name: context.task("models.onnx_file:survey", Survey, file=Path(s.target), arrays=arrays)
        for s in request.models
        if s.kind == "onnx"
    }
    in_graphs = {name for survey in surveys.values() for name in survey.input_names}
    others = set(request.shapes) - in_graphs - {""}
    if others and len(surveys) == len(request.models):
        raise UsageError(
            f"--shape {others.pop()}=…: there is no such input. "
            f"The inputs are: {', '.join(sorted(in_graphs))}"
        )
    subjects: list[ModelArtifacts] = []
    for source in request.models:
        survey = surveys.get(source.name)
        names = {"", *(survey.input_names if survey else others)}
        own = {name: shapes for name, shapes in request.shapes.items() if name in names}
        sizes = range(max(map(len, own.values()), default=1))
        variants = [{name: each[n % len(each)] for name, each in own.items()} for n in sizes]
        by_shape = {(s := LocalArtifacts(context, source, v, survey)).shape: s for v in variants}
        subjects += by_shape.values()
    return subjects


def engine_targets(context: Context, precisions: Sequence[str]) -> list[EngineTarget]:
    request = context.request
    specs = request.engines or [EngineSpec(name) for name in engines.DEFAULTS]
    context.progress.step("looking for the engines")
    asked = [(spec, targets(spec, request.devices, precisions, context.machine)) for spec in specs]
    found = probe(asked, context.machine.usable_cores)
    if request.engines:
        return found
    present = {(c.engine.name, c.target.device) for c in found if c.probe.runtime}
    if not present:
        raise InferBenchError(f"no engine can run that here: {found[0].probe.reason}")
    return [each for each in found if (each.engine.name, each.target.device) in present]


def targets(
    spec: EngineSpec, devices: Sequence[str], precisions: Sequence[str], machine: Machine
) -> list[Target]:
    """With `--device cpu,cuda`, each engine gets those of the two that it has."""
    engine = engines.named(spec.name)
    own = [device for device in devices if device_kind(device) in engine.devices]
    options = {key: option.default for key, option in engine.options.items()} | spec.options
    return [
        Target(device, precision, options, machine.cpu_features)
        for device in own or devices or engine.devices[:1]
        for precision in precisions
    ]


def probe(asked: Sequence[tuple[EngineSpec, Sequence[Target]]], cores: int) -> list[EngineTarget]:
    """A worker for each engine, several at a time."""
    found = []
    for first in range(0, len(asked), 2 * cores):
        wave = asked[first : first + 2 * cores]
        workers = [Worker.spawn(spec.python) for spec, _ in wave]
        try:
            for worker, (spec, wanted) in zip(workers, wave, strict=True):
                for target in wanted:
                    path = engines.registry()[spec.name]
                    worker.send("measure.bench:probe", engine=path, target=target)
            for worker, (spec, wanted) in zip(workers, wave, strict=True):
                found += [EngineTarget(spec, target, _answer(worker, spec)) for target in wanted]
        finally:
            for worker in workers:
                worker.close()
    return found


def _answer(worker: Worker, spec: EngineSpec) -> Probe:
    try:
        return worker.receive(Probe, _PROBE_S)
    except (WorkerFailure, Unsupported) as error:
        where = spec.python or "this Python"
        return Probe(None, f"{error}. Check that {where} is 3.10 or later, and has a fitting NumPy")


def _shard(subjects: list[ModelArtifacts], part: int, parts: int) -> list[ModelArtifacts]:
    names = list(dict.fromkeys(subject.name for subject in subjects))
    if part > len(names):
        raise UsageError(f"--shard {part}/{parts} is empty: there are {len(names)} models to share")
    return [subject for subject in subjects if subject.name in names[part - 1 :: parts]]
