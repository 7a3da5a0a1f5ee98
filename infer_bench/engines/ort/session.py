"""An ONNX Runtime session. It needs no infer-bench: a sweep times it, and `--deploy` copies it."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Providers = dict[str, dict[str, str]]  # with their options, in order of preference
CPU, CUDA, TRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
# The runtime reports all of a provider's options. These were set, and the others are defaults.
CHOSEN = ("device_id", "use_tf32", "num_of_threads", "enable_fast_math")
PROFILE = tuple(f"trt_profile_{end}_shapes" for end in ("min", "opt", "max"))


def requirements(deployment: dict[str, Any]) -> list[str]:
    providers, version = set(deployment["settings"]["providers"]), deployment["version"]
    if own := providers - {CPU, CUDA, TRT}:
        return [f"# onnxruntime {version}, built with {own.pop()}; the one on PyPI lacks it"]
    package = "onnxruntime-gpu" if CUDA in providers else "onnxruntime"
    return [f"{package}=={version}"]


def any_thread(deployment: dict[str, Any]) -> bool:
    """Other providers keep a thread pool or a GPU context for each thread that calls them."""
    return list(deployment["settings"]["providers"]) == [CPU]


class Runner:
    def __init__(
        self, folder: Path, deployment: dict[str, Any], providers: Providers | None = None
    ) -> None:
        """A sweep offers `providers`, and notes which load. Otherwise the measured ones must."""
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self._runtime, self._graph = onnxruntime, folder / "model.onnx"
        self._batch, self._settings = deployment["batch"], deployment["settings"]
        self._fills_batches = all("most_shape" not in spec for spec in deployment["inputs"])
        all_must_load = providers is None
        if providers is None:
            providers = _measured_providers(folder, deployment)
        self._providers = {**providers, CPU: {}}
        if TRT in self._providers and deployment["precision"] == "fp32":
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # the provider has no option for this
        if CUDA in self._providers and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip installs them
        self.session = self._open(self._options())
        self._has_a_lane = False
        lacking = set(self._providers) - set(self.session.get_providers())
        if lacking and all_must_load:
            raise RuntimeError(f"{lacking.pop()} did not load. See requirements.txt")

    def __call__(self, feed: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        return self.session.run(None, feed)

    def lane(self) -> Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]:
        # Runs of one session share its weights, but also its thread pool and its CUDA stream.
        shares = list(self._providers) == [CPU] and self._settings["intra_op_num_threads"] == 1
        if shares or not self._has_a_lane:
            self._has_a_lane = True
            return self
        return functools.partial(self._open(self._options()).run, None)

    def _options(self) -> Any:
        options, level = self._runtime.SessionOptions(), self._settings["optimize"].upper()
        level = "ORT_DISABLE_ALL" if level == "OFF" else f"ORT_ENABLE_{level}"
        options.graph_optimization_level = getattr(self._runtime.GraphOptimizationLevel, level)
        options.intra_op_num_threads = self._settings["intra_op_num_threads"]
        options.log_severity_level = 3
        # A fixed batch lets the optimiser fold shape arithmetic, as it can for the other engines.
        if self._fills_batches or self._batch == 1:
            options.add_free_dimension_override_by_name("batch", self._batch)
        for key, value in self._settings.items():
            if "." in key:
                options.add_session_config_entry(key, value)
        return options

    def _open(self, options: Any) -> Any:
        providers = list(self._providers.items())
        session = self._runtime.InferenceSession(str(self._graph), options, providers=providers)
        session.disable_fallback()  # else a failing call moves to the CPU, unnoticed
        return session


def tensorrt_options(precision: str, plans: Path, timings: Path) -> dict[str, str]:
    """The provider compiles on the first call, and keeps its work in these two folders."""
    return {
        "trt_fp16_enable": str(precision in ("fp16", "int8")),
        "trt_int8_enable": str(precision == "int8"),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(plans),
        "trt_timing_cache_enable": "True",
        "trt_timing_cache_path": str(timings),
    }


def _measured_providers(folder: Path, deployment: dict[str, Any]) -> Providers:
    reported = deployment["settings"]["providers"]
    providers = {
        name: {key: reported[name][key] for key in (*CHOSEN, *PROFILE) if reported[name].get(key)}
        for name in sorted(reported, key=lambda name: (name == CPU, name != TRT))
    }
    if TRT in providers:
        cache = folder / "trt-cache"
        providers[TRT] |= tensorrt_options(deployment["precision"], cache, cache)
    return providers
