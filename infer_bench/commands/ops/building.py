"""From a planned case to a built one. Its files are seeded and quick to make, so none is cached."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from infer_bench import engines
from infer_bench.commands.ops.bench import OperatorBench
from infer_bench.commands.ops.cases import making
from infer_bench.commands.ops.cases.case import ON_THE_HOST, Case
from infer_bench.commands.ops.cases.host_engine import Host
from infer_bench.commands.ops.cases.shapes import Gemm
from infer_bench.commands.ops.planning import PlannedCase, has_integer_product
from infer_bench.core.cell import Cell
from infer_bench.core.errors import Unsupported
from infer_bench.core.precision import Precision
from infer_bench.core.records import ModelRecord, Prepared
from infer_bench.core.serialization import digest
from infer_bench.engines.base import Job
from infer_bench.harness.building import STEP_S, build_into
from infer_bench.harness.context import Context
from infer_bench.measure.bench import Reference
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.models import recipes
from infer_bench.store.cache import Artifact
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
        self._sources: dict[tuple[Case, str], Path] = {}

    def build(self, planned: PlannedCase) -> BuiltCase:
        context, case, cell = self._context, planned.case, planned.cell
        spec, on_host = planned.engine_target.engine, case.kind in ON_THE_HOST
        recipe = "" if on_host else _recipe(planned)
        model, inputs = case.manifest, self._data(case)
        if recipe == making.TORCH_INTEGER:
            given = replace(model.inputs[0], dtype="int8")
            model = replace(model, inputs=(given,), stored_precision=Precision.INT8)
        job = Job(
            target=planned.engine_target.target,
            model=model,
            source=inputs if on_host else self._source(case, recipe),
            batch=cell.batch,
            threads=cell.threads,
            keepsakes=inputs if on_host else context.cache.keepsakes(spec.name),
            calibration=inputs if cell.precision == Precision.INT8 else None,
        )
        folder, start = self._folder(), time.perf_counter()
        if not on_host:
            # In the helper where that is safe: starting a process takes longer than most builds.
            safe = not spec.python and not engines.named(spec.name).builds_per_batch
            build_into(folder, context, spec, job, in_helper=safe)
        build_s = time.perf_counter() - start
        files = {f.name: digest([case, recipe]) for f in folder.iterdir() if f.is_file()}
        return BuiltCase(
            cell=cell,
            engine=spec,
            job=job,
            artifact=Artifact(folder, {}, files, build_s),
            recipe=recipe if recipe in recipes.INT8 else cell.precision,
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

    def _source(self, case: Case, recipe: str) -> Path:
        if (case, recipe) not in self._sources:
            converted = recipe not in (recipes.FP32, *making.TORCH_RECIPES)
            self._sources[case, recipe] = self._context.helper.call(
                making.model,
                case=case,
                recipe=recipe,
                inputs=self._data(case),
                graph=self._source(case, recipes.FP32) if converted else None,
                folder=self._folder(),
            )
        return self._sources[case, recipe]

    def _folder(self) -> Path:
        with writing(self.scratch):
            return Path(tempfile.mkdtemp(dir=self.scratch))


def _recipe(planned: PlannedCase) -> str:
    rival, shape = planned.engine_target, planned.case.shape
    recipe = engines.named(rival.engine.name).recipe(rival.target)
    runtime = rival.probe.runtime
    if runtime and runtime.opsets[0] and recipe in recipes.INT8:
        raise Unsupported(f"version {runtime.version} cannot read these INT8 graphs. Use --fp16")
    if has_integer_product(rival):
        if not isinstance(shape, Gemm) or shape.batch <= 16 or shape.m % 8 or shape.k % 8:
            raise Unsupported(
                "on CUDA, PyTorch has INT8 only for a GEMM with N above 16, and M and K in "
                "multiples of 8. Pad the sizes, or use --engine trt"
            )
        return making.TORCH_INTEGER
    packs = recipe == recipes.TORCH and rival.target.precision == Precision.INT8
    return making.TORCH_LINEAR if packs and isinstance(shape, Gemm) else recipe
