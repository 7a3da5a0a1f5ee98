"""A graph that computes in FP16, between FP32 inputs and outputs."""

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

from infer_bench.models import graphs


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    half = convert_float_to_float16(
        model, keep_io_types=True, disable_shape_infer=graphs.is_large(model)
    )
    graphs.sort_nodes(half.graph)  # its casts are appended at the end
    graphs.name_nodes(half.graph)
    return half
