"""The kinds of network for which the vendors' docs recommend other settings."""

from collections import Counter

import onnx

from infer_bench.models import graphs

_ATTENTION = ("Softmax", "Attention", "MultiHeadAttention")
# Exporters spell SiLU with Sigmoid, GELU with Erf or Tanh, and Mish with Softplus.
_NOT_RELU = (
    *("Celu", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu"),
    *("Selu", "Sigmoid", "Softplus", "Swish", "Tanh"),
)


def is_transformer(graph: onnx.GraphProto) -> bool:
    """A convolutional network with one block of attention is none."""
    count = Counter(node.op_type for node in graph.node)
    attended = graphs.downstream(graph, lambda node: node.op_type in _ATTENTION)
    return count["MatMul"] + count["Gemm"] > count["Conv"] and _feed_a_layer(graph, attended)


def has_other_activations(graph: onnx.GraphProto) -> bool:
    """Than ReLU and ReLU6, between its layers. A sigmoid on the outputs does not count."""
    clipped = {node.output[0] for node in graph.node if node.op_type == "Clip"}

    def activates(node: onnx.NodeProto) -> bool:
        if node.op_type in ("Mul", "Div"):  # hard-swish, before ONNX had an operator for it
            return not clipped.isdisjoint(node.input)
        return node.op_type in _NOT_RELU

    return _feed_a_layer(graph, graphs.downstream(graph, activates))


def _feed_a_layer(graph: onnx.GraphProto, tensors: set[str]) -> bool:
    layers = (node for node in graph.node if node.op_type in graphs.MULTIPLYING)
    return any(tensors.intersection(layer.input) for layer in layers)
