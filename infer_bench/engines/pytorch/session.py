"""A PyTorch session. It needs no infer-bench: a sweep times it, and `--deploy` copies it.

Its model file is a pickle, and so is code.
"""

import importlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

# A precision's dtypes, then the profiler's names for them.
TYPE_NAMES = {
    "fp64": ("float64", "double"),
    "fp32": ("float32", "float"),
    "fp16": ("float16", "c10::Half"),
    "bf16": ("bfloat16", "c10::BFloat16"),
    "int8": ("qint8", "quint8", "c10::qint8", "c10::quint8"),
}
# Importing it teaches Inductor to turn Q/DQ pairs into INT8 kernels.
TORCHAO_PASSES = "torchao.quantization.pt2e.quantizer.x86_inductor_quantizer"


def requirements(deployment: dict[str, Any]) -> list[str]:
    release, _, build = deployment["version"].partition("+")
    comment = f"  # measured with the {build} build" if build else ""
    needed = [f"torch=={release}{comment}"]
    if torchao := deployment["settings"].get("torchao"):
        needed.append(f"torchao=={torchao.partition('+')[0]}")
    return needed


class Runner:
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        import torch
        from torch.utils._pytree import tree_leaves

        self._torch, self._leaves = torch, tree_leaves
        settings, precision = deployment["settings"], deployment["precision"]
        self._lanes, self._threads = deployment["lanes"], settings["threads"]
        self._names = [spec["name"] for spec in deployment["inputs"]]
        self._device = torch.device(deployment["device"])
        takes_fp32 = precision in ("fp32", "tf32", "int8")
        self._dtype = torch.float32 if takes_fp32 else getattr(torch, TYPE_NAMES[precision][0])
        self._as_is = self._device.type == "cpu" and takes_fp32
        self._channels_last = settings["channels-last"] == "on"
        configure(settings, precision)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device.index or 0)
        if "torchao" in settings:
            importlib.import_module(TORCHAO_PASSES)
        self.module = self._eager = _load(folder / deployment["files"][0])
        if not self._as_is:
            self._eager.to(self._device, self._dtype)
        if self._channels_last:
            for weight in self._eager.parameters():
                if weight.dim() == 4:
                    weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        if options := settings.get("inductor"):  # the first call compiles, and needs a compiler
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(folder / "inductor-cache"))
            from torch._dynamo import symbolic_convert
            from torch._inductor import config

            # Dynamo keeps modules by name, and would use another deployed folder's of that name.
            if cached := getattr(symbolic_convert, "_import_module", None):
                cached.cache_clear()
            # Dynamo reads only the global switch, and without it keeps the weights as inputs.
            config.freezing = options["freezing"]
            any_size = any("most_shape" in spec for spec in deployment["inputs"])
            self.module = torch.compile(self._eager, dynamic=any_size, options=options)

    def __call__(self, feed: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        torch = self._torch
        # What torch.inference_mode() enters, without the microseconds that its Python takes.
        with torch._C._InferenceMode(True):
            result = self.module(*self._tensors(feed))
            if not isinstance(result, torch.Tensor):
                outputs = [leaf for leaf in self._leaves(result) if isinstance(leaf, torch.Tensor)]
            elif self._as_is:
                return (result.numpy(),)
            else:
                outputs = [result]
            if self._as_is:
                return [output.numpy() for output in outputs]
            # A copy to the host waits for the GPU, so the call ends finished.
            return [(o.float() if o.dtype == self._dtype else o).cpu().numpy() for o in outputs]

    def lane(self) -> "Runner":
        # Each of these belongs to the thread that sets it.
        self._torch.set_num_threads(self._threads)
        if self._device.type == "cuda" and self._lanes > 1:
            self._torch.cuda.synchronize(self._device)  # the weights came on another stream
            self._torch.cuda.set_stream(self._torch.cuda.Stream(self._device))
        return self

    def _tensors(self, feed: dict[str, np.ndarray]) -> list[Any]:
        tensors = [self._torch.from_numpy(feed[name]) for name in self._names]
        if not self._as_is:
            tensors = [tensor.to(self._device) for tensor in tensors]
            tensors = [t.to(self._dtype) if t.is_floating_point() else t for t in tensors]
        if self._channels_last:
            layout = self._torch.channels_last
            tensors = [t.contiguous(memory_format=layout) if t.dim() == 4 else t for t in tensors]
        return tensors


def configure(settings: dict[str, Any], precision: str) -> None:
    """Pin this process's global switches."""
    import torch

    backends = torch.backends
    torch.set_num_threads(settings["threads"])
    backends.mkldnn.enabled = settings["mkldnn"] == "on"
    backends.cudnn.benchmark = settings["cudnn-benchmark"] == "on"
    backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = settings["allow_tf32"]
    if precision == "int8" and "torchao" not in settings:
        if (wanted := settings["quantized_engine"]) not in backends.quantized.supported_engines:
            raise RuntimeError(f"the model needs PyTorch's {wanted} kernels; this build lacks them")
        backends.quantized.engine = wanted


def _load(file: Path) -> Any:
    import torch

    if file.suffix.lower() == ".pt2":
        return torch.export.load(file).module()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of deprecations in PyTorch's own quantised modules
        return torch.load(file, "cpu", weights_only=False)
