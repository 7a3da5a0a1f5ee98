"""The statistics of a float graph's tensors on the calibration items."""

import math
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from infer_bench.data.inputs import Inputs, Sample
from infer_bench.models import graphs, ort_profile
from infer_bench.models.histogram import Histogram
from infer_bench.models.ort_session import plain_session, session_options
from infer_bench.quantize import layers, smoothing
from infer_bench.quantize.layers import ANY_VALUE, Interval
from infer_bench.quantize.spans import is_restorer
from infer_bench.workers.server import heartbeat

_CALLS_FOR_PEAKS = 32
# Past this a sigmoid is within a tenth of an INT8 step of 0 or 1.
_GATE_END = 8.0
_PROBABILITY_END = 16.0  # and here within FP32's step of 1


@dataclass(frozen=True)
class Statistics:
    histograms: dict[str, Histogram]
    means: dict[tuple[str, int], np.ndarray]  # of each channel, by tensor and channel axis


@dataclass(frozen=True)
class Calibrator:
    items: Inputs
    fixed_batch: int | None
    scratch: Path
    threads: int

    def peaks(self, model: onnx.ModelProto) -> dict[str, np.ndarray]:
        """The largest magnitude in each channel of the tensors that smoothing can even out."""
        found = smoothing.prepared(model.graph)
        axes = {span.activated: layers.input_channel_axis(span.takers[0]) for span in found}
        if not axes:
            return {}
        size, peaks = self.fixed_batch or 1, dict[str, np.ndarray]()
        feeds = (self.items.batch(at, size) for at in self.items.spread(size, _CALLS_FOR_PEAKS))
        for name, values in self._tensors(model, axes, feeds):
            peak = np.abs(_by_channel(values, axes[name])).max((0, 2), initial=0)
            peaks[name] = np.maximum(peaks.get(name, 0), np.nan_to_num(peak, posinf=0))
        return peaks

    def statistics(
        self, model: onnx.ModelProto, tensors: Collection[str], feeding: Collection[str]
    ) -> Statistics:
        """`feeding` are the tensors that some layer depends on."""
        readers, constants = graphs.readers(model.graph), graphs.constants(model.graph)
        outputs = {value.name for value in model.graph.output}
        histograms, axes = {}, {}
        for name in tensors:
            nodes = readers.get(name, [])
            ends = _effective_range(name, readers, constants, feeding)
            histograms[name] = Histogram() if name in outputs else Histogram(*ends)
            biased = (node for node in nodes if node.op_type in ("Conv", "Gemm"))
            axes[name] = set(map(layers.input_channel_axis, biased))
        sums: dict[tuple[str, int], np.ndarray] = {}
        counts: dict[tuple[str, int], int] = {}
        feeds = self.items.calibration_batches(self.fixed_batch)
        for name, values in self._tensors(model, tensors, feeds):
            histograms[name].add(values)
            for axis in axes[name]:
                channels, key = _by_channel(values, axis), (name, axis)
                sums[key] = sums.get(key, 0) + channels.sum((0, 2)).astype("f8")
                counts[key] = counts.get(key, 0) + channels.shape[0] * channels.shape[2]
        return Statistics(histograms, {key: sums[key] / max(counts[key], 1) for key in sums})

    def macs(self, model: onnx.ModelProto) -> dict[str, float]:
        """The multiply-adds of each node in one call, by the node's name."""
        feed = self.items.batch(0, self.fixed_batch or 1)
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            kernels = ort_profile.run_plain(graphs.write_copy(model, Path(folder)), feed)
        return {kernel.name: kernel.work.macs for kernel in kernels}

    def _tensors(
        self, model: onnx.ModelProto, names: Collection[str], feeds: Iterable[Sample]
    ) -> Iterator[tuple[str, np.ndarray]]:
        graph = model.graph
        made, own = sorted(graphs.made(graph).intersection(names)), len(graph.output)
        given = {value.name for value in graph.output}
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            graph.output.extend(onnx.ValueInfoProto(name=n) for n in made if n not in given)
            file = graphs.write_copy(model, Path(folder))
            del graph.output[own:]
            # Fusions are of no use where most tensors are outputs, and take long on a deep graph.
            session = plain_session(file, session_options("off", self.threads))
            for feed in feeds:
                heartbeat("calibrating")
                yield from ((name, feed[name]) for name in feed if name in names)
                if made:
                    yield from zip(made, session.run(made, feed), strict=True)


def _by_channel(values: np.ndarray, axis: int) -> np.ndarray:
    """The values on three axes, of which the channels are the second."""
    axis %= values.ndim
    before, after = math.prod(values.shape[:axis]), math.prod(values.shape[axis + 1 :])
    return values.reshape(before, values.shape[axis], after)


def _ramp(slope: float, offset: float) -> Interval:
    """Where a HardSigmoid rises, less under a step at the top, so that its foot is on a level."""
    if slope <= 0:
        return ANY_VALUE
    top = 255 * offset / math.ceil(255 * offset) if 0 < offset < 1 else 1
    return -offset / slope, (top - offset) / slope


def _effective_range(
    tensor: str,
    readers: Mapping[str, list[onnx.NodeProto]],
    constants: layers.Constants,
    feeding: Collection[str],
) -> Interval:
    """The values that a tensor's readers tell apart. A range need not reach past them.

    Before a SiLU, half of a range can go on negative values that all come out as 0.
    """
    nodes = readers.get(tensor, [])
    gates = {node.output[0]: node for node in nodes if node.op_type in layers.GATES}
    gates |= {readers[node.output[0]][0].output[0]: node for node in filter(is_restorer, nodes)}

    def of(node: onnx.NodeProto) -> Interval:
        if is_restorer(node):
            least = float(numpy_helper.to_array(constants[node.input[1]]).min())
            low, high = _effective_range(node.output[0], readers, constants, feeding)
            return low / least, high / least
        if node.op_type == "Sigmoid":
            end = _GATE_END if node.output[0] in feeding else _PROBABILITY_END
            return -end, end
        if node.op_type == "HardSigmoid":
            return _ramp(*layers.hard_sigmoid(node))
        if node.op_type == "HardSwish":
            return -3, math.inf
        if node.op_type == "Mul" and (own := gates.keys() & node.input):
            return of(gates[own.pop()])[0], math.inf
        is_data = node.input[0] == tensor
        return (layers.clip_bounds(node, constants) if is_data else None) or ANY_VALUE

    ends = [of(node) for node in nodes] or [ANY_VALUE]
    return min(0, *(low for low, _ in ends)), max(0, *(high for _, high in ends))
