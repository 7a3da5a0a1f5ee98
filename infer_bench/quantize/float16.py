"""A graph that computes in FP16, between FP32 inputs and outputs."""

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

from infer_bench.models import graphs


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    _constants_as_weights(model.graph)
    # The converter would define an input that is also an output twice.
    inputs = {value.name for value in model.graph.input}
    passed = [(n, value) for n, value in enumerate(model.graph.output) if value.name in inputs]
    for position, _ in reversed(passed):
        del model.graph.output[position]
    half = convert_float_to_float16(
        model, keep_io_types=True, disable_shape_infer=graphs.is_large(model)
    )
    for position, value in passed:
        half.graph.output.insert(position, value)
    graphs.sort_nodes(half.graph)  # its casts are appended at the end
    graphs.name_nodes(half.graph)
    return half


def _constants_as_weights(graph: onnx.GraphProto) -> None:
    """The converter leaves Resize's scales in FP32 only if they are weights with no value_info."""
    for node in [n for n in graph.node if n.op_type == "Constant" and n.attribute[0].HasField("t")]:
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
    weights = {tensor.name for tensor in graph.initializer}
    for position in reversed(range(len(graph.node))):
        if graph.node[position].output[0] in weights:
            del graph.node[position]
    for position in reversed(range(len(graph.value_info))):
        if graph.value_info[position].name in weights:
            del graph.value_info[position]
