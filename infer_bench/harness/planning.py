"""A request's cells, and which of them can run here."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from infer_bench import engines
from infer_bench.config.readers import unique
from infer_bench.config.request import SERVER
from infer_bench.core.artifact import MODULE, ONNX, Format
from infer_bench.core.cell import Cell, EngineSpec, device_kind
from infer_bench.core.errors import InferBenchError, Unsupported, UsageError
from infer_bench.core.machine import Machine
from infer_bench.core.precision import Precision, Quantizer
from infer_bench.core.records import Plan
from infer_bench.data.arrays import array_shapes
from infer_bench.data.folders import kind_of
from infer_bench.engines.base import Target
from infer_bench.engines.targets import targets
from infer_bench.harness import bundle, reuse
from infer_bench.harness.context import Context
from infer_bench.harness.model import LocalModel, Model
from infer_bench.harness.variants import VariantModel, local_variant, usual_reader
from infer_bench.measure import bench
from infer_bench.measure.bench import Probe
from infer_bench.models import worker_calls
from infer_bench.pipeline.recipe import Recipe, recipe_for
from infer_bench.quantize import vendors
from infer_bench.workers.worker import Pending, Worker, WorkerFailure

USUAL_PRECISIONS = (Precision.FP32, Precision.INT8)
_PROBE_S = 300.0


@dataclass(frozen=True)
class EngineTarget:
    engine: EngineSpec
    target: Target
    probe: Probe
    quantizer: Quantizer | None = None  # set only for a vendor's quantiser
    variant: VariantModel | None = None  # the file that it runs in place of the model

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.engine, self.target, self.quantizer)

    @property
    def runs_the_module(self) -> bool:
        """Whether it starts from the PyTorch module, and so has no use for an ONNX file."""
        with contextlib.suppress(Unsupported):
            return recipe_for(self.engine, self.target).start == MODULE
        return False

    def reads(self, kind: Format) -> bool:
        if kind == ONNX:
            return not self.runs_the_module
        return engines.named(self.engine.name).own_format == kind


@dataclass(frozen=True)
class PlannedCell:
    cell: Cell
    engine_target: EngineTarget


@dataclass(frozen=True)
class Planned(PlannedCell):
    model: Model


def as_record(planned: Sequence[PlannedCell]) -> Plan:
    runtimes = {p.cell.runtime: found for p in planned if (found := p.engine_target.probe.runtime)}
    return Plan(tuple(each.cell for each in planned), runtimes)


def plan(
    context: Context,
    usual_precisions: Sequence[Precision],
    with_variants: bool = True,
    usual_engines: Sequence[str] = engines.DEFAULTS,
) -> tuple[list[Planned], list[str]]:
    """The cells in the order asked for, and notes on what was changed in the asking."""
    request, models = context.request, models_of(context)
    threads, notes = thread_counts(context)
    precisions = request.precisions or usual_precisions
    if request.quantizers and Precision.INT8 not in precisions:
        notes.append("--quantizer changes nothing here, since no cell is INT8. Add --int8")
    variants = {model: variants_of(context, model) if with_variants else [] for model in models}
    held = [each.precision for own in variants.values() for each in own]
    found = engine_targets(context, unique([*precisions, *held]), usual_engines)
    asked = [each for each in found if each.target.precision in precisions]
    rivals = by_quantizer(context, asked, request.quantizers)
    axes = request.batches, threads, request.concurrencies or (1,), request.traffic.rates or (None,)
    planned, scenario = [], SERVER if request.traffic.server else None
    for model in models:
        readers = [rival for own in variants[model] for rival in readers_of(own, found)]
        for batch, count, concurrency, rate, rival in itertools.product(*axes, rivals + readers):
            each = planned_cell(model, rival, batch, count, concurrency)
            planned.append(replace(each, cell=replace(each.cell, scenario=scenario, rate=rate)))
    return planned, notes


def thread_counts(context: Context) -> tuple[list[int], list[str]]:
    """The thread counts to run at, and a note for each that was cut to the usable cores."""
    cores = context.machine.usable_cores
    asked = context.request.threads or (context.machine.default_threads,)
    notes = [
        f"--threads {count} was cut to {cores}, which is all that the affinity mask and the "
        "container's quota allow. For more, raise those"
        for count in asked
        if count > cores
    ]
    return list(dict.fromkeys(min(count, cores) for count in asked)), notes


def planned_cell(
    model: Model, rival: EngineTarget, batch: int, threads: int, concurrency: int = 1
) -> Planned:
    cell = Cell(
        model=model.name,
        engine=str(rival.engine),
        device=rival.target.device,
        precision=Precision(rival.target.precision),
        batch=batch,
        threads=threads,
        weights=model.weights,
        shape=model.shape,
        concurrency=concurrency if concurrency > 1 else None,
        quantizer=rival.quantizer,
        model_variant=rival.variant.label if rival.variant else None,
    )
    return Planned(cell, rival, rival.variant or model)


def models_of(context: Context) -> list[Model]:
    request = context.request
    found = bundle.read(context) if request.bundle else local_models(context)
    if request.variants and len({model.name for model in found}) > 1:
        raise UsageError("--variant is another file of one model. Pick the original with --model")
    return _shard(found, *request.shard) if request.shard else found


def variants_of(context: Context, model: Model) -> list[VariantModel]:
    given = [local_variant(context, model, variant) for variant in context.request.variants]
    return [*bundle.variants_of(context, model), *given]


def readers_of(variant: VariantModel, found: Sequence[EngineTarget]) -> list[EngineTarget]:
    """The engines that read it, at its own precision. If none does, one cell is left to say so."""
    at_precision = (each for each in found if each.target.precision == variant.precision)
    fitting = [replace(each, variant=variant) for each in at_precision]
    readers = [each for each in fitting if each.reads(variant.format)]
    if readers:
        return readers
    name = usual_reader(variant.format)
    target = Target(engines.named(name).devices[0], variant.precision, {})
    return [EngineTarget(EngineSpec(name), target, Probe(None, variant.why_unread), None, variant)]


def local_models(context: Context) -> list[Model]:
    request = context.request
    data = request.data.data
    arrays = data if data and kind_of(data) == "arrays" else None
    surveys = {
        s.name: context.helper.call(worker_calls.survey, Path(s.target), arrays)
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
    models: list[Model] = []
    for source in request.models:
        survey = surveys.get(source.name)
        names = {"", *(survey.input_names if survey else others)}
        own = {name: each for name, each in request.shapes.items() if name in names}
        sizes = range(max(map(len, own.values()), default=1))
        shapes = [{name: each[n % len(each)] for name, each in own.items()} for n in sizes]
        hints = survey.hints if survey else array_shapes(arrays) if arrays else []
        found = (LocalModel(context, source, asked, survey, hints) for asked in shapes)
        models += {model.shape: model for model in found}.values()
    return models


def engine_targets(
    context: Context, precisions: Sequence[Precision], usual: Sequence[str] = engines.DEFAULTS
) -> list[EngineTarget]:
    request = context.request
    specs = request.engines or [EngineSpec(name) for name in usual]
    context.progress.step("looking for the engines")
    asked = [(spec, targets(spec, request.devices, precisions, context.machine)) for spec in specs]
    found = _probe_once(context, asked)
    if request.engines:
        return found
    present = {(c.engine.name, c.target.device) for c in found if c.probe.runtime}
    missed = [each for each in found if _is_missed(each, context.machine, present)]
    if not present:
        raise InferBenchError(f"no engine can run that here: {(missed or found)[0].probe.reason}")
    for each in missed:
        context.left_out.setdefault(
            f"{each.engine} on {each.target.device}", each.probe.reason or ""
        )
    return [each for each in found if (each.engine.name, each.target.device) in present]


def _is_missed(rival: EngineTarget, machine: Machine, present: set[tuple[str, str]]) -> bool:
    """Whether a user would expect this usual engine, which cannot run: it or its GPU is here."""
    name, kind = rival.engine.name, device_kind(rival.target.device)
    if (name, rival.target.device) in present or kind not in engines.named(name).devices:
        return False
    return rival.probe.installed or (kind == "cuda" and machine.has_nvidia_gpu)


def by_quantizer(
    context: Context, rivals: Sequence[EngineTarget], quantizers: Sequence[Quantizer]
) -> list[EngineTarget]:
    found = []
    for rival in rivals:
        if rival.target.precision == Precision.INT8 and quantizers:
            found += [_with_quantizer(context, rival, each) for each in quantizers]
        else:
            found.append(rival)
    return found


def _with_quantizer(context: Context, rival: EngineTarget, quantizer: Quantizer) -> EngineTarget:
    if quantizer == Quantizer.BUILTIN:
        return rival
    rival = replace(rival, quantizer=quantizer)
    try:
        recipe_for(rival.engine, rival.target, quantizer)
        if not context.request.bundle and quantizer in vendors.VENDORS:  # a bundle has the graphs
            vendors.version(quantizer)
    except Unsupported as error:
        return replace(rival, probe=Probe(None, str(error)))
    return rival


def probe(asked: Sequence[tuple[EngineSpec, Sequence[Target]]], cores: int) -> list[EngineTarget]:
    """Probe each engine in a worker of its own, several at a time."""
    found = []
    for first in range(0, len(asked), 2 * cores):
        with contextlib.ExitStack() as stack:
            sent = []
            for spec, wanted in asked[first : first + 2 * cores]:
                worker = stack.enter_context(Worker.spawn(spec.python, timeout_s=_PROBE_S))
                path = engines.registry()[spec.name]
                sent += [(spec, each, worker.send(bench.probe, path, each)) for each in wanted]
            found += [
                EngineTarget(spec, each, _answer(probe, spec, each)) for spec, each, probe in sent
            ]
    return found


def _probe_once(
    context: Context, asked: Sequence[tuple[EngineSpec, Sequence[Target]]]
) -> list[EngineTarget]:
    """Importing PyTorch takes seconds, so what an engine has answered before is not asked again."""
    found, unknown = {}, []
    for spec, wanted in asked:
        probes = [reuse.probe_entry(context, spec, target).find() for target in wanted]
        if all(probes):
            pairs = zip(wanted, filter(None, probes), strict=True)
            found[str(spec)] = [EngineTarget(spec, *pair) for pair in pairs]
        else:
            unknown.append((spec, wanted))
    for each in probe(unknown, context.machine.usable_cores):
        found.setdefault(str(each.engine), []).append(each)
        if each.probe.runtime:  # what was missing may be installed anywhere
            reuse.probe_entry(context, each.engine, each.target).keep(each.probe)
    return [each for spec, _ in asked for each in found[str(spec)]]


def _answer(probe: Pending[Probe], spec: EngineSpec, target: Target) -> Probe:
    try:
        if (found := probe.result()).runtime:
            recipe_for(spec, target)  # an engine whose steps do not fit cannot run
        return found
    except Unsupported as error:
        return Probe(None, str(error))
    except WorkerFailure as error:
        return Probe(None, f"{error}. {_advice(error.log, spec.python or 'this Python')}")


def _advice(log: str, python: str) -> str:
    if "numpy" in log.lower():
        return f"Check that {python} has a NumPy that fits the runtime"
    if "Traceback" in log or "SyntaxError" in log:
        return f"Check that {python} is 3.10 or later"
    return f"Check that {python} can import the runtime by itself"


def _shard(models: list[Model], part: int, parts: int) -> list[Model]:
    names = list(dict.fromkeys(model.name for model in models))
    if part > len(names):
        raise UsageError(f"--shard {part}/{parts} is empty: there are {len(names)} models to share")
    return [model for model in models if model.name in names[part - 1 :: parts]]
