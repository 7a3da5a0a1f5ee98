"""From a planned case to an entrant. Its files are seeded and quick to make, so none is cached."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from infer_bench import engines
from infer_bench.commands.ops.cases import making
from infer_bench.commands.ops.cases.case import ON_THE_HOST, Case
from infer_bench.commands.ops.cases.shapes import Gemm
from infer_bench.commands.ops.planning import PlannedCase, has_integer_product
from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.steps import STEP_S
from infer_bench.core.cell import Cell
from infer_bench.core.errors import Unsupported
from infer_bench.core.precision import Precision
from infer_bench.core.records import ModelRecord, Prepared
from infer_bench.core.serialization import digest
from infer_bench.engines.base import Job
from infer_bench.measure.built_cell import Built, BuiltCell
from infer_bench.models import recipes
from infer_bench.store.cache import DRAFT_PREFIX, ENGINES, Artifact
from infer_bench.store.files import writing
from infer_bench.workers.worker import LONG_TASK_S, Worker

_HOST_ENGINE = "infer_bench.commands.ops.cases.host_engine:Host"


@dataclass(frozen=True, kw_only=True)
class BuiltCase(BuiltCell):
    case: Case
    engine_path: str

    def attach(self, worker: Worker) -> None:
        self.attach_as(worker, "commands.ops.bench:OperatorBench", self.engine_path, case=self.case)


def model_record(cell: Cell, case: Case, reference: str = "float64") -> ModelRecord:
    data = Prepared("made-up inputs", 1, 0)
    return ModelRecord(cell.model_key, digest(case), case.manifest, reference, data, digest(case))


@contextlib.contextmanager
def scratch_folder(context: Context) -> Iterator[Path]:
    """On the workdir's disk, since weights are large. `cache` clears one that a kill left."""
    place = context.cache.workdir / ENGINES
    with writing(place):
        place.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=f"{DRAFT_PREFIX}ops-", dir=place)
    with scratch as folder:
        yield Path(folder).resolve()


class CaseBuilder:
    def __init__(self, context: Context, scratch: Path) -> None:
        self._context, self.scratch = context, scratch
        self._inputs: dict[Case, Path] = {}
        self._sources: dict[tuple[Case, str], Path] = {}

    def entrant(self, planned: PlannedCase) -> BuiltCase:
        context, case, cell, rival = (
            self._context,
            planned.case,
            planned.cell,
            planned.engine_target,
        )
        on_host = case.kind in ON_THE_HOST
        path = _HOST_ENGINE if on_host else engines.registry()[rival.engine.name]
        recipe = "" if on_host else _recipe(planned)
        model, inputs = case.manifest, self._data(case)
        if recipe == making.TORCH_INTEGER:
            given = replace(model.inputs[0], dtype="int8")
            model = replace(model, inputs=(given,), stored_precision="int8")
        job = Job(
            target=rival.target,
            model=model,
            source=inputs if on_host else self._source(case, recipe),
            batch=cell.batch,
            threads=cell.threads,
            keepsakes=inputs if on_host else context.cache.keepsakes(rival.engine.name),
            calibration=inputs if cell.precision == Precision.INT8 else None,
        )
        folder, start = self._folder(), time.perf_counter()
        if not on_host:
            self._build(planned, path, job, folder)
        build_s = time.perf_counter() - start
        files = {f.name: digest([case, recipe]) for f in folder.iterdir() if f.is_file()}
        named = recipe if recipe in recipes.INT8 else cell.precision
        built = Built(job, Artifact(folder, {}, files, build_s), named, build_s)
        limit_s = context.request.timeout_s or STEP_S
        return BuiltCase(cell, rival.engine, built, inputs, limit_s, case=case, engine_path=path)

    def _build(self, planned: PlannedCase, path: str, job: Job, folder: Path) -> None:
        """In the helper where that is safe: starting a process takes longer than most builds."""
        spec, limit_s = planned.engine_target.engine, self._context.request.timeout_s or LONG_TASK_S
        task, arguments = "measure.bench:build", {"engine": path, "job": job, "folder": folder}
        if spec.python or engines.named(spec.name).builds_per_batch:
            with Worker.spawn(spec.python, planned.threads) as worker:
                worker.call(task, None, limit_s, **arguments)
        else:
            self._context.task(task, None, limit_s, **arguments)

    def _data(self, case: Case) -> Path:
        if case not in self._inputs:
            folder = self._folder()
            self._context.task("commands.ops.cases.making:data", None, case=case, folder=folder)
            self._inputs[case] = folder
        return self._inputs[case]

    def _source(self, case: Case, recipe: str) -> Path:
        if (case, recipe) not in self._sources:
            converted = recipe not in (recipes.FP32, *making.TORCH_RECIPES)
            self._sources[case, recipe] = self._context.task(
                "commands.ops.cases.making:model",
                Path,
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
    if has_integer_product(rival):
        if not isinstance(shape, Gemm) or shape.batch <= 16 or shape.m % 8 or shape.k % 8:
            raise Unsupported(
                "on CUDA, PyTorch has INT8 only for a GEMM with N above 16, and M and K in "
                "multiples of 8. Pad the sizes, or use --engine trt"
            )
        return making.TORCH_INTEGER
    packs = recipe == recipes.TORCH and rival.target.precision == Precision.INT8
    return making.TORCH_LINEAR if packs and isinstance(shape, Gemm) else recipe
