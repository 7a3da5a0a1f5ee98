"""Copies that stop ONNX Runtime from running a layer at another precision than the one it has."""

from collections.abc import Collection

import onnx
from onnx import helper

from infer_bench.models import graphs
from infer_bench.models.names import Names
from infer_bench.quantize import layers


def keep_in_float(graph: onnx.GraphProto, kept: Collection[str]) -> None:
    """It quantises a float layer that it finds between DQ and Q."""
    makers = graphs.makers(graph)

    def follows_a_rounding(node: onnx.NodeProto) -> bool:
        # It moves Q and DQ through these operators.
        source = graphs.source_of(node.input[0], makers, layers.MOVING)
        return source is not None and source.op_type == "DequantizeLinear"

    floats = (n for n in graph.node if n.name in kept and n.op_type in graphs.MULTIPLYING)
    _copy_inputs(graph, {node.name for node in floats if follows_a_rounding(node)})


def keep_in_int8(graph: onnx.GraphProto, kept: Collection[str]) -> None:
    """A product before a Relu or a Clip gets an integer kernel only if a Q then does their work."""
    makers, readers = graphs.makers(graph), graphs.readers(graph)
    constants = graphs.constants(graph)

    def hides_a_product(clip: onnx.NodeProto) -> bool:
        layer = makers.get(clip.input[0])
        if not (layer and layer.name in kept and layer.op_type in layers.PRODUCTS):
            return False
        after = [node.op_type for node in readers.get(clip.output[0], [])]
        # Rounding the zero point can take a range past any other lower bound.
        from_zero = (layers.clip_bounds(clip, constants) or layers.ANY_VALUE)[0] == 0
        return len(after) == 1 and not (from_zero and after == ["QuantizeLinear"])

    clips = (node for node in graph.node if node.op_type in layers.CLIPPING)
    _copy_inputs(graph, {node.name for node in clips if hides_a_product(node)})


def _copy_inputs(graph: onnx.GraphProto, readers: Collection[str]) -> None:
    """The runtime would remove an Identity, so the copy is a Sum of one tensor."""
    if not readers:
        return
    names, nodes = Names(graph), []
    for node in graph.node:
        if node.name in readers:
            result, name = names.new(f"{node.output[0]}/in_float"), names.new(f"{node.name}/copy")
            nodes.append(helper.make_node("Sum", [node.input[0]], [result], name))
            node.input[0] = result
        nodes.append(node)
    graphs.set_nodes(graph, nodes)
