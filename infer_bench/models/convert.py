"""The worker task that makes the FP16 or INT8 version of a graph."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from infer_bench.data.inputs import Inputs, Sample
from infer_bench.engines.ort import plain_session, session_options
from infer_bench.measure.server import heartbeat
from infer_bench.models import graphs, recipes, rounding, symmetric
from infer_bench.models.float16 import to_float16
from infer_bench.models.manifest import GRAPH_FILE, Manifest

_PER_CHANNEL_OPSET = 13
# Between quantised convolutions these stay in INT8 too, which saves two conversions each.
_GLUE = ("Relu", "Clip", "Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool")


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterator[Sample]) -> None:
        self._batches = batches

    def get_next(self) -> Sample | None:
        heartbeat()
        return next(self._batches, None)


def convert(
    graph: Path, model: Manifest, recipe: str, calibration: Path | None, folder: Path
) -> None:
    if recipe == recipes.FP16:
        graphs.write(to_float16(graphs.read(graph)), folder)
        return
    assert calibration
    batches = Inputs(calibration, model.inputs).calibration_batches(model.fixed_batch)
    with tempfile.TemporaryDirectory(dir=folder.resolve()) as scratch:
        tempfile.tempdir = scratch  # the quantiser's copies of the model can outgrow /tmp
        try:
            quantized = _quantize(graph, recipes.INT8[recipe], batches, Path(scratch))
        finally:
            tempfile.tempdir = None
    graphs.write(quantized, folder)


def _quantize(
    graph: Path, recipe: recipes.Int8Recipe, batches: Iterator[Sample], scratch: Path
) -> onnx.ModelProto:
    opset = symmetric.OPSET if recipe.symmetric else _PER_CHANNEL_OPSET
    folded = _folded(graphs.raise_opset(graphs.read(graph), opset), scratch)
    nodes = (
        symmetric.choose_nodes(folded.graph) if recipe.symmetric else _choose_nodes(folded.graph)
    )
    if not nodes:
        return folded  # the cell's evidence then says what stayed in float
    _balance_weights(folded.graph, nodes, recipe.highest_weight)
    operators = sorted({node.op_type for node in nodes})
    large, types = graphs.is_large(folded), quantization.QuantType
    (scratch / "folded").mkdir()
    quantization.quantize_static(
        graphs.write(folded, scratch / "folded"),
        scratch / "int8.onnx",
        _Calibration(batches),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=operators,
        nodes_to_quantize=[node.name for node in nodes],
        per_channel=True,
        reduce_range=recipe.seven_bit_weights,
        activation_type=types.QInt8 if recipe.signed_activations else types.QUInt8,
        weight_type=types.QInt8,
        use_external_data_format=large,
        # Integer matrix products can give floats directly, which spares the logits a rounding.
        extra_options=symmetric.options(operators)
        if recipe.symmetric
        else {"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
    )
    quantized = graphs.read(scratch / "int8.onnx")
    return symmetric.finish(quantized) if recipe.symmetric else quantized


def _balance_weights(graph: onnx.GraphProto, nodes: list[onnx.NodeProto], highest: int) -> None:
    kernels = {node.input[1] for node in nodes if node.op_type == "Conv"}
    for tensor in (tensor for tensor in graph.initializer if tensor.name in kernels):
        weight = rounding.balanced(onnx.numpy_helper.to_array(tensor), highest)
        tensor.CopyFrom(onnx.numpy_helper.from_array(weight, tensor.name))


def _folded(model: onnx.ModelProto, scratch: Path) -> onnx.ModelProto:
    """Constants and batch normalisation folded in, so that each layer's weights are one tensor."""
    options = session_options("basic")
    options.optimized_model_filepath = str(scratch / "basic.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "basic.data"
    )
    graphs.write(model, scratch)
    plain_session(scratch / GRAPH_FILE, options)
    folded = graphs.read(scratch / "basic.onnx")
    used = {"", "ai.onnx", *(node.domain for node in graphs.all_nodes(folded.graph))}
    imports = [each for each in folded.opset_import if each.domain in used]
    folded.ClearField("opset_import")
    folded.opset_import.extend(imports)
    graphs.name_nodes(folded.graph)
    _flatten_biases(folded.graph)
    return folded


def _flatten_biases(graph: onnx.GraphProto) -> None:
    """Gemm broadcasts its bias, but the quantiser needs one value for each channel."""
    known = graphs.constants(graph)
    for node in graph.node:
        if node.op_type == "Gemm" and len(node.input) == 3 and known.keys() >= {*node.input[1:]}:
            weight, bias = (known[name] for name in node.input[1:])
            transposed = any(a.name == "transB" and a.i for a in node.attribute)
            width = weight.dims[0 if transposed else 1]
            if list(bias.dims) != [width] and math.prod(bias.dims[:-1]) == 1:
                flat = np.resize(numpy_helper.to_array(bias), width)
                node.input[2] = f"{node.output[0]}/bias"
                graph.initializer.append(numpy_helper.from_array(flat, node.input[2]))


def _choose_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The layers with weights, and the glue between convolutions.

    Attention's masks and a detector's box arithmetic are no such glue, and stay in float.
    """
    weights = graphs.constants(graph)
    feeds_a_layer: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in graphs.MULTIPLYING or feeds_a_layer.intersection(node.output):
            feeds_a_layer.update(node.input)
    chosen, in_int8 = [], set()
    for node in graph.node:
        glue = (
            node.op_type in _GLUE
            and node.output[0] in feeds_a_layer
            and any(name in in_int8 for name in node.input)
            and (node.op_type == "Clip" or not any(name in weights for name in node.input))
        )
        weight = weights.get(node.input[1]) if node.op_type in graphs.MULTIPLYING else None
        # ONNX Runtime's integer product fails on a stack of matrices with a scale for each column.
        if glue or (weight and (node.op_type != "MatMul" or len(weight.dims) <= 2)):
            chosen.append(node)
            if glue or node.op_type == "Conv":
                in_int8.add(node.output[0])
    return chosen
