"""Whether an ONNX graph is in floats, or is quantised, and how."""

import math
import re
from collections import Counter

import onnx

from infer_bench.core.precision import Precision, StoredForm
from infer_bench.models import graphs
from infer_bench.models.graphs import ROUNDING

_QUANTISED = (
    r"(Dequantize|Quantize|DynamicQuantize|QLinear|QGemm|QAttention).*"
    r"|.*(Integer|NBits|Bnb4|BlockQuantized).*"
)
_PACKED_WEIGHTS = r".*(NBits|Bnb4|BlockQuantized)"
_HALF, _FLOAT, _DOUBLE = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE


def stored_form(graph: onnx.GraphProto) -> StoredForm:
    """Only the weights' sizes and types are read, and not their values."""
    tensors = graphs.all_constants(graph)
    values: Counter[int] = Counter()
    for tensor in tensors.values():
        values[tensor.data_type] += math.prod(tensor.dims)
    floats = Precision.FP16 if values[_HALF] > values[_FLOAT] + values[_DOUBLE] else Precision.FP32
    quantised = [node for node in graphs.all_nodes(graph) if re.fullmatch(_QUANTISED, node.op_type)]
    if not quantised:
        return StoredForm(floats)
    if any("DynamicQuantize" in node.op_type for node in quantised):
        return StoredForm.dynamic()
    bits = _weight_bits(quantised, tensors)
    return StoredForm.weight_only(bits, floats) if bits else StoredForm(Precision.INT8)


def _weight_bits(nodes: list[onnx.NodeProto], tensors: dict[str, onnx.TensorProto]) -> int | None:
    """The commonest width of the quantised weights, or None if an activation is quantised too."""
    rounded = {n.output[0] for n in nodes if n.op_type in ROUNDING and n.input[0] in tensors}
    widths: Counter[int] = Counter()
    for node in nodes:
        if re.fullmatch(_PACKED_WEIGHTS, node.op_type):
            widths[graphs.setting(node, "bits", 4)] += 1
        elif node.op_type not in ROUNDING or not (
            node.input[0] in tensors or node.input[0] in rounded
        ):
            return None
        elif node.op_type == "DequantizeLinear":
            typed = (tensors[name] for name in node.input[::2] if name in tensors)
            kind = next((onnx.TensorProto.DataType.Name(t.data_type) for t in typed), "UINT8")
            width = re.search(r"\d+", kind)
            if kind != "INT32":  # a bias
                widths[int(width[0]) if width else 8] += 1
    return widths.most_common(1)[0][0] if widths else None
