"""Even out the channels of a layer's input, where the engine can do that at little cost.

An INT8 tensor has one scale, so a few large channels leave the others no levels. Each channel is
multiplied by a factor before it is rounded, and the weights that read it are divided by the same.
This is SmoothQuant (Xiao et al., 2023).
"""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_bench.models import graphs
from infer_bench.models.names import Names
from infer_bench.models.recipes import Int8Recipe
from infer_bench.quantize import layers

_MARK = "infer_bench: evens out channels"  # in a node's doc_string
_LEAST_PEAK_RATIO = 2  # times the median channel, which the largest must be
_SMALLEST = 1 / 32  # of the largest channel


def is_multiplier(node: onnx.NodeProto) -> bool:
    return node.doc_string == _MARK


def add_multipliers(graph: onnx.GraphProto, recipe: Int8Recipe, names: Names) -> None:
    """Add multipliers of 1 before the layers that can take other factors into their weights."""
    if recipe.symmetric:
        return
    weights, readers, makers = graphs.constants(graph), graphs.readers(graph), graphs.makers(graph)

    def can_take_factors(node: onnx.NodeProto, tensor: str) -> bool:
        if not layers.has_int8_kernel(node, weights) or node.input[0] != tensor:
            return False
        return len(readers[node.input[1]]) == 1 and not graphs.setting(node, "transA")

    def takers(tensor: str) -> list[onnx.NodeProto]:
        able = [node for node in readers[tensor] if can_take_factors(node, tensor)]
        if all(node.op_type in layers.PRODUCTS for node in able):
            return able
        # Between convolutions it is free only as a part of the kernel that gives the tensor.
        moved = tensor in makers and makers[tensor].op_type in (*layers.MOVING, "Concat")
        depthwise = [node for node in able if layers.is_depthwise(node, weights[node.input[1]])]
        return able if recipe.fused and not moved and depthwise == readers[tensor] else []

    nodes, seen = [], set()
    for node in graph.node:
        if node.op_type in graphs.MULTIPLYING and (tensor := node.input[0]) not in seen:
            seen.add(tensor)
            if found := takers(tensor):
                weight = weights[found[0].input[1]]
                ones = np.ones(layers.input_channels(found[0], weight), "f4")
                if found[0].op_type == "Conv":
                    ones = ones.reshape(1, -1, *[1] * (len(weight.dims) - 2))
                factors = names.constant(f"{tensor}_QuantizeLinear_factors", ones)
                evened = names.new(f"{tensor}_QuantizeLinear_evened")
                name = names.new(f"{tensor}_QuantizeLinear_even")
                nodes.append(helper.make_node("Mul", [tensor, factors], [evened], name, _MARK))
                seen.add(evened)
                for reader in found:
                    reader.input[0] = evened
        nodes.append(node)
    graphs.set_nodes(graph, nodes)


def multipliers(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, list[onnx.NodeProto]]]:
    """Each multiplier, with the layers that read it."""
    readers = graphs.readers(graph)
    return ((n, readers[n.output[0]]) for n in graph.node if is_multiplier(n))


def choose_factors(
    graph: onnx.GraphProto, peaks: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """`peaks` holds the largest magnitude in each channel of each multiplier's output."""
    weights, found = graphs.constants(graph), {}
    for multiplier, readers in multipliers(graph):
        peak = peaks[multiplier.output[0]]
        matrices = [
            layers.by_input_channel(node, numpy_helper.to_array(weights[node.input[1]]))
            for node in readers
        ]
        taken = np.max([np.abs(matrix).max((1, 3)).ravel() for matrix in matrices], 0)
        if not (peak.any() and taken.any()):
            continue
        # A channel that was quiet on these items may not be so on others.
        peak, taken = (np.maximum(side, side.max() * _SMALLEST) for side in (peak, taken))
        # A depthwise filter has a scale of its own, so its weights lose nothing by any factor.
        factors = 1 / peak if readers[0].op_type == "Conv" else np.sqrt(taken / peak)
        factors /= np.median(factors)
        if factors.min() < 1 / _LEAST_PEAK_RATIO:
            found[multiplier.input[1]] = factors.astype("f4")
    return found


def factors_in(quantised: onnx.GraphProto) -> dict[str, np.ndarray]:
    constants = graphs.constants(quantised)
    used = (node.input[1] for node in quantised.node if is_multiplier(node))
    return {name: numpy_helper.to_array(constants[name]).ravel() for name in used}


def set_factors(graph: onnx.GraphProto, factors: Mapping[str, np.ndarray]) -> None:
    """`factors` are keyed by the names of their constants. Those that are not given become 1."""
    tensors = graphs.constants(graph)
    for multiplier, readers in multipliers(graph):
        constant = tensors[multiplier.input[1]]
        old = numpy_helper.to_array(constant).ravel()
        new = factors.get(constant.name, np.ones_like(old))
        if (new == old).all():
            continue
        graphs.assign(constant, new.reshape(constant.dims))
        for node in readers:
            weight = numpy_helper.to_array(tensors[node.input[1]]).copy()
            view = layers.by_input_channel(node, weight)
            view *= (old / new).reshape(len(view), 1, -1, 1)
            graphs.assign(tensors[node.input[1]], weight)
