"""OpenVINO's time for each node of its execution graph, from its performance counters."""

import re
import statistics
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.core.errors import Unsupported
from infer_bench.engines.base import Engine, Feed, Job
from infer_bench.engines.kernels import LAYOUT, PRECISION, Kernel, Profile, ProfiledSession
from infer_bench.engines.openvino.evidence import OpenVinoSession, describe

_DISTURBED = 1.1  # a turn that is slower than the median by this factor is left out
_NO_LAYER = ("input", "output", "const", "constant", "parameter", "result")
_QUANTISER = re.compile(r"(Q|Deq)uantizeLinear|FakeQuantize|^(Multiply|Subtract|Convert)_\d+$")


class ProfiledOpenVino(OpenVinoSession, ProfiledSession):
    def __init__(self, engine: Engine, job: Job, folder: Path) -> None:
        if job.target.device.startswith("npu"):
            raise Unsupported("OpenVINO does not say which layers an NPU's kernels hold")
        super().__init__(job, folder)
        self._calls = 0

    def __call__(self, feed: Feed) -> Sequence[np.ndarray]:
        self._calls += 1
        return super().__call__(feed)

    def start_profile(self) -> None:
        self._readings = [(self._calls, self._totals_ms())]

    def end_turn(self) -> None:
        self._readings.append((self._calls, self._totals_ms()))

    def end_profile(self, feed: Feed, calls_ms: Sequence[float]) -> Profile:
        """Single calls cannot be told apart in the counters, so whole turns are left out."""
        first, turns = self._readings[0][0], list(pairwise(self._readings))
        times_ms = [calls_ms[start - first : end - first] for (start, _), (end, _) in turns]
        most_ms = _DISTURBED * statistics.median(map(statistics.fmean, times_ms))
        kept_ms: list[float] = []
        totals_ms: dict[str, float] = {}
        for ((_, before), (_, after)), turn_ms in zip(turns, times_ms, strict=True):
            if statistics.fmean(turn_ms) <= most_ms:
                kept_ms += turn_ms
                for name, ms in after.items():
                    totals_ms[name] = totals_ms.get(name, 0) + ms - before.get(name, 0)
        emulated = self._emulated()
        nodes = {n.get_friendly_name(): n for n in self.compiled.get_runtime_model().get_ops()}
        kernels = (
            _kernel(nodes[name], max(ms, 0) / len(kept_ms), emulated)
            for name, ms in totals_ms.items()
            if name in nodes
        )
        return Profile(statistics.fmean(kept_ms), tuple(filter(None, kernels)))

    def _config(self) -> dict[str, Any]:
        return super()._config() | {"PERF_COUNT": True}

    def _totals_ms(self) -> dict[str, float]:
        """A counter gives its mean over every call so far, the slow first ones included."""
        return {
            counter.node_name: counter.real_time.total_seconds() * 1e3 * self._calls
            for counter in self._request.profiling_info
            if counter.status == counter.Status.EXECUTED
        }


def _kernel(node: Any, ms: float, emulated: str | None) -> Kernel | None:
    name, about = node.get_friendly_name(), describe(node, emulated)
    if about["kind"] in _NO_LAYER:
        return None
    origins = [origin for origin in about["originalLayersNames"].split(",") if origin]
    converts = _converts(node, about["kind"], origins)
    return Kernel(name, about["layerType"], about["precision"], ms, converts, (*origins, name))


def _converts(node: Any, kind: str, origins: list[str]) -> str | None:
    if kind == "reorder":
        same_type = node.input(0).get_element_type() == node.output(0).get_element_type()
        return LAYOUT if same_type else PRECISION
    if kind == "transpose":
        return LAYOUT
    only_scales = kind in ("subgraph", "eltwise", "multiply", "subtract") and origins
    if only_scales and all(map(_QUANTISER.search, origins)):
        return PRECISION
    return PRECISION if kind in ("convert", "fakequantize", "quantize") else None
