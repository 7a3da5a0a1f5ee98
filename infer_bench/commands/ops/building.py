"""The build of a planned case. Its files are seeded and quick to make, so none is cached."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from infer_bench.commands.ops.bench import OperatorBench
from infer_bench.commands.ops.cases import making
from infer_bench.commands.ops.cases.case import ON_THE_HOST, Case
from infer_bench.commands.ops.cases.host_engine import Host
from infer_bench.commands.ops.cases.shapes import Gemm
from infer_bench.commands.ops.planning import PlannedCase, has_integer_product
from infer_bench.core.artifact import Artifact
from infer_bench.core.cell import Cell
from infer_bench.core.errors import Unsupported
from infer_bench.core.precision import Precision
from infer_bench.core.records import ModelRecord, Prepared
from infer_bench.core.row import known
from infer_bench.core.serialization import digest
from infer_bench.engines.base import Job
from infer_bench.harness.building import STEP_S
from infer_bench.harness.context import Context
from infer_bench.measure.bench import Reference
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.pipeline.build import Build
from infer_bench.pipeline.recipe import Recipe
from infer_bench.pipeline.runner import Link
from infer_bench.store.files import writing
from infer_bench.workers.worker import Remote, Worker, path_of


@dataclass(frozen=True, eq=False)
class BuiltCase(BuiltCell):
    case: Case

    shares_import = True  # cases are many, and their imports would take most of the budget

    @property
    def engine_path(self) -> str:
        return path_of(Host) if self.case.kind in ON_THE_HOST else super().engine_path

    def attach(self, worker: Worker) -> Remote[OperatorBench]:
        return worker.create(OperatorBench, self.loadable, self.case)


def model_record(cell: Cell, case: Case, reference: str = "float64") -> ModelRecord:
    data = Prepared("made-up inputs", 1, 0)
    return ModelRecord(cell.model_key, digest(case), case.manifest, reference, data, digest(case))


class CaseBuilder:
    def __init__(self, context: Context, scratch: Path) -> None:
        self._context, self.scratch = context, scratch
        self._inputs: dict[Case, Path] = {}
        self._sources: dict[tuple[object, ...], Artifact] = {}

    def build(self, planned: PlannedCase) -> BuiltCase:
        context, case, cell = self._context, planned.case, planned.cell
        rival, on_host = planned.engine_target, case.kind in ON_THE_HOST
        spec, model, inputs = rival.engine, case.manifest, self._data(case)
        form, recipe = ("", Recipe()) if on_host else (_form(planned), rival.recipe)
        if form == making.TORCH_INTEGER:
            given = replace(model.inputs[0], dtype="int8")
            model = replace(model, inputs=(given,), stored_precision=Precision.INT8)
        source = None if on_host else self._source(case, form, recipe)
        job = Job(
            target=rival.target,
            model=model,
            source=source.file if source else inputs,
            batch=cell.batch,
            threads=cell.threads,
            keepsakes=inputs if on_host else context.cache.keepsakes(spec.name),
            calibration=inputs if cell.precision == Precision.INT8 else None,
        )
        folder, start = self._folder(), time.perf_counter()
        if source:
            step = Build.by(spec.name, job, known(rival.probe.runtime))
            # Starting a process takes longer than most builds, so the helper builds where safe.
            step.shares_worker = not step.per_batch
            link = Link(step, "", "", source, model, {}, None, spec.python, cell.threads)
            context.pipeline.run(link, folder)
        build_s = time.perf_counter() - start
        made_from = digest([case, form, recipe.labels])
        files = {file.name: made_from for file in folder.iterdir() if file.is_file()}
        return BuiltCase(
            cell=cell,
            engine=spec,
            job=job,
            artifact=Artifact(folder, {}, files, build_s),
            recipe=recipe.name if recipe.steps else cell.precision,
            build_s=build_s,
            inputs=inputs,
            reference=Reference(inputs / making.EXPECTED_FILE, cell.batch),
            timeout_s=context.request.timeout_s or STEP_S,
            case=case,
        )

    def _data(self, case: Case) -> Path:
        if case not in self._inputs:
            folder = self._folder()
            self._context.helper.call(making.data, case, folder)
            self._inputs[case] = folder
        return self._inputs[case]

    def _source(self, case: Case, form: str, recipe: Recipe) -> Artifact:
        key = (case, form, recipe.labels)
        if key not in self._sources:
            folder = self._folder()
            if recipe.steps:
                *earlier, step = recipe.steps
                source = self._source(case, form, replace(recipe, steps=tuple(earlier)))
                items = _uncached(self._data(case)) if step.needs_calibration else None
                options, python = recipe.options_of(step), recipe.engine_python
                link = Link(step, "", "", source, case.manifest, options, items, python)
                self._context.pipeline.run(link, folder)
            else:
                self._context.helper.call(making.model, case, form, folder)
            self._sources[key] = replace(_uncached(folder), holds=recipe.gives)
        return self._sources[key]

    def _folder(self) -> Path:
        with writing(self.scratch):
            return Path(tempfile.mkdtemp(dir=self.scratch))


def _uncached(folder: Path) -> Artifact:
    return Artifact(folder, {}, {}, 0)


def _form(planned: PlannedCase) -> str:
    rival, shape = planned.engine_target, planned.case.shape
    runtime = rival.probe.runtime
    if runtime and runtime.opsets[0] and rival.recipe.own_int8:
        raise Unsupported(f"version {runtime.version} cannot read these INT8 graphs. Use --fp16")
    if has_integer_product(rival):
        if not isinstance(shape, Gemm) or shape.batch <= 16 or shape.m % 8 or shape.k % 8:
            raise Unsupported(
                "on CUDA, PyTorch has INT8 only for a GEMM with N above 16, and M and K in "
                "multiples of 8. Pad the sizes, or use --engine trt"
            )
        return making.TORCH_INTEGER
    if not rival.runs_the_module:
        return making.GRAPH
    packs = rival.target.precision == Precision.INT8 and isinstance(shape, Gemm)
    return making.TORCH_LINEAR if packs else making.TORCH
