"""Other spellings for what ncnn's converter cannot take. What the graph computes stays the same."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_bench.models import graphs
from infer_bench.models.names import Names


def pool_strided_slices(model: onnx.ModelProto) -> None:
    """ncnn slices without steps. Over a picture, a step is a pooling with a window of one pixel."""
    graph = model.graph
    if not any(node.op_type == "Slice" and len(node.input) == 5 for node in graph.node):
        return
    types = graphs.declared_types(
        onnx.shape_inference.infer_shapes(graphs.without_weights(model)).graph
    )
    constants, names, nodes = graphs.constants(graph), Names(graph), []
    for node in graph.node:
        nodes.append(node)
        if node.op_type != "Slice" or len(node.input) < 5 or node.input[4] not in constants:
            continue
        source, steps = types.get(node.input[0]), numpy_helper.to_array(constants[node.input[4]])
        if not source or len(source.shape.dim) != 4 or source.elem_type != onnx.TensorProto.FLOAT:
            continue
        if node.input[3] not in constants or steps.min() < 1 or steps.max() == 1:
            continue
        strides = np.ones(4, int)
        strides[numpy_helper.to_array(constants[node.input[3]])] = steps
        if max(strides[:2]) > 1:
            continue
        result, node.output[0] = node.output[0], names.new(f"{node.output[0]}/cropped")
        node.input[4] = names.constant(f"{result}/steps", np.ones_like(steps))
        window = {"kernel_shape": [1, 1], "strides": strides[2:].tolist()}
        nodes.append(helper.make_node("MaxPool", [node.output[0]], [result], **window))
    graphs.set_nodes(graph, nodes)


def feed_as_floats(graph: onnx.GraphProto) -> None:
    """ncnn has no casts. An input that is only ever cast to floats is fed as floats."""
    readers = graphs.readers(graph)
    for value in graph.input:
        casts = readers.get(value.name, [])
        if casts and all(
            node.op_type == "Cast" and graphs.setting(node, "to") == onnx.TensorProto.FLOAT
            for node in casts
        ):
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
            for node in casts:
                node.op_type = "Identity"
                node.ClearField("attribute")
