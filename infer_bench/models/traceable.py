"""A module in traced forms: for PyTorch's quantiser, and to load without its library."""

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import torch

from infer_bench.models.module_copies import exportable

_ATEN = torch.ops.aten
# The layers that the quantiser knows, by the one operator that each becomes in an export.
_LAYERS = {
    _ATEN.linear.default: torch.nn.Linear,
    _ATEN.conv2d.default: torch.nn.Conv2d,
    _ATEN.batch_norm.default: torch.nn.BatchNorm2d,
}
_FUNCTIONS = {
    _ATEN.relu.default: torch.nn.functional.relu,  # which it fuses with the layer before
    _ATEN.view.default: _ATEN.reshape.default,  # INT8 kernels give another memory layout
}


def by_export(module: Any, example: Sequence[Any], any_batch: bool, any_size: bool = False) -> Any:
    """`torch.export` follows the Python that FX cannot, as in `transformers`.

    It leaves only operators, so those of the known layers are turned into the layers again.
    """
    if any_batch:
        example = [torch.cat([t[:1]] * 2) if t.dim() else t for t in example]
    axes = ([n for n in range(t.dim()) if (any_size if n else any_batch)] for t in example)
    sizes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) or None for each in axes)
    module = exportable(module)
    exported = torch.export.export(module, tuple(example), dynamic_shapes=sizes).module()
    root, graph, copies = torch.nn.Module(), torch.fx.Graph(), dict[Any, Any]()
    for node in exported.graph.nodes:
        if layer := _layer_of(node, module):
            root.add_module(node.name, layer)
            copies[node] = graph.call_module(node.name, (copies[node.args[0]],))
        elif node.op == "get_attr":
            root.register_buffer(node.name, operator.attrgetter(node.target)(exported).detach())
            copies[node] = graph.get_attr(node.name)
        elif not _is_check(node):
            copies[node] = copy = graph.node_copy(node, copies.__getitem__)
            copy.meta, copy.type = {}, None
            copy.target = _FUNCTIONS.get(copy.target, copy.target)
    for node in list(graph.nodes):
        if node.op == "get_attr" and not node.users:
            graph.erase_node(node)
    return torch.fx.GraphModule(root, graph).eval()


def _layer_of(node: Any, module: Any) -> Any:
    """The known layer that owns this operator's weight, if any."""
    if node.target not in _LAYERS or getattr(node.args[1], "op", None) != "get_attr":
        return None
    with contextlib.suppress(AttributeError):
        layer = module.get_submodule(node.args[1].target.removesuffix(".weight"))
        pads_plainly = getattr(layer, "padding_mode", "zeros") == "zeros"
        return layer if type(layer) is _LAYERS[node.target] and pads_plainly else None
    return None


def _is_check(node: Any) -> bool:
    return not node.users and (node.op == "call_module" or "assert" in str(node.target))


class _Tracer(torch.fx.Tracer):
    """It takes one side of each branch. In these libraries branches test sizes, which are fixed."""

    def __init__(self, side: bool) -> None:
        super().__init__()
        self._side = side

    def to_bool(self, obj: Any) -> bool:
        return self._side


def without_its_library(module: Any, example: Any) -> Any:
    """A library's model, traced so that no worker spends seconds on importing that library.

    It has the same layers, called in the same order. A model that cannot be traced, or that then
    gives other outputs, stays as it is.
    """
    for side in (False, True):
        with contextlib.suppress(Exception), torch.no_grad():
            graph = _Tracer(side).trace(module)
            # Loading would import the tracer, and every class that an annotation names.
            graph._tracer_cls = None
            for node in graph.nodes:
                node.type = None
            traced = torch.fx.GraphModule(module, graph)
            if torch.equal(traced(example), module(example)):
                return traced
    return module
