"""What TensorRT's INT8 recipe does differently: Q/DQ on layers' inputs only, and FP16 elsewhere."""

import math

import onnx

from infer_bench.models import graphs
from infer_bench.quantize import layers

OPSET = 19  # the first in which Q/DQ take FP16
_LONGEST_SHAPE_CONSTANT = 64


def choose_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The layers with weights, and the residual additions, which fuse only with an INT8 input."""
    weights = graphs.constants(graph)
    # TensorRT wants one scale for each output channel, which some weights have no axis for.
    weighted = [
        n for n in graph.node if layers.has_int8_kernel(n, weights) and layers.has_channel_axis(n)
    ]
    convolved = {node.output[0] for node in weighted if node.op_type == "Conv"}
    shapes = _shapes(graph)
    residuals = [
        node
        for node in graph.node
        if node.op_type == "Add"
        and convolved & set(node.input)
        and not weights.keys() & node.input
        and not _broadcasts([shapes[name] for name in node.input if name in shapes])
    ]
    return weighted + residuals


def _shapes(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """Infer them on a copy without the weights' values, which may not fit in one message."""
    helper = onnx.helper
    small = [each for each in graph.initializer if math.prod(each.dims) <= _LONGEST_SHAPE_CONSTANT]
    outline = helper.make_graph(graph.node, "outline", graph.input, [], small)
    large = (each for each in graph.initializer if math.prod(each.dims) > _LONGEST_SHAPE_CONSTANT)
    graphs.declare_as_inputs(outline, large)
    # The graph's own opset may be later, and the newest knows every operator.
    versions = {node.domain: 1 for node in graphs.all_nodes(graph)}
    versions[""] = onnx.defs.onnx_opset_version()
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    model = helper.make_model(outline, opset_imports=opsets)
    types = graphs.declared_types(onnx.shape_inference.infer_shapes(model).graph)
    return {n: [d.dim_value for d in t.shape.dim] for n, t in types.items() if t.HasField("shape")}


def _broadcasts(shapes: list[list[int]]) -> bool:
    """Such a sum is no residual, and TensorRT refuses to quantise a scalar. 0 is an open size."""
    if len(shapes) < 2:
        return [] in shapes
    first, second = shapes
    return len(first) != len(second) or any(
        a != b and 1 in (a, b) for a, b in zip(first, second, strict=True)
    )


def rounded_tensors(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> set[str]:
    """The inputs of `nodes`, but for one convolution's output to each sum, which fuses with it."""
    makers, readers = graphs.makers(graph), graphs.readers(graph)
    outputs, rounded = {value.name for value in graph.output}, set()

    def fuses(name: str) -> bool:
        convolved = name in makers and makers[name].op_type == "Conv"
        return convolved and len(readers[name]) == 1 and name not in outputs

    for node in nodes:
        if node.op_type == "Add":
            rounded |= set(node.input) - {next(filter(fuses, node.input), None)}
        else:
            rounded.add(node.input[0])
    return rounded
