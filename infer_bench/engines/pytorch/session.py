"""PyTorch, with the measured settings. Its model file is a pickle, and so is code."""

import os
import pickle
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

DTYPES = {"fp16": "float16", "bf16": "bfloat16"}


def requirements(deployment: dict[str, Any]) -> list[str]:
    release, _, build = deployment["version"].partition("+")
    return [f"torch=={release}" + f"  # measured with the {build} build" * bool(build)]


class Runner:
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        import torch

        self._settings = settings = deployment["settings"]
        self._names = [spec["name"] for spec in deployment["inputs"]]
        self._device = torch.device(deployment["device"])
        self._dtype = getattr(torch, DTYPES.get(deployment["precision"], "float32"))
        self._as_is = deployment["device"] == "cpu" and deployment["precision"] not in DTYPES
        self._channels_last = settings["channels-last"] == "on"
        backends = torch.backends
        torch.set_num_threads(settings["threads"])
        backends.mkldnn.enabled = settings["mkldnn"] == "on"
        backends.cudnn.benchmark = settings["cudnn-benchmark"] == "on"
        backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = settings["allow_tf32"]
        if deployment["precision"] == "int8":
            backends.quantized.engine = settings["quantized_engine"]
        self.module = _load(folder / deployment["files"][0])
        if not self._as_is:
            self.module.to(self._device, self._dtype)
        for weight in self.module.parameters() if self._channels_last else ():
            if weight.dim() == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        if options := settings.get("inductor"):  # the first call compiles, and needs a compiler
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(folder / "inductor-cache"))
            self.module = torch.compile(self.module, dynamic=False, options=options)

    def lane(self) -> Callable[..., Any]:
        import torch
        from torch.utils._pytree import tree_leaves

        # Each of these belongs to the thread that sets it.
        torch.set_num_threads(self._settings["threads"])
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device.index or 0)
            torch.cuda.synchronize()  # the weights came on another stream
            torch.cuda.set_stream(torch.cuda.Stream())

        def placed(tensor: Any) -> Any:
            if not self._as_is:
                tensor = tensor.to(self._device)
                tensor = tensor.to(self._dtype) if tensor.is_floating_point() else tensor
            if self._channels_last and tensor.dim() == 4:
                return tensor.contiguous(memory_format=torch.channels_last)
            return tensor

        def call(feed: dict[str, Any]) -> Any:
            with torch.inference_mode():
                result = self.module(*(placed(torch.from_numpy(feed[n])) for n in self._names))
                leaves = [result] if torch.is_tensor(result) else tree_leaves(result)
                outputs = filter(torch.is_tensor, leaves)
                if self._as_is:
                    return [output.numpy() for output in outputs]
                return [(o.float() if o.dtype == self._dtype else o).cpu().numpy() for o in outputs]

        return call


def _load(file: Path) -> Any:
    import torch

    if file.suffix.lower() == ".pt2":
        return torch.export.load(file).module()

    def revive(kind: type, state: Any) -> Any:
        """PyTorch unpickles a quantised convolution without the fields that every module needs."""
        layer: Any = object.__new__(kind)
        torch.nn.Module.__init__(layer)
        layer.__setstate__(state)
        return layer

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("infer_bench.engines.pytorch_int8", "_revive"):
                return revive
            return super().find_class(module, name)

    reader = types.SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of deprecations in PyTorch's own quantised modules
        return torch.load(file, "cpu", pickle_module=reader, weights_only=False)
