"""PyTorch, eager and through torch.compile."""

import os
import re
import shutil
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from infer_bench.core.cell import device_index, device_kind
from infer_bench.core.errors import Unsupported, require
from infer_bench.core.evidence import Runtime
from infer_bench.core.precision import Precision
from infer_bench.engines.base import ON_OFF, Engine, Job, Option, Session, Target
from infer_bench.engines.capability import check_capability
from infer_bench.models import recipes

QUANTIZED_FILE = "int8.pt"


class Torch(Engine):
    devices = ("cpu", "cuda")
    slow_imports: ClassVar[tuple[str, ...]] = ("torch",)
    profiler: ClassVar[str | None] = "infer_bench.engines.pytorch.profiler:profile"
    runner = "infer_bench.engines.pytorch.session"
    options: ClassVar[dict[str, Option]] = {
        "mkldnn": Option(ON_OFF, "on", "use oneDNN (MKL-DNN) on a CPU", ("off",), ("cpu",)),
        "channels-last": Option(ON_OFF, "off", "keep images and weights in NHWC order", ("on",)),
        "cudnn-benchmark": Option(ON_OFF, "on", "let cuDNN try its algorithms on the first call"),
    }

    def probe(self, target: Target) -> Runtime:
        torch = require("torch", "Install it: pip install torch")
        builds = r"Math Kernel Library Version [\d.]+|MKL-DNN v\S+|OpenMP \d{6}|CPU capability.*"
        config = torch.__config__.show()
        details = {
            "builds": re.findall(builds, config),
            "blas": next(iter(re.findall(r"BLAS_INFO=(\w+)", config)), None),
            "cuda": torch.version.cuda,
        }
        if device_kind(target.device) == "cuda":
            details["device"] = _check_gpu(torch, target)
        elif target.precision == Precision.TF32:
            raise Unsupported("TF32 is a mode of NVIDIA GPUs. Use --device cuda")
        return Runtime(str(torch.__version__), details=details)

    def recipe(self, target: Target) -> str:
        return recipes.TORCH

    def build(self, job: Job, folder: Path) -> None:
        if job.target.precision == Precision.INT8 and job.model.stored_precision == Precision.FP32:
            from infer_bench.engines.pytorch.int8 import quantize

            quantize(job, settings_for(job.target, job.threads), folder / QUANTIZED_FILE)
        else:
            shutil.copyfile(job.source, folder / job.source.name)

    def load(self, job: Job, folder: Path) -> Session:
        from infer_bench.engines.pytorch.evidence import TorchSession

        return TorchSession(
            job, model_file(job, folder), settings_for(job.target, job.lane_threads)
        )


class TorchCompile(Torch):
    builds_per_batch = True
    slow_imports = ("torch", "torch._inductor.compile_fx")

    def probe(self, target: Target) -> Runtime:
        runtime = super().probe(target)
        if target.precision == Precision.INT8:
            raise Unsupported("torch.compile cannot compile quantised modules. Use --engine torch")
        if target.device == "cpu" and not shutil.which(os.environ.get("CXX", "g++")):
            raise Unsupported("torch.compile needs a C++ compiler. Install g++, or set CXX")
        return runtime

    def build(self, job: Job, folder: Path) -> None:
        super().build(job, folder)
        # One call fills Inductor's cache, from which the timing workers then load.
        self.load(job, folder)(job.model.zeros(job.batch))

    def load(self, job: Job, folder: Path) -> Session:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(job.keepsakes.resolve())
        from infer_bench.engines.pytorch.evidence import TorchSession

        settings = settings_for(job.target, job.lane_threads)
        # Freezing folds the weights in, which PyTorch recommends for inference.
        settings["inductor"] = {"freezing": True, "compile_threads": 1}
        return TorchSession(job, model_file(job, folder), settings)


def model_file(job: Job, folder: Path) -> Path:
    quantized = folder / QUANTIZED_FILE
    return quantized if quantized.exists() else folder / job.source.name


def settings_for(target: Target, threads: int) -> dict[str, Any]:
    on_x86 = "x86" if target.options["mkldnn"] == "on" else "fbgemm"
    return {
        **target.options,
        "threads": threads,
        "allow_tf32": target.precision == Precision.TF32,
        "quantized_engine": on_x86 if "sse2" in target.cpu_features else "qnnpack",
    }


def _check_gpu(torch: ModuleType, target: Target) -> str:
    index = device_index(target.device)
    if not torch.version.cuda:
        raise Unsupported("this PyTorch is built without CUDA. Install a CUDA build of torch")
    if index >= torch.cuda.device_count():
        raise Unsupported(
            f"PyTorch finds {torch.cuda.device_count()} CUDA devices. "
            "Check the driver with nvidia-smi"
        )
    if target.precision == Precision.INT8:
        raise Unsupported("PyTorch has no static INT8 kernels for CUDA. Use --engine trt")
    check_capability(target.precision, torch.cuda.get_device_capability(index))
    return torch.cuda.get_device_name(index)
