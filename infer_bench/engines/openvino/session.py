"""OpenVINO, with the measured settings."""

import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

# Left alone, OpenVINO picks BF16 or FP16 where the hardware has it. For INT8 this is the
# precision of the layers that stay in float.
HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "int8": "f32"}
SMALL_BYTES = 256 * 1024


def requirements(deployment: dict[str, Any]) -> list[str]:
    return [f"openvino=={deployment['version'].partition('-')[0]}"]


class Runner:
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        import openvino

        core, self._queued = openvino.Core(), deployment["settings"].get("asynchronous", False)
        model = core.read_model(folder / "model.xml")
        names = {name for port in model.inputs for name in port.names}
        self._used = {
            s["name"]: s["call_shape"] for s in deployment["inputs"] if s["name"] in names
        }
        model.reshape(self._used)
        device = deployment["device"].upper().replace(":", ".")
        self.compiled = core.compile_model(model, device, _config(deployment))

    def lane(self) -> Callable[..., Any]:
        return caller(self.compiled.create_infer_request(), self._used, self._queued)


def caller(request: Any, names: Collection[str], asynchronous: bool) -> Callable[..., Any]:
    """The call that a sweep times, too."""
    tensors = {name: request.get_tensor(name) for name in names}
    # Handing an array over takes the Python binding longer than copying a small one does.
    small = {name: t.data for name, t in tensors.items() if t.byte_size <= SMALL_BYTES}
    large = [name for name in names if name not in small]

    def call(feed: dict[str, Any]) -> Any:
        for name, own in small.items():
            own[...] = feed[name]
        shared = {name: feed[name] for name in large} if large else None
        if not asynchronous:
            return request.infer(shared, share_inputs=True, share_outputs=True).to_tuple()
        request.start_async(shared, share_inputs=True)
        request.wait()
        return [tensor.data for tensor in request.output_tensors]

    return call


def _config(deployment: dict[str, Any]) -> dict[str, Any]:
    lanes, on_cpu = deployment["lanes"], deployment["device"] == "cpu"
    config: dict[str, Any] = {"PERFORMANCE_HINT": "THROUGHPUT" if lanes > 1 else "LATENCY"}
    if on_cpu or deployment["precision"] != "int8":
        config["INFERENCE_PRECISION_HINT"] = HINTS[deployment["precision"]]
    if on_cpu:
        config |= {"INFERENCE_NUM_THREADS": deployment["threads"], "NUM_STREAMS": str(lanes)}
        if deployment["settings"].get("ENABLE_HYPER_THREADING") == "True":
            config["ENABLE_HYPER_THREADING"] = True
    elif lanes > 1:
        config["PERFORMANCE_HINT_NUM_REQUESTS"] = str(lanes)
    return config
