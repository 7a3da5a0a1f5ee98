"""Later operators, written with those of opset 13."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from infer_bench.core.errors import Unsupported
from infer_bench.models.names import Names


class Expansion:
    """The nodes that replace one. The last takes its name and its output."""

    def __init__(
        self,
        node: onnx.NodeProto,
        names: Names,
        dtype: np.dtype,
        declared: onnx.TypeProto.Tensor | None,
    ) -> None:
        self.node, self.x, self._names, self._dtype = node, node.input[0], names, dtype
        self.rank = len(declared.shape.dim) if declared else 0  # 0 if it is not known
        self.attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self._nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._names.new(f"{self.node.name}_{operator}")
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def number(self, value: float) -> str:
        return self._names.constant(f"{self.node.name}_number", np.array(value, self._dtype))

    def index(self, value: int) -> str:
        return self._names.constant(f"{self.node.name}_index", np.array([value], np.int64))

    def finished(self) -> list[onnx.NodeProto]:
        self._nodes[-1].name, self._nodes[-1].output[0] = self.node.name, self.node.output[0]
        return self._nodes


def _hard_swish(e: Expansion) -> None:
    e.add("Mul", e.x, e.add("HardSigmoid", e.x, alpha=1 / 6, beta=0.5))


def _mish(e: Expansion) -> None:
    e.add("Mul", e.x, e.add("Tanh", e.add("Softplus", e.x)))


def _gelu(e: Expansion) -> None:
    if e.attributes.get("approximate") == b"tanh":
        cubed = e.add("Mul", e.add("Pow", e.x, e.number(3)), e.number(0.044715))
        inner = e.add("Mul", e.add("Add", e.x, cubed), e.number(math.sqrt(2 / math.pi)))
        curve = e.add("Tanh", inner)
    else:
        curve = e.add("Erf", e.add("Div", e.x, e.number(math.sqrt(2))))
    e.add("Mul", e.add("Mul", e.x, e.add("Add", curve, e.number(1))), e.number(0.5))


def _layer_normalization(e: Expansion) -> None:
    axis = e.attributes.get("axis", -1)
    if axis >= 0 and not e.rank:
        raise Unsupported(f"node '{e.node.name}' normalises a tensor whose rank is not known")
    axes = list(range(axis, 0 if axis < 0 else e.rank))
    centred = e.add("Sub", e.x, e.add("ReduceMean", e.x, axes=axes))
    variance = e.add("ReduceMean", e.add("Pow", centred, e.number(2)), axes=axes)
    deviation = e.add("Sqrt", e.add("Add", variance, e.number(e.attributes.get("epsilon", 1e-5))))
    scaled = e.add("Mul", e.add("Div", centred, deviation), e.node.input[1])
    if any(e.node.input[2:]):
        e.add("Add", scaled, e.node.input[2])


def _part_of_shape(e: Expansion) -> None:
    """TensorRT 8.2 would give the whole shape."""
    start, end = e.attributes.get("start", 0), e.attributes.get("end", 2**31 - 1)
    e.add("Slice", e.add("Shape", e.x), e.index(start), e.index(end))


EXPANSIONS: dict[str, Callable[[Expansion], None]] = {
    "Gelu": _gelu,
    "HardSwish": _hard_swish,
    "LayerNormalization": _layer_normalization,
    "Mish": _mish,
    "Shape": _part_of_shape,
}
