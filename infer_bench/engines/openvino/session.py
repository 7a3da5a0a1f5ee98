"""An OpenVINO session. It needs no infer-bench: a sweep times it, and `--deploy` copies it."""

import sys
from collections.abc import Collection, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

IR_FILE = "model.xml"
TYPE_NAMES = {"fp32": ("f32",), "fp16": ("f16",), "bf16": ("bf16",), "int8": ("i8", "u8")}
DYNAMIC_QUANTIZATION = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
SMALL_BYTES = 256 * 1024


def requirements(deployment: dict[str, Any]) -> list[str]:
    return [f"openvino=={deployment['version'].partition('-')[0]}"]


def any_thread(deployment: dict[str, Any]) -> bool:
    return True


def device_name(device: str) -> str:
    """OpenVINO's name for a device, such as `GPU.1` for `gpu:1`."""
    return device.upper().replace(":", ".")


def _shape_of(spec: dict[str, Any]) -> list[int]:
    """An open size is -1."""
    if "most_shape" not in spec:
        return spec["call_shape"]
    sizes = [-1 if name else n for n, name in zip_longest(spec["shape"], spec["size_names"])]
    if (axis := spec["batch_axis"]) is not None:
        sizes.insert(axis, -1 if spec["call_shape"][axis] > 1 else 1)
    return sizes


def _is_fixed(compiled: Any, name: str) -> bool:
    return compiled.input(name).get_partial_shape().is_static


class Request:
    def __init__(self, compiled: Any, names: Collection[str], asynchronous: bool) -> None:
        self._request, self._asynchronous = compiled.create_infer_request(), asynchronous
        tensors = {
            name: self._request.get_tensor(name) for name in names if _is_fixed(compiled, name)
        }
        # Handing an array over takes the Python binding longer than copying a small one does.
        self._small = {name: t.data for name, t in tensors.items() if t.byte_size <= SMALL_BYTES}
        self._large = [name for name in names if name not in self._small]

    def __call__(self, feed: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        request = self._request
        for name, own in self._small.items():
            own[...] = feed[name]
        shared = {name: feed[name] for name in self._large} if self._large else None
        if not self._asynchronous:
            return request.infer(shared, share_inputs=True, share_outputs=True).to_tuple()
        request.start_async(shared, share_inputs=True)
        request.wait()
        return [tensor.data for tensor in request.output_tensors]


class Runner(Request):
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        import openvino

        self._core, self._deployment = openvino.Core(), deployment
        self._device = device_name(deployment["device"])
        self._model = self._core.read_model(folder / IR_FILE)
        names = {name for port in self._model.inputs for name in port.names}
        used = [spec for spec in deployment["inputs"] if spec["name"] in names]
        self._shapes = {spec["name"]: _shape_of(spec) for spec in used}
        self._model.reshape(self._shapes)  # static shapes are OpenVINO's fast path
        self.compiled = self._compile()
        super().__init__(self.compiled, self._shapes, asynchronous=False)

    def lane(self) -> Request:
        if self._deployment["lanes"] == 1:
            return self
        return Request(
            self.compiled, self._shapes, self._deployment["settings"].get("asynchronous")
        )

    def _threads(self) -> int:
        """Streams get equal shares, so a remainder is unused."""
        lanes = self._deployment["lanes"]
        return max(self._deployment["threads"] // lanes, 1) * lanes

    def _config(self) -> dict[str, Any]:
        lanes, precision = self._deployment["lanes"], self._deployment["precision"]
        config: dict[str, Any] = {"PERFORMANCE_HINT": "THROUGHPUT" if lanes > 1 else "LATENCY"}
        # Left alone, OpenVINO picks BF16 or FP16 where the hardware has it.
        if precision != "int8":
            config["INFERENCE_PRECISION_HINT"] = TYPE_NAMES[precision][0]
        elif self._device == "CPU":
            config["INFERENCE_PRECISION_HINT"] = "f32"  # for the layers that stay in float
        if self._device == "CPU":
            config["INFERENCE_NUM_THREADS"] = self._threads()
            config["NUM_STREAMS"] = str(lanes)
            if self._deployment["settings"].get("ENABLE_HYPER_THREADING") == "True":
                config["ENABLE_HYPER_THREADING"] = True
            if self._deployment["settings"].get(DYNAMIC_QUANTIZATION) == "0":
                config[DYNAMIC_QUANTIZATION] = "0"
        elif lanes > 1:
            config["PERFORMANCE_HINT_NUM_REQUESTS"] = str(lanes)
        return config

    def _compile(self) -> Any:
        config, threads = self._config(), self._threads()
        try:
            compiled = self._core.compile_model(self._model, self._device, config)
        except RuntimeError as error:
            if "snippets" not in str(error):
                raise
            # Its generator of fused kernels fails on some graphs that the plain kernels run.
            config["SNIPPETS_MODE"] = "DISABLE"
            compiled = self._core.compile_model(self._model, self._device, config)
        if self._device == "CPU" and compiled.get_property("INFERENCE_NUM_THREADS") < threads:
            # The latency hint keeps to physical cores; rivals must have the same thread count.
            config["ENABLE_HYPER_THREADING"] = True
            compiled = self._core.compile_model(self._model, "CPU", config)
        return compiled
