"""What the quantiser knows of operators: how layers hold their weights, and what others do."""

import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from infer_bench.models import graphs

Constants = Mapping[str, onnx.TensorProto]
Interval = tuple[float, float]
ANY_VALUE = (-math.inf, math.inf)

PRODUCTS = ("Gemm", "MatMul")
CLIPPING = ("Relu", "Clip")
GATES = ("Sigmoid", "HardSigmoid")
AVERAGING = ("AveragePool", "GlobalAveragePool")
# These give values of their first input unchanged, so they work on integers as they are.
MOVING = (
    *("MaxPool", "Resize", "Split", "Slice"),
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten"),
)


def has_int8_kernel(node: onnx.NodeProto, weights: Constants) -> bool:
    weight = weights.get(node.input[1]) if node.op_type in graphs.MULTIPLYING else None
    if weight is None or weight.data_type != onnx.TensorProto.FLOAT or 0 in weight.dims:
        return False
    # A stack of matrices, or a vector, has no axis for one scale to each output channel.
    return node.input[0] not in weights and (node.op_type != "MatMul" or len(weight.dims) == 2)


def is_depthwise(node: onnx.NodeProto, weight: onnx.TensorProto) -> bool:
    groups = graphs.setting(node, "group", 1)
    return node.op_type == "Conv" and groups > 1 and weight.dims[:2] == [groups, 1]


def has_channel_axis(node: onnx.NodeProto) -> bool:
    """The output channels of a grouped ConvTranspose lie along no one axis of its weight."""
    return node.op_type != "ConvTranspose" or graphs.setting(node, "group", 1) == 1


def moves_values(node: onnx.NodeProto) -> bool:
    if node.op_type == "Resize":
        return all(each.s == b"nearest" for each in node.attribute if each.name == "mode")
    return node.op_type in MOVING and (node.op_type == "Split" or len(node.output) == 1)


def clip_bounds(node: onnx.NodeProto, constants: Constants) -> Interval | None:
    """A Relu's or a Clip's bounds, if they are constant and hold 0, as any INT8 range does."""
    if node.op_type == "Relu":
        return 0, math.inf
    if node.op_type != "Clip" or not constants.keys() >= {*filter(None, node.input[1:])}:
        return None
    ends = list(ANY_VALUE)
    for position, name in enumerate(node.input[1:]):
        if name:
            ends[position] = numpy_helper.to_array(constants[name]).item()
    return (ends[0], ends[1]) if ends[0] <= 0 <= ends[1] else None


def hard_sigmoid(node: onnx.NodeProto) -> tuple[float, float]:
    """The node's slope and offset."""
    given = {each.name: each.f for each in node.attribute}
    return given.get("alpha", 0.2), given.get("beta", 0.5)


def input_channel_axis(node: onnx.NodeProto) -> int:
    if node.op_type in PRODUCTS:
        return 0 if graphs.setting(node, "transA") else -1
    return 1


def input_channels(node: onnx.NodeProto, weight: onnx.TensorProto) -> int:
    return weight.dims[1 - graphs.output_axis(node)] * graphs.setting(node, "group", 1)


def by_input_channel(node: onnx.NodeProto, weight: np.ndarray) -> np.ndarray:
    """A view of a Conv's or a product's weight as groups × outputs × inputs × the kernel."""
    groups, rows = graphs.setting(node, "group", 1), weight.swapaxes(0, graphs.output_axis(node))
    return rows.reshape(groups, len(rows) // groups, rows.shape[1], -1)
