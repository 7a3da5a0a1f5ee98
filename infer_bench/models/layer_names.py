"""The model's own name for each node of its exported graph."""

import ast
import re
from collections import Counter

import onnx

_SCOPES_KEY = "pkg.torch.onnx.name_scopes"


def layer_names(graph: onnx.GraphProto) -> dict[str, str]:
    """The name of the layer that computes each tensor. A layer may have several nodes.

    A PyTorch layer is its module's path, `layer1.0.conv1`, or else the function that a module calls
    between its children, `layer1.0.add`. A second call is `layer1.0.relu#2`. In any other graph a
    layer is a node, under its name or else that of its output.
    """
    scopes = [scopes_of(node) for node in graph.node]
    parents = {"", *(module for path in scopes for module in path[:-2])}
    weights = {tensor.name for tensor in graph.initializer}
    names: dict[str, str] = {}
    calls: Counter[str] = Counter()
    by_call: dict[str, str] = {}  # the exporter's name of a function call → its layer
    previous = layer = ""
    for node, path in zip(graph.node, scopes, strict=True):
        outputs = [name for name in node.output if name]
        if not path:
            names |= dict.fromkeys(outputs, _node_name(node))
            continue
        module, call = path[-2:]
        if call not in by_call:
            base = _folded_into(node, call, weights) or module
            is_function = base in parents
            if is_function:
                base = f"{module}.{re.sub(r'_[0-9]+$', '', call)}".lstrip(".")
            if is_function or base != previous:
                calls[base] += 1
                layer = base if calls[base] == 1 else f"{base}#{calls[base]}"
            by_call[call], previous = layer, base
        names |= dict.fromkeys(outputs, by_call[call])
    if by_call:
        _name_unscoped_nodes(graph, scopes, names, weights)
    return names


def scopes_of(node: onnx.NodeProto) -> list[str]:
    """The modules around a node, outermost first, and then the function call that made it."""
    text = next((entry.value for entry in node.metadata_props if entry.key == _SCOPES_KEY), "")
    try:
        found = ast.literal_eval(text)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        return []
    if not isinstance(found, list) or not found or not all(isinstance(s, str) for s in found):
        return []
    return found if len(found) > 1 else ["", *found]


def _node_name(node: onnx.NodeProto) -> str:
    made_up = not node.name or re.fullmatch(rf"{re.escape(node.op_type)}#[\d.]+", node.name)
    return next(filter(None, node.output), node.name) if made_up else node.name


def _weight_owner(node: onnx.NodeProto, weights: set[str]) -> str | None:
    found = (name for name in node.input if name in weights and name.endswith(".weight"))
    return next(found, "").removesuffix(".weight") or None


def _folded_into(node: onnx.NodeProto, call: str, weights: set[str]) -> str | None:
    """A convolution that has taken in a batch normalisation is left with the latter's scope."""
    folded = "batch_norm" in call and node.op_type in ("Conv", "ConvTranspose", "Gemm")
    return _weight_owner(node, weights) if folded else None


def _name_unscoped_nodes(
    graph: onnx.GraphProto, scopes: list[list[str]], names: dict[str, str], weights: set[str]
) -> None:
    """A node that the exporter's optimiser made has no scope, but its weights have a name."""
    for node, path in zip(graph.node, scopes, strict=True):
        if not path and (owner := _weight_owner(node, weights)):
            names |= dict.fromkeys(filter(None, node.output), owner)
