"""A Q/DQ graph as MNN's converter wants it: a float graph, and a table of its layers' scales.

The converter reads Q/DQ nodes too, but crashes on those of ResNet-18 and MobileNetV2.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_bench.models import graphs

_LAYERS = ("Conv", "Gemm", "MatMul")  # MNN makes a convolution of each, if its weights are fixed
_OWN_BOUNDS = ("Relu", "Clip", "Sigmoid", "HardSigmoid", "Softmax")
_COPYING = ("MaxPool", "Concat", *graphs.KEEPS_VALUES, *graphs.ROUNDING)
_LOWEST = -128
_RELU6_TOP = 6.001

Constants = dict[str, onnx.TensorProto]


@dataclass(frozen=True)
class _Rounding:
    """A Q and its DQ. Two are equal if their integers mean the same."""

    source: str = field(compare=False)  # the tensor before them
    scale: float
    zero_point: int  # of signed integers

    def entry(self, name: str, pooled: set["_Rounding"]) -> list[dict[str, Any]]:
        if self not in pooled:
            return [{"name": name, "scales": [self.scale], "zero_point": self.zero_point}]
        # On x86, MNN's max pooling takes negative integers for the largest. So use only 0 to 127.
        zero = (self.zero_point - _LOWEST) // 2
        return [{"name": name, "scales": [2 * self.scale], "zero_point": zero, "clamp_min": 0}]


def take_out_scales(graph: onnx.GraphProto) -> dict[str, Any]:
    """Remove the Q/DQ nodes from `graph`, and give the table of the layers that they enclosed."""
    constants, makers = graphs.constants(graph), graphs.makers(graph)
    rounded = dict(filter(None, (_rounding(node, makers, constants) for node in graph.node)))
    _absorb_relus(graph, rounded)
    outputs, pooled = {output.name for output in graph.output}, _pooled(graph, rounded)
    results = {own.source: name for name, own in rounded.items() if own.source not in outputs}
    table, in_table = [], set()
    for node in (each for each in graph.node if each.op_type in _LAYERS):
        data, result = node.input[0], results.get(node.output[0])
        if data in rounded and result and (scales := _weight_scales(node, makers, constants)):
            weights = {"name": node.input[1], "scales": scales, "clamp_min": -127}
            layer = {"input": rounded[data].entry(data, pooled), "weight": [weights]}
            names = (node.output[0], result)  # the second, once an activation is fused into it
            table += [layer | {"output": rounded[result].entry(n, pooled)} for n in names]
            if _stays_whole(node, constants[makers[node.input[1]].input[0]]):
                in_table |= {data, result}
    for node in graph.node:
        if node.output[0] in rounded:
            node.CopyFrom(_activation(graph, node.output[0], rounded, makers, in_table))
    _widen_weights(graph, constants)
    _keep_interpolation_in_float(graph)
    graphs.drop_unused_nodes(graph)
    graphs.drop_unread(graph)
    return {"version": "0.0.0", "algo": [{"type": "QUANTIZE", "quant_params": {"layer": table}}]}


def _absorb_relus(graph: onnx.GraphProto, rounded: dict[str, _Rounding]) -> None:
    """Let a rounding from zero stand for the ReLU before it, so that it is the layer's own."""
    makers, readers = graphs.makers(graph), graphs.readers(graph)
    outputs = {output.name for output in graph.output}
    for name, own in rounded.items():
        relu = makers.get(own.source)
        if not relu or relu.op_type != "Relu" or own.zero_point != _LOWEST:
            continue
        layer, ends = makers.get(relu.input[0]), (relu.input[0], own.source)
        is_free = all(len(readers[each]) == 1 and each not in outputs for each in ends)
        if layer and layer.op_type in _LAYERS and is_free:
            rounded[name] = replace(own, source=relu.input[0])


def _pooled(graph: onnx.GraphProto, rounded: dict[str, _Rounding]) -> set[_Rounding]:
    """The roundings that a max pooling may get, since MNN hands them on through mere copies."""
    reached = {node.input[0] for node in graph.node if node.op_type == "MaxPool"}
    for node in graph.node:
        if node.op_type in _COPYING and reached.intersection(node.input):
            reached.update(node.output)
    return {rounded[name] for name in reached & rounded.keys()}


def _arrays(names: list[str], constants: Constants) -> list[np.ndarray]:
    """The values of these inputs, or none unless all are constant."""
    given = [name for name in names if name]
    if not constants.keys() >= {*given}:
        return []
    return [numpy_helper.to_array(constants[name]) for name in given]


