"""The range that a graph keeps each of its tensors within, whatever the inputs are."""

import math
from collections.abc import Sequence

import onnx
from onnx import numpy_helper

from infer_bench.models import graphs

Range = tuple[float, float]
_ANY: Range = (-math.inf, math.inf)
_UNIT = ("Sigmoid", "HardSigmoid", "Softmax")
# These pick among the values of their first input, or average them.
_WITHIN = (
    *graphs.KEEPS_VALUES,
    *("Gather", "GatherElements", "GatherND", "Slice", "Split", "Expand", "Resize", "TopK"),
    *("ReduceMax", "ReduceMin", "ReduceMean", "MaxPool", "AveragePool"),
    *("GlobalMaxPool", "GlobalAveragePool", *graphs.ROUNDING),
)
_SMALL_CONSTANT = 64  # values


def in_unit_range(graph: onnx.GraphProto) -> set[str]:
    """The tensors that stay within 0 to 1, such as a sigmoid's after any pooling."""
    ranges: dict[str, Range] = {}
    for name, tensor in graphs.constants(graph).items():
        is_at_hand = not onnx.external_data_helper.uses_external_data(tensor)
        if is_at_hand and 0 < math.prod(tensor.dims) <= _SMALL_CONSTANT:
            values = numpy_helper.to_array(tensor)
            if values.dtype.kind in "fiu":
                ranges[name] = float(values.min()), float(values.max())
    for node in (node for node in graph.node if node.input):
        found = _range_of(node, [ranges.get(name, _ANY) for name in node.input])
        ranges |= dict.fromkeys(node.output[: None if node.op_type == "Split" else 1], found)
    return {name for name, (low, high) in ranges.items() if low >= -1e-6 and high <= 1 + 1e-6}


def _range_of(node: onnx.NodeProto, inputs: Sequence[Range]) -> Range:
    operator, (low, high) = node.op_type, inputs[0]
    lows, highs = zip(*inputs[operator == "Where" :], strict=True)
    match operator:
        case _ if operator in _UNIT:
            return 0, 1
        case _ if operator in _WITHIN:
            return low, high
        case "Concat" | "Mean" | "Where":
            return min(lows), max(highs)
        case "Max":
            return max(lows), max(highs)
        case "Min":
            return min(lows), min(highs)
        case "Relu":
            return max(low, 0), max(high, 0)
        case "Tanh":
            return math.tanh(low), math.tanh(high)
        case "Clip":  # before opset 11, its limits are attributes
            limits = {each.name: each.f for each in node.attribute}
            (least, _), (_, most) = [*inputs[1:], _ANY, _ANY][:2]
            return max(low, limits.get("min", least)), min(high, limits.get("max", most))
        case "Add" | "Sum":
            return sum(lows), sum(highs)
        case "Sub":
            return low - highs[1], high - lows[1]
        case "Mul" if all(map(math.isfinite, (*lows, *highs))):
            products = [a * b for a in inputs[0] for b in inputs[1]]
            return min(products), max(products)
        case "Div" if low >= 0 and lows[1] > 0:
            return low / highs[1], high / lows[1]
    return _ANY
