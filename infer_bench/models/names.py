"""Names for what is added to a graph, which never collide with those that it has."""

from collections.abc import Mapping

import numpy as np
import onnx

from infer_bench.models import graphs


class Names:
    """Nodes and tensors share one set, branches and loops included, as some runtimes need."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self.taken = graph, set[str]()
        for body in graphs.all_graphs(graph):
            listed = (*body.input, *body.output, *body.value_info)
            self.taken.update(value.name for value in listed)
            self.taken.update(tensor.name for tensor in body.initializer)
            self.taken.update(tensor.values.name for tensor in body.sparse_initializer)
            self.taken.update(name for node in body.node for name in (node.name, *node.output))

    def new(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self.taken:
            number += 1
            name = f"{wanted}.{number}"
        self.taken.add(name)
        return name

    def constant(self, wanted: str, values: np.ndarray) -> str:
        name = self.new(wanted)
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
        return name


def name_nodes(graph: onnx.GraphProto) -> None:
    """Runtimes report layers by name, and old exporters leave names out or repeat them."""
    names, seen = Names(graph), set()
    for number, node in enumerate(graphs.all_nodes(graph)):
        if not node.name or node.name in seen or "," in node.name:
            node.name = names.new(f"{node.op_type}#{number}")
        seen.add(node.name)


def rename(graph: onnx.GraphProto, changes: Mapping[str, str]) -> None:
    for body in graphs.all_graphs(graph):
        for each in (*body.input, *body.output, *body.value_info, *body.initializer, *body.node):
            each.name = changes.get(each.name, each.name)
        for node in body.node:
            for listed in (node.input, node.output):
                listed[:] = [changes.get(name, name) for name in listed]
