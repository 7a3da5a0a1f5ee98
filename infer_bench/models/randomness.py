"""What makes a model answer the same input differently: random draws, and training mode."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from infer_bench.core.drift import snr_db
from infer_bench.models import graphs

_DRAWS = ("Random", "Multinomial", "Bernoulli")
_SAME_DB = 60  # sums that threads add in another order still agree far better


def unsteady(graph: onnx.GraphProto) -> set[str]:
    """The tensors that differ from call to call, or with the statistics of the batch."""
    constants = graphs.all_constants(graph)
    return graphs.downstream(graph, lambda node: _draws(node) or _trains(node, constants))


def in_training_mode(graph: onnx.GraphProto) -> str | None:
    """The layers that are in training mode, in words."""
    constants = graphs.all_constants(graph)
    return _named([node for node in graphs.all_nodes(graph) if _trains(node, constants)])


def drawing(graph: onnx.GraphProto) -> str | None:
    return _named([*filter(_draws, graphs.all_nodes(graph))])


def suspects(file: Path) -> str | None:
    """Layers that may be random, for a model that was seen to differ from itself."""
    model = graphs.read_structure(file)
    nodes = (node for body in (model.graph, *model.functions) for node in graphs.all_nodes(body))
    return _named([node for node in nodes if _draws(node) or "Dropout" in node.op_type])


def repeats(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind != "f":
        return np.array_equal(first, second)
    return snr_db(first, second) > _SAME_DB


def _draws(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(_DRAWS)


def _trains(node: onnx.NodeProto, constants: Mapping[str, onnx.TensorProto]) -> bool:
    def is_set(position: int, default: bool) -> bool:
        tensor = constants.get(node.input[position]) if position < len(node.input) else None
        return default if tensor is None else bool(onnx.numpy_helper.to_array(tensor).any())

    if node.op_type == "Dropout":  # its inputs are the data, the ratio and training_mode
        return is_set(2, False) and is_set(1, True)
    if node.op_type == "BatchNormalization":  # before opset 14, more outputs meant training
        return bool(graphs.setting(node, "training_mode") or any(node.output[1:]))
    return False


def _named(nodes: Sequence[onnx.NodeProto]) -> str | None:
    """Name the first node of each operator, and count the others."""
    firsts = {node.op_type: node for node in reversed(nodes)}
    names = [f"{kind} '{node.name or node.output[0]}'" for kind, node in sorted(firsts.items())]
    more = f" and {len(nodes) - len(names)} more" if len(nodes) > len(names) else ""
    return ", ".join(names) + more or None
