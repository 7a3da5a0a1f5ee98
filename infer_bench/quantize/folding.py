"""Bring a graph into the form that is quantised. What it computes stays the same."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from infer_bench.models import graphs
from infer_bench.models.names import Names, name_nodes
from infer_bench.models.ort_session import plain_session, session_options
from infer_bench.models.recipes import Int8Recipe
from infer_bench.quantize import layers, smoothing, symmetric

PER_CHANNEL_OPSET, _HARD_SWISH_OPSET = 13, 14


def folded(
    model: onnx.ModelProto,
    recipe: Int8Recipe | None,
    scratch: Path,
    like: onnx.GraphProto | None = None,
) -> onnx.ModelProto:
    """With no recipe, the graph is only folded. `like` is an INT8 graph to line up with."""
    # ONNX Runtime moves transposes to where its own kernels like them, and OpenVINO's do not.
    left_out = "TransposeOptimizer" if recipe and recipe.fused else ""
    result = _fold(graphs.raise_opset(model, _opset(recipe)), left_out, scratch)
    graph = result.graph
    name_nodes(graph)
    if not recipe:
        return result
    # Folding frees names, and the layers of the original are still known by them.
    names = Names(graph)
    names.taken |= Names(model.graph).taken
    give_layers_their_own_biases(graph, names)
    if recipe.fused:
        _join_hard_swishes(graph)
    smoothing.prepare(graph, recipe, names, like)
    return result


def _opset(recipe: Int8Recipe | None) -> int:
    if recipe and recipe.symmetric:
        return symmetric.OPSET
    return _HARD_SWISH_OPSET if recipe and recipe.fused else PER_CHANNEL_OPSET


def _fold(model: onnx.ModelProto, left_out: str, scratch: Path) -> onnx.ModelProto:
    """Fold constants and batch normalisation in, so that each layer's weights are one tensor."""
    options = session_options("basic")
    options.optimized_model_filepath = str(scratch / "basic.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "basic.data"
    )
    options.add_session_config_entry("session.disable_prepacking", "1")  # it is never run
    options.add_session_config_entry("optimization.disable_specified_optimizers", left_out)
    plain_session(graphs.write(model, scratch), options)
    onnx.shape_inference.infer_shapes_path(scratch / "basic.onnx")
    result = graphs.read(scratch / "basic.onnx")
    used = {*graphs.ONNX_DOMAINS, *(node.domain for node in graphs.all_nodes(result.graph))}
    graphs.remove_where(result.opset_import, lambda each: each.domain not in used)
    return result


def give_layers_their_own_biases(graph: onnx.GraphProto, names: Names) -> None:
    """Each bias gets one value for each channel, which has a scale and a correction of its own."""
    constants, readers = graphs.constants(graph), graphs.readers(graph)
    for node in graph.node:
        if node.op_type not in ("Conv", "Gemm") or len(node.input) < 3:
            continue
        if constants.keys() >= {*node.input[1:]}:
            weight, bias = (constants[name] for name in node.input[1:])
            width = weight.dims[graphs.output_axis(node)]
            is_own = list(bias.dims) == [width] and len(readers[node.input[2]]) == 1
            if not is_own and math.prod(bias.dims[:-1]) == 1:
                flat = np.resize(numpy_helper.to_array(bias), width)
                node.input[2] = names.constant(f"{node.output[0]}/bias", flat)
    graphs.drop_unread(graph)


def _join_hard_swishes(graph: onnx.GraphProto) -> None:
    """Folding spells each out as a gate and a product, which OpenVINO would not fuse."""
    readers, outputs = graphs.readers(graph), {value.name for value in graph.output}
    nodes = []
    for node in graph.node:
        if node.op_type == "HardSigmoid" and node.output[0] not in outputs:
            product, *others = readers.get(node.output[0], [node])
            own = product.op_type == "Mul" and node.input[0] in product.input and not others
            if own and np.allclose(layers.hard_sigmoid(node), (1 / 6, 1 / 2)):
                product.op_type = "HardSwish"
                product.input[:] = node.input
                continue
        nodes.append(node)
    graphs.set_nodes(graph, nodes)
