"""A library's model in a form that loads without the library.

Importing timm or torchvision would cost every worker seconds. The traced module has the same
layers, called in the same order, and PyTorch's quantiser can take it.
"""

import contextlib
from typing import Any

import torch


class _Tracer(torch.fx.Tracer):
    """Takes one side of every branch. In these libraries branches test sizes, which are fixed."""

    def __init__(self, side: bool) -> None:
        super().__init__()
        self._side = side

    def to_bool(self, obj: Any) -> bool:
        return self._side


def standalone(module: Any, example: Any) -> Any:
    """A model that cannot be traced, or that then gives other outputs, stays as it is."""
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
