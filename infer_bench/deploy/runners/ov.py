"""OpenVINO, with the measured settings."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Left alone, OpenVINO picks BF16 or FP16 where the hardware has it.
HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "int8": "f32"}


def requirements(deployment: dict[str, Any]) -> list[str]:
    return [f"openvino=={deployment['version'].partition('-')[0]}"]


class Runner:
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        import openvino

        core, self._lanes = openvino.Core(), deployment["lanes"]
        model = core.read_model(folder / "model.xml")
        self._used = {name for port in model.inputs for name in port.names}
        used = (spec for spec in deployment["inputs"] if spec["name"] in self._used)
        model.reshape({spec["name"]: spec["call_shape"] for spec in used})
        device = deployment["device"].upper().replace(":", ".")
        self.compiled = core.compile_model(model, device, _config(deployment))

    def lane(self) -> Callable[..., Any]:
        request = self.compiled.create_infer_request()

        def call(feed: dict[str, Any]) -> Any:
            feed = {name: value for name, value in feed.items() if name in self._used}
            if self._lanes == 1:
                return request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()
            request.start_async(feed, share_inputs=True)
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
