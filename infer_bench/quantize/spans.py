"""The stretches of a graph in which each channel can be scaled, with the outputs unchanged."""

from dataclasses import dataclass, field

import onnx

from infer_bench.models import graphs
from infer_bench.quantize import layers

_RECTIFYING = ("Relu", "LeakyRelu")
_POOLING = ("MaxPool", *layers.AVERAGING)
# The doc_string of a Mul that takes the factors off again, for a gate.
RESTORER = "infer_bench: restores channels"


def is_restorer(node: onnx.NodeProto) -> bool:
    return node.doc_string == RESTORER


@dataclass
class Span:
    """The giver's weights multiply each channel by a factor, and the takers' divide by it."""

    giver: onnx.NodeProto
    tensors: list[str]  # that have the factors
    activated: str  # the giver's output, or that of the activation which alone reads it
    takers: list[onnx.NodeProto] = field(default_factory=list)
    # The gate of a SiLU or a hard-swish, or the restorer before it. A gate needs the true values.
    gate: onnx.NodeProto | None = None


class Spans:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.weights, self.readers = graphs.constants(graph), graphs.readers(graph)
        self._outputs = {value.name for value in graph.output}

    def can_take(self, node: onnx.NodeProto, tensor: str) -> bool:
        if not layers.has_int8_kernel(node, self.weights) or node.input[0] != tensor:
            return False
        own = len(self.readers[node.input[1]]) == 1 and tensor not in node.input[1:]
        return own and not graphs.setting(node, "transA")

    def is_depthwise(self, node: onnx.NodeProto) -> bool:
        return layers.is_depthwise(node, self.weights[node.input[1]])

    def width(self, layer: onnx.NodeProto) -> int:
        return self.weights[layer.input[1]].dims[graphs.output_axis(layer)]

    def after(self, layer: onnx.NodeProto) -> Span | None:
        """The span from a layer to the next ones, if nothing else would see its factors."""
        if not self._can_give(layer):
            return None
        span = Span(layer, scaled := [layer.output[0]], layer.output[0])
        for tensor in scaled:
            if tensor in self._outputs:
                return None
            for node in self.readers.get(tensor, []):
                if self.can_take(node, tensor) and self._has_same_channels(layer, node):
                    span.takers.append(node)
                elif self._is_gate(node) and tensor == layer.output[0] and not span.gate:
                    span.gate = node
                elif _commutes(node, layer) and sum(name in scaled for name in node.input) == 1:
                    scaled.append(node.output[0])
                else:
                    return None
        first = [n.op_type for n in self.readers.get(scaled[0], []) if not self._is_gate(n)]
        if len(first) == 1 and first[0] in (("Mul",) if span.gate else _RECTIFYING):
            span.activated = scaled[1]
        return span if span.takers else None

    def _can_give(self, node: onnx.NodeProto) -> bool:
        if node.op_type == "ConvTranspose" or not layers.has_int8_kernel(node, self.weights):
            return False
        stored = list(filter(None, node.input[1:]))
        own = all(name in self.weights and len(self.readers[name]) == 1 for name in stored)
        return own and all(self.weights[name].dims == [self.width(node)] for name in stored[1:])

    def _has_same_channels(self, giver: onnx.NodeProto, taker: onnx.NodeProto) -> bool:
        gives, takes = (self.weights[node.input[1]] for node in (giver, taker))
        alike = len(gives.dims) == len(takes.dims) and taker.op_type != "ConvTranspose"
        return alike and layers.input_channels(taker, takes) == self.width(giver)

    @staticmethod
    def _is_gate(node: onnx.NodeProto) -> bool:
        return node.op_type in layers.GATES or is_restorer(node)


def _commutes(node: onnx.NodeProto, giver: onnx.NodeProto) -> bool:
    """Whether a positive factor on a channel of one input comes out on the same channel."""
    pools = node.op_type in _POOLING and giver.op_type == "Conv" and len(node.output) == 1
    return pools or node.op_type in (*_RECTIFYING, "Mul")
