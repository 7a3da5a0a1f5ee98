"""ONNX Runtime, with the measured settings."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

CPU, CUDA, TRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
# The runtime reports all of a provider's options. These were set, and the others are defaults.
CHOSEN = ("device_id", "use_tf32", "num_of_threads", "enable_fast_math")


def requirements(deployment: dict[str, Any]) -> list[str]:
    providers, version = set(deployment["settings"]["providers"]), deployment["version"]
    if own := providers - {CPU, CUDA, TRT}:
        return [f"# onnxruntime {version}, built with {own.pop()}; the one on PyPI lacks it"]
    return [f"onnxruntime{'-gpu' * (CUDA in providers)}=={version}"]


class Runner:
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self._runtime, self._folder, self._deployment = onnxruntime, folder, deployment
        self._settings = settings = deployment["settings"]
        names = sorted(settings["providers"], key=lambda name: (name == CPU, name != TRT))
        self._providers = {name: self._provider_options(name) for name in names}
        if CUDA in names and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()
        if TRT in names and deployment["precision"] == "fp32":
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        # Runs of one session share its weights, but also its thread pool and its CUDA stream.
        self._shared = names == [CPU] and settings["intra_op_num_threads"] == 1
        self.sessions: list[Any] = []

    def lane(self) -> Callable[..., Any]:
        if not (self._shared and self.sessions):
            self.sessions.append(self._open())
        return functools.partial(self.sessions[-1].run, None)

    def _open(self) -> Any:
        runtime, settings = self._runtime, self._settings
        options, level = runtime.SessionOptions(), settings["optimize"].upper()
        level = "ORT_DISABLE_ALL" if level == "OFF" else f"ORT_ENABLE_{level}"
        options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
        options.intra_op_num_threads = settings["intra_op_num_threads"]
        options.log_severity_level = 3
        options.add_free_dimension_override_by_name("batch", self._deployment["batch"])
        for key in (key for key in settings if "." in key):
            options.add_session_config_entry(key, settings[key])
        graph = str(self._folder / "model.onnx")
        session = runtime.InferenceSession(graph, options, providers=[*self._providers.items()])
        if lacking := set(self._providers) - set(session.get_providers()):
            raise RuntimeError(f"{lacking.pop()} did not load. See requirements.txt")
        session.disable_fallback()
        return session

    def _provider_options(self, name: str) -> dict[str, str]:
        reported, precision = self._settings["providers"][name], self._deployment["precision"]
        options = {key: reported[key] for key in CHOSEN if key in reported}
        if name == TRT:
            cache = str(self._folder / "trt-cache")  # the first call compiles into it
            options |= {
                "trt_fp16_enable": str(precision in ("fp16", "int8")),
                "trt_int8_enable": str(precision == "int8"),
                "trt_engine_cache_enable": "True",
                "trt_engine_cache_path": cache,
                "trt_timing_cache_enable": "True",
                "trt_timing_cache_path": cache,
            }
        return options
