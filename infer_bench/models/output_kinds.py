"""What each output of a graph is, which decides how it is compared."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from infer_bench.core.manifest import Output
from infer_bench.core.task import TaskKind
from infer_bench.models import graphs, randomness

_ROUNDS = ("QuantizeLinear", "Round", "Clip", "Floor")
_PICKS_VALUES = ("Gather", "Slice", "Split", "QuantizeLinear", "DequantizeLinear", "Clip")
_NARROWEST_EMBEDDING, _NARROWEST_UNNAMED = 8, 32


def varying_in_size(graph: onnx.GraphProto) -> set[str]:
    """The tensors that follow from keeping the rows above a threshold."""
    compared = graphs.downstream(graph, lambda node: node.op_type.startswith(("Greater", "Less")))

    def filters(node: onnx.NodeProto) -> bool:
        by_threshold = node.op_type in ("NonZero", "Compress") and node.input[-1] in compared
        return by_threshold or node.op_type == "NonMaxSuppression"

    return graphs.downstream(graph, filters)


def selected(graph: onnx.GraphProto) -> set[str]:
    return varying_in_size(graph) | graphs.downstream(graph, lambda node: node.op_type == "TopK")


def describe(
    model: onnx.ModelProto, arrays: list[np.ndarray], per_item: bool, takes_pictures: bool
) -> tuple[Output, ...]:
    """`arrays` are the outputs of one call."""
    graph = model.graph
    drawn, picked = randomness.unsteady(graph), selected(graph)
    makers = graphs.makers(graph)
    indices = graphs.downstream(graph, lambda node: node.op_type in ("ArgMax", "ArgMin"))

    def one(name: str, array: np.ndarray) -> Output:
        if name in drawn or name in picked:
            return Output(name, "random" if name in drawn else "selection")
        last = graphs.source_of(name, makers, graphs.KEEPS_VALUES)
        operator = last.op_type if last else ""
        levels = array.dtype.kind in "iu" and name not in indices
        levels = levels and (operator in _ROUNDS or operator.startswith(("QLinear", "QGemm")))
        sizes = [size for size in array.shape[1:] if size > 1]
        if per_item and len(sizes) == 1 and (levels or array.dtype.kind == "f"):
            kind = _vector_kind(name, operator, array, takes_pictures and sizes[0] in (1000, 1001))
            form = "embedding" if _may_embed(name, kind, operator, sizes[0]) else None
            return Output(name, kind, None if kind == "tensor" else sizes[0], levels, form)
        if per_item and not sizes and not levels:
            source = graphs.source_of(name, makers, graphs.KEEPS_VALUES + _PICKS_VALUES)
            if operator in ("ArgMax", "ArgMin") and source:
                return Output(name, form="index", index_of=_choices(model, source))
            return Output(name, form=_one_number(name, source.op_type if source else "", array))
        return Output(name, levels=levels)

    outputs = [one(value.name, array) for value, array in zip(graph.output, arrays, strict=True)]
    if any(output.kind == "classes" for output in outputs):  # then labels belong to that one
        return tuple(Output(o.name, levels=o.levels) if o.kind == "vector" else o for o in outputs)
    return tuple(outputs)


def as_stated(outputs: tuple[Output, ...], problem: TaskKind | None) -> tuple[Output, ...]:
    """The largest of several numbers or labels is no class, and they are no embedding."""
    if not problem:
        return outputs
    return tuple(replace(o, kind="vector", form=None) if o.width else o for o in outputs)


def with_sizes(
    outputs: tuple[Output, ...], size_names: Sequence[tuple[str, ...]]
) -> tuple[Output, ...]:
    """An output whose size follows the item's is no vector, whatever it seemed at one size."""
    found = []
    for output, names in zip(outputs, size_names, strict=True):
        kind = output.kind if output.kind in ("selection", "random") else "tensor"
        varying = Output(output.name, kind, levels=output.levels, size_names=names)
        found.append(varying if names else output)
    return tuple(found)


def _one_number(name: str, operator: str, array: np.ndarray) -> str:
    if array.dtype.kind != "f" or operator.startswith(("Greater", "Less", "Round")):
        return "index"
    # Some exporters spell a sigmoid out, and end in a division.
    squashed = operator in ("Sigmoid", "HardSigmoid", "Softmax", "Reciprocal", "Div")
    within = array.min() >= 0 and array.max() <= 1
    return "probability" if within and (squashed or "prob" in name.lower()) else "logit"


def _choices(model: onnx.ModelProto, arg_max: onnx.NodeProto) -> int | None:
    axis = graphs.setting(arg_max, "axis")
    with contextlib.suppress(Exception):  # then the labels say how many classes there are
        types = graphs.declared_types(onnx.shape_inference.infer_shapes(model).graph)
        return types[arg_max.input[0]].shape.dim[axis].dim_value or None
    return None


def _may_embed(name: str, kind: str, operator: str, width: int) -> bool:
    if re.search("embed|feat|pooler", name, re.IGNORECASE):
        return kind != "classes" and width >= _NARROWEST_EMBEDDING
    return kind == "vector" and operator != "Sigmoid" and width >= _NARROWEST_UNNAMED


def _vector_kind(name: str, operator: str, array: np.ndarray, imagenet_wide: bool) -> str:
    def named(pattern: str) -> bool:
        return bool(re.search(pattern, name, re.IGNORECASE))

    if named("embed|feat|hidden|pooler|box|audio|wave|state|attention|attn") and not named("logit"):
        return "tensor"
    # Some exporters spell a softmax out in Exp, ReduceSum and Div.
    sums = array.reshape(len(array), -1).sum(1, dtype="f8")
    if "Softmax" in operator or (array.min() >= 0 and np.allclose(sums, 1, atol=1e-4)):
        return "classes"
    likely = imagenet_wide or named("logit|prob|class")
    return "classes" if likely and operator != "Sigmoid" else "vector"
