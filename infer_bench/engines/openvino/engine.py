"""OpenVINO, on a CPU, an Intel GPU or an NPU."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.core.cell import device_index, device_kind
from infer_bench.core.errors import Unsupported, require
from infer_bench.core.evidence import Evidence, Runtime
from infer_bench.core.precision import Precision
from infer_bench.engines.base import Engine, Feed, Job, Lane, Target
from infer_bench.engines.openvino import evidence as ov_graph
from infer_bench.engines.openvino.session import HINTS, caller
from infer_bench.models import recipes

_IR_FILE = "model.xml"
# An asynchronous request waits in the model's queue for a stream's own thread. A shorter call is
# over sooner in the caller's.
_WORTH_A_QUEUE_MACS = 2e7


def _import_runtime() -> Any:
    return require("openvino", "Install it: pip install openvino")


def _device_name(device: str) -> str:
    kind = device_kind(device).upper()
    return f"{kind}.{device_index(device)}" if device_index(device) else kind


class OpenVino(Engine):
    devices = ("cpu", "gpu", "npu")
    slow_imports = ("openvino",)
    profiler = "infer_bench.engines.openvino.profiler:profile"
    runner = "infer_bench.engines.openvino.session"

    def probe(self, target: Target) -> Runtime:
        runtime = _import_runtime()
        core, device = runtime.Core(), _device_name(target.device)
        if device != "CPU" and not {device, f"{device}.0"} & set(core.available_devices):
            raise Unsupported(
                f"OpenVINO finds no {device}, only {', '.join(core.available_devices)}. It needs "
                "Intel's driver for that device; for an NVIDIA GPU use --device cuda"
            )
        if target.precision not in HINTS or (
            target.precision == Precision.BF16 and device != "CPU"
        ):
            raise Unsupported(f"OpenVINO has no {target.precision} mode on {device}")
        if device.startswith("NPU") and target.precision == Precision.FP32:
            raise Unsupported("an NPU computes in FP16 at most. Ask for --precision fp16,int8")
        details = {
            "device": core.get_property(device, "FULL_DEVICE_NAME").strip(),
            "capabilities": core.get_property(device, "OPTIMIZATION_CAPABILITIES"),
        }
        return Runtime(runtime.get_version(), details=details)

    def recipe(self, target: Target) -> str:
        on_cpu = target.device == "cpu"
        int8 = recipes.cpu_int8(target.cpu_features) if on_cpu else recipes.INT8_X86
        return recipes.for_precision(target.precision, int8)

    def build(self, job: Job, folder: Path) -> None:
        runtime = _import_runtime()
        try:
            model = runtime.Core().read_model(job.source)
        except RuntimeError as error:
            if lacking := re.search("No conversion rule found for operations: (.*)", str(error)):
                raise Unsupported(
                    f"OpenVINO has no {lacking[1]}. Use --engine ort, or export the model with "
                    "other operators"
                ) from error
            raise
        runtime.save_model(model, folder / _IR_FILE, compress_to_fp16=False)

    def load(self, job: Job, folder: Path) -> "OpenVinoSession":
        return OpenVinoSession(job, folder)


class OpenVinoSession:
    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._core = job, _import_runtime().Core()
        self._device = _device_name(job.target.device)
        self._model = self._core.read_model(folder / _IR_FILE)
        # Static shapes are OpenVINO's fast path.
        names = {name for port in self._model.inputs for name in port.names}
        used = [spec for spec in job.model.inputs if spec.name in names]
        self._model.reshape({spec.name: list(spec.shape_at(job.batch)) for spec in used})
        self._names = [spec.name for spec in used]
        self._compiled = self._compile()
        self._request = self._compiled.create_infer_request()
        self._call = caller(self._request, self._names, asynchronous=False)
        properties = self._compiled.get_property("SUPPORTED_PROPERTIES")
        self.settings: dict[str, Any] = {
            name: str(self._compiled.get_property(name))
            for name in properties
            if name != "SUPPORTED_PROPERTIES"
        }
        if job.lanes > 1:
            self.settings["asynchronous"] = job.model.macs * job.batch >= _WORTH_A_QUEUE_MACS

    def __call__(self, feed: Feed) -> Sequence[np.ndarray]:
        return self._call(feed)

    def lane(self) -> Lane:
        request = self._compiled.create_infer_request()
        return caller(request, self._names, self.settings.get("asynchronous", False))

    def evidence(self, feed: Feed) -> Evidence:
        precision = self._job.target.precision
        native = self._core.get_property(self._device, "OPTIMIZATION_CAPABILITIES")
        emulated = precision in ("fp16", "bf16") and precision.upper() not in native
        return ov_graph.evidence(self._model, self._compiled, self._device, self._job, emulated)

    def _config(self) -> dict[str, Any]:
        lanes = self._job.lanes
        config: dict[str, Any] = {"PERFORMANCE_HINT": "THROUGHPUT" if lanes > 1 else "LATENCY"}
        if self._device == "CPU" or self._job.target.precision != Precision.INT8:
            config["INFERENCE_PRECISION_HINT"] = HINTS[self._job.target.precision]
        if self._device == "CPU":
            config |= {"INFERENCE_NUM_THREADS": self._job.threads, "NUM_STREAMS": str(lanes)}
        elif lanes > 1:
            config["PERFORMANCE_HINT_NUM_REQUESTS"] = str(lanes)
        return config

    def _compile(self) -> Any:
        config = self._config()
        compiled = self._core.compile_model(self._model, self._device, config)
        on_cpu = self._device == "CPU"
        if on_cpu and compiled.get_property("INFERENCE_NUM_THREADS") < self._job.threads:
            # The latency hint keeps to physical cores; rivals must have the same thread count.
            config["ENABLE_HYPER_THREADING"] = True
            compiled = self._core.compile_model(self._model, "CPU", config)
        return compiled
