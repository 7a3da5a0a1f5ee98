"""TensorRT's time on the GPU for each layer of a plan, from IProfiler."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat, cast

import numpy as np

from infer_bench.core.serialization import from_plain
from infer_bench.engines.base import Engine, Feed, Job
from infer_bench.engines.kernels import LAYOUT, PRECISION, Kernel, Profile, ProfiledSession, typical
from infer_bench.engines.trt import evidence
from infer_bench.engines.trt.settings import PlanSettings

if TYPE_CHECKING:
    from infer_bench.engines.trt.inspected import InspectedSession

_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|$|\[ONNX)")
_FUSION = re.compile(r" \+ | \|\| |PWN\(|, |\)")
_QUANTISER = re.compile(r"(Q|Deq)uantizeLinear|^graph_(in|out)put_cast")


def _recorder() -> Any:
    """The class is defined late, since only loading a plan settles which library is in use."""
    from infer_bench.engines.trt.session.library import trt

    class Recorder(trt.IProfiler):
        def __init__(self) -> None:
            trt.IProfiler.__init__(self)
            self.calls: list[list[tuple[str, float]]] = []

        def report_layer_time(self, layer_name: str, ms: SupportsFloat) -> None:
            self.calls[-1].append((layer_name, float(ms)))

    return Recorder()


class ProfiledPlan(ProfiledSession):
    def __init__(self, engine: Engine, job: Job, folder: Path) -> None:
        # A captured CUDA graph reports no layers. The plan is the same without one.
        target = replace(job.target, options=job.target.options | {"cuda-graph": "off"})
        self._session = cast("InspectedSession", engine.load(replace(job, target=target), folder))
        self._recorder = _recorder()
        self._session.context.profiler = self._recorder  # each launch waits, and then reports

    def __call__(self, feed: Feed) -> Sequence[np.ndarray]:
        self._recorder.calls.append([])
        return self._session(feed)

    def start_profile(self) -> None:
        self._recorder.calls.clear()

    def end_profile(self, feed: Feed, calls_ms: Sequence[float]) -> Profile:
        report = self._session.report()
        layers = {layer.get("Name"): layer for layer in evidence.read_layers(report)}
        plan = from_plain(PlanSettings, self._session.settings)
        calls = [
            [read_kernel(name, ms, layers.get(name, {}), plan) for name, ms in call]
            for call in self._recorder.calls
        ]
        return typical(calls_ms, calls)


def read_kernel(name: str, ms: float, layer: evidence.Layer, plan: PlanSettings) -> Kernel:
    nodes = _ONNX_LAYER.findall(layer.get("Metadata", "")) or [*filter(None, _FUSION.split(name))]
    read, written = (
        next(map(evidence.tensor_type, layer.get(side, [])), evidence.UNKNOWN)
        for side in ("Inputs", "Outputs")
    )
    if kind := evidence.product_kind(layer):
        precision = evidence.product_precision(layer, kind, plan)
        return Kernel(name, kind, precision, ms, None, tuple(nodes))
    operator, converts = layer.get("LayerType", "unknown"), None
    if name.startswith("Reformatting CopyNode"):  # it has the names of the layer that it feeds
        return Kernel(name, operator, read, ms, LAYOUT if read == written else PRECISION)
    if all(map(_QUANTISER.search, nodes)):
        converts = PRECISION
    elif operator == "Reformat":
        converts = LAYOUT if read == written else PRECISION
    return Kernel(name, operator, read, ms, converts, tuple(nodes))
