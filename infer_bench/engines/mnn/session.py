"""An MNN session. It needs no infer-bench: a sweep times it, and `--deploy` copies it."""

import ctypes
import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

MODEL_FILE = "model.mnn"
# What MNN's file does not say: the `api` that can run it, and the original's `output_types`.
ABOUT_FILE = "model.json"
SESSION, MODULE = "session", "module"
PRECISION_MODES = {"high": 1, "low": 2}  # `low` is FP16 on the ARM CPUs that have it


def requirements(deployment: dict[str, Any]) -> list[str]:
    return [f"MNN=={deployment['version']}"]


def any_thread(deployment: dict[str, Any]) -> bool:
    return True


@functools.cache
def import_runtime() -> ModuleType:
    """The import prints the CPU's features, which would spoil a program's own output."""
    c_library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
    stdout, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    c_library.fflush(None)
    os.dup2(nowhere, 1)
    try:
        import MNN
    finally:
        c_library.fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)
        os.close(nowhere)
    return MNN


class SessionCall:
    """The Session API. It plans its memory once for each shape, and runs without the GIL."""

    def __init__(
        self,
        file: Path,
        config: dict[str, int],
        shapes: dict[str, Sequence[int]],
        output_types: dict[str, str],
    ) -> None:
        self.net = import_runtime().Interpreter(str(file))
        self.session = self.net.createSession(config)
        self._output_types = output_types
        used = self.net.getSessionInputAll(self.session)
        self._resize({name: tuple(shape) for name, shape in shapes.items() if name in used})

    def __call__(self, feed: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        if any(feed[name].shape != shape for name, shape in self._shapes.items()):
            self._resize({name: feed[name].shape for name in self._shapes})
        for name, tensor, host, array in self._inputs:
            array[...] = feed[name]
            tensor.copyFrom(host)
        if code := self.run():
            raise RuntimeError(f"MNN could not run the model (error code {code})")
        outputs = []
        for name, tensor, host, array in self._outputs:
            tensor.copyToHostTensor(host)
            # Always a copy, since `array` does not keep its memory alive.
            outputs.append(array.astype(self._output_types[name]))
        return outputs

    def run(self) -> int:
        return self.net.runSession(self.session)

    def _resize(self, shapes: dict[str, tuple[int, ...]]) -> None:
        net, session = self.net, self.session
        for name, shape in shapes.items():
            net.resizeTensor(net.getSessionInput(session, name), shape)
        net.resizeSession(session)
        self._inputs = [_port(name, net.getSessionInput(session, name)) for name in shapes]
        self._outputs = [_port(n, net.getSessionOutput(session, n)) for n in self._output_types]
        self._shapes = shapes


def _port(name: str, tensor: Any) -> tuple[str, Any, Any, np.ndarray]:
    """A session's tensor may be packed or narrow. A host tensor is plain, and NumPy can view it."""
    host = import_runtime().Tensor(tensor, tensor.getDimensionType())
    array = host.getNumpyData()
    if array is None:
        raise RuntimeError(f"MNN's Python binding lacks the type of '{name}'")
    return name, tensor, host, array


class ModuleCall:
    """The Module API, for branches, loops, and shapes that follow from values."""

    def __init__(self, file: Path, config: dict[str, int], output_types: dict[str, str]) -> None:
        runtime = import_runtime()
        self._expr, self._output_types = runtime.expr, output_types
        self._manager = runtime.nn.create_runtime_manager((config,))
        self._module = runtime.nn.load_module_from_file(
            str(file), [], list(output_types), runtime_manager=self._manager
        )
        info = self._module.get_info()
        self._inputs = dict(zip(info["inputNames"], info["inputs"], strict=True))

    def __call__(self, feed: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        found = self._module.forward([self._variable(feed[n], v) for n, v in self._inputs.items()])
        if len(found) != len(self._output_types):
            raise RuntimeError("MNN could not run the model")
        return list(map(self._array, found, self._output_types.values()))

    def _variable(self, array: np.ndarray, like: Any) -> Any:
        expr = self._expr
        dtype = {expr.int: "int32", expr.uint8: "uint8"}.get(like.dtype, "float32")
        plain = np.ascontiguousarray(array, dtype)
        return expr.const(plain, list(array.shape), like.data_format, like.dtype)

    def _array(self, variable: Any, dtype: str) -> np.ndarray:
        if 0 in variable.shape:  # it has no memory to read
            return np.empty(variable.shape, dtype)
        if variable.data_format == self._expr.NC4HW4:
            variable = self._expr.convert(variable, self._expr.NCHW)
        return np.array(variable.read(), dtype)


class Runner:
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        self._file, self._deployment = folder / MODEL_FILE, deployment
        self._about = json.loads((folder / ABOUT_FILE).read_bytes())
        self.call = self._open()
        self._has_a_lane = False

    def __call__(self, feed: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        return self.call(feed)

    def lane(self) -> SessionCall | ModuleCall:
        """Each has an interpreter of its own, since an interpreter runs one call at a time."""
        if self._has_a_lane:
            return self._open()
        self._has_a_lane = True
        return self.call

    def _open(self) -> SessionCall | ModuleCall:
        deployment, settings = self._deployment, self._deployment["settings"]
        config = {
            "numThread": settings["threads"],
            "precision": PRECISION_MODES[settings["precision"]],
        }
        names = [spec["name"] for spec in deployment["outputs"]]
        types = {name: self._about["output_types"][name] for name in names}
        if self._about["api"] == MODULE:
            return ModuleCall(self._file, config, types)
        shapes = {spec["name"]: spec["call_shape"] for spec in deployment["inputs"]}
        return SessionCall(self._file, config, shapes, types)
