"""A graph that computes in FP16, between FP32 inputs and outputs."""

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

from infer_bench.models import graphs


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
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
