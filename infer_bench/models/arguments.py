"""Example inputs that are given by name. Everything after this calls a module by position."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from infer_bench.core.errors import UsageError


def positional_names(module: Any) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def positional(module: Any, given: Any, name: str) -> tuple[Any, Any]:
    """A module that takes exactly the given inputs in order, and those inputs by position."""
    names = positional_names(module)
    if isinstance(given, tuple | list) and any(value is None for value in given):
        given = dict(zip(names, given, strict=False))
    if not isinstance(given, Mapping):
        return module, given
    signature = inspect.signature(module.forward)
    try:
        signature.bind(**given)
    except TypeError as error:
        raise UsageError(
            f"{name}: its example inputs do not fit forward({', '.join(signature.parameters)}): "
            f"{error}. Name them as its arguments are named"
        ) from error
    passed = [key for key in dict.fromkeys([*names, *given]) if given.get(key) is not None]
    empty = [key for key, value in given.items() if value is None]
    if empty or passed != names[: len(passed)]:
        module = _passing_by_name(module, passed, empty)
    return module, [given[key] for key in passed]


def _passing_by_name(module: Any, passed: Sequence[str], empty: Sequence[str]) -> Any:
    """The wrapper is of PyTorch's own class, so that a deployed copy needs none of ours."""
    graph = torch.fx.Graph()
    by_name = {key: graph.placeholder(key) for key in passed} | dict.fromkeys(empty)
    graph.output(graph.call_module("model", kwargs=by_name))
    return torch.fx.GraphModule({"model": module}, graph).eval()
