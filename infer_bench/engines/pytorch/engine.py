"""PyTorch, eager and through torch.compile."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from infer_bench.core.cell import device_index, device_kind
from infer_bench.core.errors import Unsupported, require
from infer_bench.core.evidence import Evidence, Runtime
from infer_bench.core.precision import Precision
from infer_bench.engines.base import ON_OFF, Engine, Feed, Job, Lane, Option, Target
from infer_bench.models import recipes

_DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
QUANTIZED_FILE = "int8.pt"


def _import_runtime() -> Any:
    return require("torch", "Install it: pip install torch")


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
        torch = _import_runtime()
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

            quantize(job, folder / QUANTIZED_FILE)
        else:
            shutil.copyfile(job.source, folder / job.source.name)

    def load(self, job: Job, folder: Path) -> "TorchSession":
        quantized = folder / QUANTIZED_FILE
        return TorchSession(job, quantized if quantized.exists() else folder / job.source.name)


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

    def load(self, job: Job, folder: Path) -> "TorchSession":
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(job.keepsakes.resolve())
        session = super().load(job, folder)
        session.compile()
        return session


class TorchSession:
    def __init__(self, job: Job, file: Path) -> None:
        self._torch = torch = _import_runtime()
        from infer_bench.models import torch_file

        self._target = target = job.target
        self._names = [spec.name for spec in job.model.inputs]
        self._device = torch.device(target.device)
        self._dtype = getattr(torch, _DTYPES.get(target.precision, "float32"))
        self._channels_last = target.options["channels-last"] == "on"
        self._as_is = target.device == "cpu" and target.precision not in _DTYPES
        self.settings = configure(torch, target, job.lane_threads)
        self._eager = torch_file.load(file, job.model.import_paths)
        if not self._as_is:
            self._eager.to(self._device, self._dtype)
        if self._channels_last:
            for weight in self._eager.parameters():
                if weight.dim() == 4:
                    weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        self._module = self._eager
        self._leaves = torch_file.output_tensors

    def compile(self) -> None:
        # Freezing folds the weights in, which PyTorch recommends for inference.
        options = {"freezing": True, "compile_threads": 1}
        self._module = self._torch.compile(self._eager, dynamic=False, options=options)
        self.settings["inductor"] = options

    def __call__(self, feed: Feed) -> Sequence[np.ndarray]:
        # What torch.inference_mode() enters, without the microseconds that its Python takes.
        with self._torch._C._InferenceMode(True):
            result = self._module(*self._tensors(feed))
            if self._as_is and type(result) is self._torch.Tensor:
                return (result.numpy(),)
            outputs = self._leaves(result)
            if self._as_is:
                return [output.numpy() for output in outputs]
            # A copy to the host waits for the GPU, so the call ends finished.
            return [(o.float() if o.dtype == self._dtype else o).cpu().numpy() for o in outputs]

    def lane(self) -> Lane:
        # Each of these belongs to the thread that sets it.
        self._torch.set_num_threads(self.settings["threads"])
        if self._device.type == "cuda":
            self._torch.cuda.synchronize(self._device)  # the weights came on another stream
            self._torch.cuda.set_stream(self._torch.cuda.Stream(self._device))
        return self

    def device_ms(self, feed: Feed) -> float | None:
        if self._device.type != "cuda":
            return None
        start, end = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))
        with self._torch.inference_mode():
            tensors = self._tensors(feed)
            start.record()
            self._module(*tensors)
            end.record()
        end.synchronize()
        return start.elapsed_time(end)

    def evidence(self, feed: Feed) -> Evidence:
        from infer_bench.engines.pytorch.evidence import trace

        found = trace(self._eager, self._tensors(feed), self._target)
        # Compiled code cannot be watched, but keeps the types of the eager calls it was made from.
        return found if self._module is self._eager else replace(found, source="inferred")

    def _tensors(self, feed: Feed) -> list[Any]:
        tensors = [self._torch.from_numpy(feed[name]) for name in self._names]
        if not self._as_is:
            tensors = [tensor.to(self._device) for tensor in tensors]
            tensors = [t.to(self._dtype) if t.is_floating_point() else t for t in tensors]
        if self._channels_last:
            layout = self._torch.channels_last
            tensors = [t.contiguous(memory_format=layout) if t.dim() == 4 else t for t in tensors]
        return tensors


def configure(torch: Any, target: Target, threads: int) -> dict[str, Any]:
    """Pin this process's global switches, and return them as PyTorch then has them."""
    backends = torch.backends
    torch.set_num_threads(threads)
    backends.mkldnn.enabled = target.options["mkldnn"] == "on"
    backends.cudnn.benchmark = target.options["cudnn-benchmark"] == "on"
    backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = target.precision == Precision.TF32
    if device_kind(target.device) == "cuda":
        torch.cuda.set_device(device_index(target.device))
    if target.precision == Precision.INT8:
        on_x86 = "x86" if backends.mkldnn.enabled else "fbgemm"
        backends.quantized.engine = on_x86 if "sse2" in target.cpu_features else "qnnpack"
    return {
        **target.options,
        "threads": torch.get_num_threads(),
        "allow_tf32": backends.cudnn.allow_tf32,
        "quantized_engine": backends.quantized.engine,
    }


def _check_gpu(torch: Any, target: Target) -> str:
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
    if target.precision in ("tf32", "bf16") and torch.cuda.get_device_capability(index) < (8, 0):
        raise Unsupported(f"{target.precision.upper()} needs an Ampere GPU or a later one")
    return torch.cuda.get_device_name(index)
