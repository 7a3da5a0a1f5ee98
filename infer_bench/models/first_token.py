"""A classifier reads only its first token, so its last layers need not compute the others."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_bench.models import graphs
from infer_bench.models.names import Names

_ELEMENTWISE = ("Add", "Div", "Erf", "Gelu", "Mul", "Pow", "Relu", "Sigmoid", "Sub", "Tanh")
_RANK = 3  # batch, token, channel


def drop_unread_tokens(graph: onnx.GraphProto) -> None:
    """The graph must declare its tensors' ranks, as PyTorch's exporter does."""
    constants, readers, types = (
        graphs.constants(graph),
        graphs.readers(graph),
        graphs.declared_types(graph),
    )
    outputs = {value.name for value in graph.output}

    def has_tokens(name: str) -> bool:
        return name not in constants and name in types and len(types[name].shape.dim) == _RANK

    def picks_the_first(node: onnx.NodeProto) -> bool:
        index = constants.get(node.input[-1]) if node.op_type == "Gather" else None
        on_tokens = index and graphs.setting(node, "axis") == 1 and has_tokens(node.input[0])
        return bool(index and on_tokens and not numpy_helper.to_array(index).any())

    def takes_each_alone(node: onnx.NodeProto) -> bool:
        ranks = [len(constants[name].dims) for name in node.input if name in constants]
        if not all(has_tokens(name) or name in constants for name in node.input):
            return False
        if node.op_type == "MatMul":
            return node.input[1] in constants and ranks == [2]
        by_channel = node.op_type == "LayerNormalization" and graphs.setting(node, "axis", -1) == -1
        return (by_channel or node.op_type in _ELEMENTWISE) and max(ranks, default=0) <= 1

    picking = {node.output[0] for node in graph.node if picks_the_first(node)}
    shortened: set[str] = set()  # the tensors that will hold one token
    for node in reversed(graph.node):
        own = [each for each in node.output if each]
        read = {reader.output[0] for name in own for reader in readers.get(name, ())}
        is_inner = len(own) == 1 and own[0] not in outputs
        if read and read <= picking | shortened and is_inner and takes_each_alone(node):
            shortened.add(own[0])
    names, nodes, firsts = Names(graph), [], dict[str, str]()
    ends = [names.constant(f"first_token/{n}", np.array([n])) for n in (0, 1) if shortened]
    for node in graph.node:
        for position, name in enumerate(node.input if node.output[0] in shortened else ()):
            if has_tokens(name) and name not in shortened:
                if name not in firsts:
                    firsts[name] = first = names.new(f"{name}/first_token")
                    nodes.append(helper.make_node("Slice", [name, *ends, ends[1]], [first], first))
                node.input[position] = firsts[name]
        nodes.append(node)
    graphs.set_nodes(graph, nodes)
    graphs.remove_where(graph.value_info, lambda value: value.name in shortened)
