"""A graph made ready for the quantiser, and which of its nodes a recipe puts in INT8."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.quantization import QuantType

from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.models import graphs
from infer_bench.models.ort_session import plain_session, session_options
from infer_bench.models.recipes import Int8Recipe
from infer_bench.quantize import symmetric

_PER_CHANNEL_OPSET = 13
# Integer matrix products can give floats directly, which spares the logits a rounding.
_GIVE_FLOATS = ("Gemm", "MatMul")
# Between quantised convolutions these stay in INT8 too, which saves two conversions each.
_GLUE = ("Relu", "Clip", "Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool")


def folded(model: onnx.ModelProto, recipe: Int8Recipe, scratch: Path) -> onnx.ModelProto:
    opset = symmetric.OPSET if recipe.symmetric else _PER_CHANNEL_OPSET
    return _fold(graphs.raise_opset(model, opset), scratch)


def choose(
    graph: onnx.GraphProto, recipe: Int8Recipe, in_float: Collection[str] = ()
) -> list[onnx.NodeProto]:
    """`in_float` are the names of nodes to leave out."""
    if recipe.symmetric:
        return [node for node in symmetric.choose_nodes(graph) if node.name not in in_float]
    return _with_glue(graph, in_float)


def rounds_its_output(node: onnx.NodeProto, recipe: Int8Recipe) -> bool:
    return not recipe.symmetric and node.op_type not in _GIVE_FLOATS


def settings(nodes: list[onnx.NodeProto], recipe: Int8Recipe) -> dict[str, Any]:
    """For ONNX Runtime's quantiser."""
    operators = sorted({node.op_type for node in nodes})
    return {
        "op_types_to_quantize": operators,
        "nodes_to_quantize": [node.name for node in nodes],
        "reduce_range": recipe.seven_bit_weights,
        "activation_type": QuantType.QInt8 if recipe.signed_activations else QuantType.QUInt8,
        "weight_type": QuantType.QInt8,
        "extra_options": symmetric.options(operators)
        if recipe.symmetric
        else {"OpTypesToExcludeOutputQuantization": list(_GIVE_FLOATS)},
    }


def _fold(model: onnx.ModelProto, scratch: Path) -> onnx.ModelProto:
    """Constants and batch normalisation folded in, so that each layer's weights are one tensor."""
    options = session_options("basic")
    options.optimized_model_filepath = str(scratch / "basic.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "basic.data"
    )
    graphs.write(model, scratch)
    plain_session(scratch / GRAPH_FILE, options)
    onnx.shape_inference.infer_shapes_path(scratch / "basic.onnx")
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
            width = weight.dims[0 if graphs.setting(node, "transB") else 1]
            if list(bias.dims) != [width] and math.prod(bias.dims[:-1]) == 1:
                flat = np.resize(numpy_helper.to_array(bias), width)
                node.input[2] = f"{node.output[0]}/bias"
                graph.initializer.append(numpy_helper.from_array(flat, node.input[2]))


def _with_glue(graph: onnx.GraphProto, in_float: Collection[str]) -> list[onnx.NodeProto]:
    """The layers with weights, and the glue between convolutions.

    Attention's masks and a detector's box arithmetic are no such glue, and stay in float.
    """
    weights = graphs.constants(graph)
    feeds_a_layer: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in graphs.MULTIPLYING or feeds_a_layer.intersection(node.output):
            feeds_a_layer.update(node.input)
    chosen, in_int8 = [], set()
    for node in (node for node in graph.node if node.name not in in_float):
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
