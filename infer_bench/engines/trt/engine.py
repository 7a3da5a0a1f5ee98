"""Whether TensorRT can run a target, and the way in to its builder and session."""

import contextlib
import shutil
from pathlib import Path

from infer_bench.core.errors import Unsupported, require
from infer_bench.core.evidence import Runtime
from infer_bench.core.file_format import FileFormat
from infer_bench.core.ports import OwnFile
from infer_bench.core.precision import Precision
from infer_bench.engines.base import Engine, Job, Session, Target
from infer_bench.engines.capability import architecture
from infer_bench.engines.trt.session import PLAN_FILE
from infer_bench.engines.trt.session.gpu import Gpu, open_gpu
from infer_bench.engines.trt.settings import (
    OPTIONS,
    PlanSettings,
    dla_core,
    release,
    wants_cuda_graph,
)
from infer_bench.models import recipes

INSTALL = (
    'Run pip install ".[trt]" in the checkout. '
    "On a Jetson, use JetPack's own TensorRT, with pycuda or cuda-python."
)


class TensorRt(Engine):
    devices = ("cuda",)
    options = OPTIONS
    builds_per_batch = True
    profiler = "infer_bench.engines.trt.profiler:profile"
    runner = "infer_bench.engines.trt.session"
    own_format = FileFormat.PLAN
    file_reader = "infer_bench.engines.trt.engine:describe_plan"

    def probe(self, target: Target) -> Runtime:
        version, gpu = _open(target)
        from infer_bench.engines.trt.builder import create_builder

        cores, core = create_builder().num_DLA_cores, dla_core(target)
        if core is not None and core >= cores:
            raise Unsupported(
                f"there is no DLA core {core}: TensorRT {version} finds {cores} on {gpu.name}. "
                "The DLA needs a Jetson Orin with TensorRT 10.3 to 10.7, or 11.4.1"
            )
        return Runtime(version, gpu.hardware, {"cuda_binding": gpu.binding, "dla_cores": cores})

    def recipe(self, target: Target) -> str:
        return recipes.for_precision(target.precision, recipes.INT8_SYMMETRIC)

    def build(self, job: Job, folder: Path) -> None:
        version, gpu = _open(job.target)
        from infer_bench.engines.trt.builder import build_plan

        settings = PlanSettings.choose(job.target, job.batch, version, gpu.hardware)
        if job.model.file_ports:  # the user's own plan
            shutil.copyfile(job.source, folder / PLAN_FILE)
        else:
            build_plan(job, settings, folder)
        settings.record(folder)

    def load(self, job: Job, folder: Path) -> Session:
        version, gpu = _open(job.target)
        from infer_bench.engines.trt.inspected import InspectedSession

        settings = PlanSettings.choose(job.target, job.batch, version, gpu.hardware)
        settings.check_against_record(folder)
        return InspectedSession(job, settings, folder, gpu)


def describe_plan(file: Path, target: Target) -> OwnFile:
    version, gpu = _open(target)
    from infer_bench.engines.trt import own_plan

    return own_plan.describe(file, PlanSettings.choose(target, 1, version, gpu.hardware))


def _open(target: Target) -> tuple[str, Gpu]:
    """TensorRT's version, and the target's GPU made current."""
    _check_dla_target(target)
    # A leftover folder named `tensorrt` imports as an empty package.
    version = getattr(require("tensorrt", INSTALL), "__version__", None)
    if version is None:
        raise Unsupported(f"the tensorrt package is incomplete. {INSTALL}")
    if release(version) < (10, 3):
        raise Unsupported(
            f"TensorRT {version} is too old: 10.3 or later is needed, which on a Jetson "
            'means JetPack 6.1 or later. Elsewhere, run pip install ".[trt]" in the checkout'
        )
    gpu = open_gpu(target.device, cuda_binding(graphs=wants_cuda_graph(target)))
    _check_precision(target.precision, version, gpu)
    return version, gpu


def cuda_binding(graphs: bool) -> str:
    if not graphs:
        with contextlib.suppress(Unsupported):
            require("pycuda.driver", INSTALL)
            return "pycuda"
    need = "CUDA graphs need cuda-python." if graphs else "Nor can pycuda."
    require("cuda.bindings.driver", f"{need} {INSTALL}")
    return "cuda-python"


def _check_dla_target(target: Target) -> None:
    if dla_core(target) is None:
        return
    if target.precision == Precision.INT8:
        raise Unsupported(
            "the DLA does not run the symmetric Q/DQ graphs that INT8 is built from. "
            "Use --fp16, or leave out dla"
        )
    if target.precision != Precision.FP16:
        raise Unsupported(f"the DLA has no {target.precision}. Use --fp16, or leave out dla")
    if wants_cuda_graph(target):
        raise Unsupported("cuda-graph is for plans that run on the GPU alone. Leave out dla or it")


def _check_precision(precision: str, version: str, gpu: Gpu) -> None:
    needed = Precision(precision).traits.cuda_capability
    if gpu.capability < needed:
        raise Unsupported(
            f"{precision} needs compute capability {needed[0]}.{needed[1]} "
            f"({architecture(needed)}) or later, not {gpu.hardware}"
        )
    if precision == Precision.BF16 and release(version) >= (11, 0):
        raise Unsupported(
            f"TensorRT {version} takes precision from the graph alone, and no BF16 graph is made. "
            "Use --fp16, or TensorRT 10"
        )