def _rounding(
    node: onnx.NodeProto, makers: dict[str, onnx.NodeProto], constants: Constants
) -> tuple[str, _Rounding] | None:
    before = makers.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
    if not before or before.op_type != "QuantizeLinear":
        return None
    found, undone = (_arrays(each.input[1:], constants) for each in (before, node))
    if len(found) != 2 or found[0].size != 1 or found[1].dtype not in (np.int8, np.uint8):
        return None
    if [each.tolist() for each in found] != [each.tolist() for each in undone]:
        return None
    zero_point = found[1].item() + (_LOWEST if found[1].dtype == np.uint8 else 0)
    return node.output[0], _Rounding(before.input[0], found[0].item(), zero_point)


def _weight_scales(
    layer: onnx.NodeProto, makers: dict[str, onnx.NodeProto], constants: Constants
) -> list[float]:
    """A scale for each output channel, or none if the weights are not in a form that MNN takes."""
    node = makers.get(layer.input[1])
    if not (node and node.op_type == "DequantizeLinear"):
        return []
    if not (found := _arrays(list(node.input), constants)):
        return []
    (integers, scale, *zero_point), axis = found, graphs.output_axis(layer)
    is_scaled = any(each.name == "alpha" and each.f != 1 for each in layer.attribute)
    is_symmetric = integers.dtype == np.int8 and not np.any(zero_point)
    by_channel = scale.size == 1 or (scale.ndim == 1 and graphs.setting(node, "axis", 1) == axis)
    if is_scaled or integers.ndim < 2 or not (is_symmetric and by_channel):
        return []
    return np.broadcast_to(scale.ravel(), integers.shape[axis]).tolist()


def _stays_whole(layer: onnx.NodeProto, weights: onnx.TensorProto) -> bool:
    """The converter splits or reshapes other layers, and may then not find them in the table."""
    groups = graphs.setting(layer, "group", 1)
    is_plain = groups == 1 or weights.dims[:2] == [groups, 1]
    return layer.op_type == "Conv" and len(weights.dims) == 4 and is_plain


def _activation(
    graph: onnx.GraphProto,
    name: str,
    rounded: dict[str, _Rounding],
    makers: dict[str, onnx.NodeProto],
    in_table: set[str],
) -> onnx.NodeProto:
    """What replaces a Q and a DQ. A range from zero may stand for a ReLU, which floats need."""
    own, maker = rounded[name], makers.get(rounded[name].source)
    unchanged, top = helper.make_node("Identity", [own.source], [name]), 255 * own.scale
    if own.zero_point != _LOWEST or not maker or maker.op_type in _OWN_BOUNDS:
        return unchanged
    if maker.op_type == "Conv":  # the converter fuses these two into it
        if top > _RELU6_TOP:
            return helper.make_node("Relu", [own.source], [name])
        top = 6
    elif maker.op_type not in graphs.MULTIPLYING:
        data = maker.input if maker.op_type in ("Add", "Mul", "Concat") else maker.input[:1]
        is_positive = all(each in rounded and rounded[each].zero_point == _LOWEST for each in data)
        if is_positive or (maker.op_type == "Add" and in_table >= {name, *data}):
            return unchanged
    # A ReLU would be fused: a sum then ignores its zero point, and a Gemm loses its name.
    ends = {f"{name}_low": 0, f"{name}_high": top}
    graph.initializer.extend(numpy_helper.from_array(np.array(v, "f"), k) for k, v in ends.items())
    return helper.make_node("Clip", [own.source, *ends], [name])


def _widen_weights(graph: onnx.GraphProto, constants: Constants) -> None:
    """Store the rounded weights as floats. MNN rounds them again, to the same integers."""
    for node in (each for each in graph.node if each.op_type == "DequantizeLinear"):
        if (found := _arrays(list(node.input), constants)) and found[1].ndim <= 1:
            (integers, scale, *rest), axis = found, graphs.setting(node, "axis", 1)
            shape = [-1 if n == axis % integers.ndim else 1 for n in range(integers.ndim)]
            steps = integers.astype(np.float32) - (rest[0].reshape(shape) if rest else 0)
            floats = (steps * scale.reshape(shape)).astype(scale.dtype)
            graph.initializer.append(numpy_helper.from_array(floats, node.output[0]))
            node.output[0] += "_unread"


def _keep_interpolation_in_float(graph: onnx.GraphProto) -> None:
    """MNN's INT8 kernel ignores a change of scale. A Max on each side keeps the scales away."""
    nodes, floor = [], "lowest_float_for_mnn"
    for node in graph.node:
        if node.op_type != "Resize":
            nodes.append(node)
            continue
        source, result = node.input[0], node.output[0]
        node.input[0], node.output[0] = f"{result}_before", f"{result}_after"
        nodes += [helper.make_node("Max", [source, floor], node.input[:1]), node]
        nodes.append(helper.make_node("Max", [node.output[0], floor], [result]))
    graph.initializer.append(numpy_helper.from_array(np.array(np.finfo("f").min), floor))
    graphs.set_nodes(graph, nodes)
