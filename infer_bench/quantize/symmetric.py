"""What TensorRT's INT8 recipe does differently: Q/DQ on layers' inputs only, and FP16 elsewhere."""

import math
from collections import Counter
from typing import Any

import onnx

from infer_bench.models import graphs
from infer_bench.quantize.float16 import to_float16

OPSET = 19  # the first in which Q/DQ take FP16
_LONGEST_SHAPE_CONSTANT = 64


def choose_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The layers with weights, and the residual additions, which fuse only with an INT8 input."""
    weights = graphs.constants(graph)
    layers = [node for node in graph.node if _has_int8_kernel(node, weights)]
    convolved = {node.output[0] for node in layers if node.op_type == "Conv"}
    shapes = _shapes(graph)
    residuals = [
        node
        for node in graph.node
        if node.op_type == "Add"
        and convolved & set(node.input)
        and not weights.keys() & node.input
        and not _broadcasts([shapes[name] for name in node.input if name in shapes])
    ]
    return layers + residuals


def _has_int8_kernel(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> bool:
    """TensorRT wants one scale for each output channel, which some weights have no axis for."""
    if node.op_type not in graphs.MULTIPLYING or node.input[1] not in weights:
        return False
    if node.op_type == "ConvTranspose":
        return graphs.setting(node, "group", 1) == 1
    return node.op_type != "MatMul" or len(weights[node.input[1]].dims) == 2


def _shapes(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """Inferred on a copy without the weights' values, which may not fit in one message."""
    helper = onnx.helper
    small = [each for each in graph.initializer if math.prod(each.dims) <= _LONGEST_SHAPE_CONSTANT]
    declared = {each.name for each in (*small, *graph.input)}
    large = [
        helper.make_tensor_value_info(each.name, each.data_type, each.dims)
        for each in graph.initializer
        if each.name not in declared
    ]
    outline = helper.make_graph(graph.node, "outline", [*graph.input, *large], [], small)
    # The graph's own opset may be later, and the newest knows every operator.
    versions = {node.domain: 1 for node in graphs.all_nodes(graph)}
    versions[""] = onnx.defs.onnx_opset_version()
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    model = helper.make_model(outline, opset_imports=opsets)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    return {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*inferred.input, *inferred.value_info)
        if value.type.tensor_type.HasField("shape")
    }


def _broadcasts(shapes: list[list[int]]) -> bool:
    """Such a sum is no residual, and TensorRT refuses to quantise a scalar. 0 is an open size."""
    if len(shapes) < 2:
        return [] in shapes
    first, second = shapes
    return len(first) != len(second) or any(
        a != b and 1 in (a, b) for a, b in zip(first, second, strict=True)
    )


def options(operators: list[str]) -> dict[str, Any]:
    return {
        "ActivationSymmetric": True,
        "QuantizeBias": False,
        "AddQDQPairToWeight": True,
        "OpTypesToExcludeOutputQuantization": operators,
    }


def finish(model: onnx.ModelProto) -> onnx.ModelProto:
    _join_residuals(model.graph)
    _drop_leftovers(model.graph)
    return to_float16(model)


def _join_residuals(graph: onnx.GraphProto) -> None:
    """Take the Q/DQ out from between a convolution and the addition that it should fuse with."""
    makers = graphs.makers(graph)
    readers = Counter(name for node in graphs.all_nodes(graph) for name in node.input)
    readers.update(output.name for output in graph.output)
    spare = []
    for add in (node for node in graph.node if node.op_type == "Add"):
        for position, name in enumerate(add.input):
            dequantize = makers.get(name)
            if not dequantize or dequantize.op_type != "DequantizeLinear" or readers[name] > 1:
                continue
            quantize = makers[dequantize.input[0]]
            layer = makers.get(quantize.input[0])
            if layer and layer.op_type == "Conv":
                add.input[position] = quantize.input[0]
                spare += [quantize, dequantize]
                break
    for node in spare:
        graph.node.remove(node)


def _drop_leftovers(graph: onnx.GraphProto) -> None:
    """Unread scales, and declared types of constants, which the FP16 pass would make untrue."""
    needed = {name for node in graphs.all_nodes(graph) for name in node.input}
    needed.update(value.name for value in (*graph.input, *graph.output))
    made = {name for node in graph.node for name in node.output}
    for entries, kept in ((graph.initializer, needed), (graph.value_info, made)):
        for index in reversed(range(len(entries))):
            if entries[index].name not in kept:
                del entries[index]
