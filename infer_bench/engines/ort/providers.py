"""ONNX Runtime on its oneDNN, Arm Compute Library, CUDA and TensorRT providers."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from infer_bench.core.cell import device_index
from infer_bench.core.errors import Unsupported
from infer_bench.core.evidence import Evidence, Runtime
from infer_bench.core.precision import Precision
from infer_bench.engines.base import Feed, Job, Target
from infer_bench.engines.ort.engine import Ort, OrtSession
from infer_bench.models import recipes
from infer_bench.models.ort_session import import_runtime
from infer_bench.system.gpus import cuda_device


class OrtDnnl(Ort):
    provider = "DnnlExecutionProvider"
    library = "oneDNN"
    profiler = None  # it runs the graph as one opaque node
    how_to_get = "Get a build that has it with scripts/get-ort-dnnl.sh, and add :python=PATH"

    def recipe(self, target: Target) -> str:
        # It fails at run time on signed activations, so ARM gets the unsigned graph too.
        int8 = recipes.cpu_int8(target.cpu_features)
        unsigned = recipes.INT8_X86 if int8 == recipes.INT8_ARM else int8
        return recipes.for_precision(target.precision, unsigned)

    def providers(self, job: Job, folder: Path) -> dict[str, dict[str, str]]:
        # It ignores the session's thread count, and OpenMP's.
        return {self.provider: {"num_of_threads": str(job.lane_threads)}}

    def hidden_precision(self, job: Job) -> str:
        # It has no INT8 convolution: it takes the DequantizeLinear nodes and multiplies floats.
        return "fp32"


class OrtAcl(Ort):
    provider = "ACLExecutionProvider"
    library = "ACL"
    how_to_get = "On an ARM board, build one with scripts/get-ort-acl.sh, and add :python=PATH"

    def providers(self, job: Job, folder: Path) -> dict[str, dict[str, str]]:
        return {self.provider: {"enable_fast_math": "false"}}  # on, it computes FP32 in BF16


class OrtCuda(Ort):
    provider = "CUDAExecutionProvider"
    library = "cuDNN"
    devices = ("cuda",)
    slow_imports = ()  # a CUDA context would not survive the fork
    precisions = ("fp32", "tf32", "fp16", "int8")
    how_to_get = (
        "It needs onnxruntime-gpu, with the CUDA and cuDNN of its release; "
        "for another environment add :python=PATH"
    )

    def probe(self, target: Target) -> Runtime:
        runtime = super().probe(target)
        gpu = cuda_device(device_index(target.device))
        if gpu and target.precision == Precision.TF32 and gpu.capability < (8, 0):
            raise Unsupported("TF32 needs an Ampere GPU or a later one")
        return replace(runtime, hardware=str(gpu or ""))

    def recipe(self, target: Target) -> str:
        return recipes.for_precision(target.precision, recipes.INT8_ARM)

    def providers(self, job: Job, folder: Path) -> dict[str, dict[str, str]]:
        return {self.provider: _cuda_options(job)}

    def load(self, job: Job, folder: Path) -> "GpuSession":
        runtime = import_runtime()
        if hasattr(runtime, "preload_dlls"):  # finds CUDA and cuDNN where pip installs them
            runtime.preload_dlls()
        return GpuSession(self, job, folder)


class OrtTrt(OrtCuda):
    provider = "TensorrtExecutionProvider"
    library = "TensorRT"
    builds_per_batch = True
    how_to_get = (
        "It needs onnxruntime-gpu, and the TensorRT of its release on LD_LIBRARY_PATH; "
        "for another environment add :python=PATH"
    )

    def recipe(self, target: Target) -> str:
        return recipes.for_precision(target.precision, recipes.INT8_SYMMETRIC)

    def build(self, job: Job, folder: Path) -> None:
        super().build(job, folder)
        # The provider compiles on the first call, and keeps the plan for the timing workers.
        self.load(job, folder)(job.model.zeros(job.batch))

    def providers(self, job: Job, folder: Path) -> dict[str, dict[str, str]]:
        precision = job.target.precision
        # Beside the artifact, not in it: the provider rewrites its plan when TensorRT changes.
        plans = job.keepsakes.resolve() / folder.name.rpartition("-")[2]
        own = {
            "device_id": str(device_index(job.target.device)),
            "trt_fp16_enable": str(precision in ("fp16", "int8")),
            "trt_int8_enable": str(precision == Precision.INT8),
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(plans),
            "trt_timing_cache_enable": "True",
            "trt_timing_cache_path": str(job.keepsakes.resolve()),
        }
        return {self.provider: own, OrtCuda.provider: _cuda_options(job)}

    def load(self, job: Job, folder: Path) -> "GpuSession":
        if job.target.precision == Precision.FP32:  # the provider has no option for this
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        return super().load(job, folder)

    def hidden_precision(self, job: Job) -> str:
        # With a lower precision allowed, TensorRT picks layer by layer, and the provider won't say.
        return "fp32" if job.target.precision == Precision.FP32 else "unknown"


class GpuSession(OrtSession):
    _binding: Any = None

    def device_ms(self, feed: Feed) -> float | None:
        """With inputs and outputs left on the GPU. The runtime offers no CUDA events."""
        if OrtCuda.provider not in self._session.get_providers():
            return None
        if not self._binding:
            index, values = device_index(self._job.target.device), import_runtime().OrtValue
            self._resident = {
                k: values.ortvalue_from_numpy(v, "cuda", index) for k, v in feed.items()
            }
            self._binding = self._session.io_binding()
            for name, value in self._resident.items():
                self._binding.bind_ortvalue_input(name, value)
        for output in self._session.get_outputs():  # again each time: their shapes may vary
            self._binding.bind_output(output.name, "cuda", device_index(self._job.target.device))
        start = time.perf_counter()
        self._session.run_with_iobinding(self._binding)
        self._binding.synchronize_outputs()
        return (time.perf_counter() - start) * 1e3

    def evidence(self, feed: Feed) -> Evidence:
        found = super().evidence(feed)
        if self._job.target.precision != Precision.TF32:
            return found
        # TF32 is a mode, in which the tensors still say FP32.
        in_mode = [
            w.where == OrtCuda.provider and w.precision == Precision.FP32 for w in found.work
        ]
        work = [
            replace(w, precision="tf32") if m else w
            for w, m in zip(found.work, in_mode, strict=True)
        ]
        return replace(found, work=tuple(work), source="inferred")


def _cuda_options(job: Job) -> dict[str, str]:
    return {
        "device_id": str(device_index(job.target.device)),
        "use_tf32": str(int(job.target.precision == Precision.TF32)),
    }
