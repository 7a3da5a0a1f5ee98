"""Move the scale of outsize channels into the next layer's weights. The function stays the same.

An INT8 activation has one scale for all its channels, so one huge channel leaves the others no
levels. ReLU and pooling commute with a positive factor, so a layer can divide a channel by what the
next one multiplies it by. This is cross-layer equalisation, of the outsize channels alone.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from infer_bench.models import graphs
from infer_bench.quantize import smoothing

_LAYERS = ("Conv", "Gemm", "MatMul")
_COMMUTING = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Identity")
_FLATTENING = ("Flatten", "Reshape")
_OUTSIZE = 4  # times the median channel, or that much under it


def equalise(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the layers whose channels were moved."""
    tensors, moved = {tensor.name: tensor for tensor in graph.initializer}, []
    for first, second in _pairs(graph):
        gives, takes = (numpy_helper.to_array(tensors[n.input[1]]).copy() for n in (first, second))
        biases = {name: numpy_helper.to_array(tensors[name]) for name in first.input[2:] if name}
        rows = gives.swapaxes(0, graphs.output_axis(first))
        columns = _by_input_channel(second, takes, len(rows))
        if columns is None or any(bias.shape != (len(rows),) for bias in biases.values()):
            continue
        given = np.square(rows, dtype="f8").reshape(len(rows), -1).sum(1)
        given += sum(np.square(bias, dtype="f8") for bias in biases.values())
        factors = _factors(given, np.square(columns, dtype="f8").sum((1, 3)).ravel())
        if (factors == 1).all():
            continue
        rows /= factors.reshape(-1, *[1] * (rows.ndim - 1))
        columns *= factors.reshape(len(columns), 1, -1, 1)
        changed = {first.input[1]: gives, second.input[1]: takes}
        for name, values in (changed | {n: bias / factors for n, bias in biases.items()}).items():
            graphs.assign(tensors[name], values)
        moved.append(first)
    return moved


def _factors(given: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """A factor for each channel, from its energy in both layers. Powers of two change no digit."""
    live = (given > 0) & (taken > 0) & np.isfinite(given + taken)
    factors = np.ones(len(given), "f4")
    if live.any():
        octaves = np.log2(given[live] / taken[live]) / 4
        octaves -= np.median(octaves)
        factors[live] = 2 ** np.where(abs(octaves) >= np.log2(_OUTSIZE), np.round(octaves), 0)
    return factors


def _pairs(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, onnx.NodeProto]]:
    """Layers that follow one another, where nothing else sees their weights or what is between."""
    readers, outputs = graphs.readers(graph), {value.name for value in graph.output}
    floats = (t for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT)
    weights = {tensor.name: len(tensor.dims) for tensor in floats}

    def is_layer(node: onnx.NodeProto) -> bool:
        own = all(name in weights and len(readers[name]) == 1 for name in node.input[1:] if name)
        if not own or node.op_type not in _LAYERS or graphs.setting(node, "transA"):
            return False
        return node.op_type == "Conv" or weights[node.input[1]] == 2

    for first in filter(is_layer, graph.node):
        node, flat = first, False
        while len(readers.get(node.output[0], ())) == 1 and node.output[0] not in outputs:
            node = readers[node.output[0]][0]
            if is_layer(node):
                convolves = (first.op_type == "Conv", node.op_type == "Conv")
                if convolves == (True, False) if flat else convolves[0] == convolves[1]:
                    yield first, node
                break
            flat = flat or node.op_type in _FLATTENING
            if node.op_type not in _COMMUTING + _FLATTENING and not smoothing.is_multiplier(node):
                break


def _by_input_channel(node: onnx.NodeProto, weight: np.ndarray, count: int) -> np.ndarray | None:
    """`weight` seen as groups × outputs × channels × the rest, if it takes `count` channels."""
    groups, rows = graphs.setting(node, "group", 1), weight.swapaxes(0, graphs.output_axis(node))
    if rows.shape[1] * groups % count:
        return None
    view = rows.reshape(groups, len(rows) // groups, count // groups, -1)
    return view if np.shares_memory(view, weight) else None
