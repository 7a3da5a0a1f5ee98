"""The worker task that lists a graph's nodes, for placing an engine's kernels on them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from infer_bench.commands.explain.kernel_mapping import Node

_SIZES = ("Shape", "Size")
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear")


def outline(file: Path) -> list[Node]:
    from infer_bench.models import graphs
    from infer_bench.models.layer_names import layer_names, scopes_of

    graph = graphs.read_structure(file).graph
    layers, weights = layer_names(graph), {tensor.name for tensor in graph.initializer}
    # Tensor → the nodes that its data comes from. Sizes and constants have no entry.
    makers: dict[str, tuple[int, ...]] = {v.name: () for v in graph.input if v.name not in weights}
    nodes: list[Node] = []
    for node in graph.node:
        reads = [name for inner in graphs.nested(node) for name in inner.input if name in makers]
        on_data, outputs = bool(reads) and node.op_type not in _SIZES, [*filter(None, node.output)]
        sources = tuple(dict.fromkeys(index for name in reads for index in makers[name]))
        is_layer = node.op_type not in _QUANTISERS and bool(outputs)
        if on_data:
            makers |= dict.fromkeys(outputs, (len(nodes),) if is_layer else sources)
        if is_layer:
            call = "".join(scopes_of(node)[-1:])
            layer = layers[outputs[0]]
            nodes.append(
                Node(node.name, node.op_type, layer, tuple(outputs), sources, on_data, call)
            )
    counts = Counter(node.call for node in nodes if node.call and node.on_data)
    return [replace(node, alone=counts[node.call] < 2) for node in nodes]
