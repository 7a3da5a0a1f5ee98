"""The operators whose work follows the values of a graph's inputs, and not only their sizes."""

import onnx

from infer_bench.models import graphs

_FILTERS = ("NonMaxSuppression", "NonZero", "Unique")
_SEARCHES = ("TreeEnsemble", "BeamSearch", "GreedySearch")  # the start of their names


def operators(graph: onnx.GraphProto) -> tuple[str, ...]:
    varying = {each.name for each in graph.input} - {each.name for each in graph.initializer}
    return tuple(dict.fromkeys(_within(graph, varying)))


def _within(graph: onnx.GraphProto, varying: set[str]) -> list[str]:
    """The tensors that follow from those in `varying` are added to it."""
    found = []
    for node in graph.node:
        if node.op_type in graphs.READS_ONLY_SIZES or varying.isdisjoint(graphs.reads(node)):
            continue
        for body in graphs.subgraphs(node):
            counters = 2 if node.op_type == "Loop" else 0
            varying.update(each.name for each in body.input[counters:])
            found += _within(body, varying)
        if _decides_by_values(node, varying):
            found.append(node.op_type)
        varying.update(filter(None, node.output))
    return found


def _decides_by_values(node: onnx.NodeProto, varying: set[str]) -> bool:
    if node.op_type == "If":
        return node.input[0] in varying
    if node.op_type == "Loop":
        (body,) = graphs.subgraphs(node)
        return not varying.isdisjoint([*node.input[:2], body.output[0].name])
    if node.op_type == "Compress":
        return node.input[1] in varying
    return node.op_type in _FILTERS or node.op_type.startswith(_SEARCHES)
