"""What each output of a graph is, which decides how it is compared."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from infer_bench.core.manifest import Output
from infer_bench.core.task import TaskKind
from infer_bench.models import graphs, randomness, signature, value_ranges
from infer_bench.models.batch_axes import Size, layout_of

_ROUNDS = ("QuantizeLinear", "Round", "Clip", "Floor")
_PICKS_VALUES = ("Gather", "Slice", "Split", "QuantizeLinear", "DequantizeLinear", "Clip")
_NARROWEST_EMBEDDING, _NARROWEST_UNNAMED = 8, 32
_DECIDES = ("Greater", "Less", "Round")
_SIGNAL = "audio|wav|pcm|signal|speech|enh|denois|spec|mask"


def varying_in_size(graph: onnx.GraphProto) -> set[str]:
    """The tensors that follow from keeping the rows above a threshold."""
    compared = graphs.downstream(graph, lambda node: node.op_type.startswith(("Greater", "Less")))

    def filters(node: onnx.NodeProto) -> bool:
        by_threshold = node.op_type in ("NonZero", "Compress") and node.input[-1] in compared
        return by_threshold or node.op_type == "NonMaxSuppression"

    return graphs.downstream(graph, filters)


def selected(graph: onnx.GraphProto) -> set[str]:
    """The tensors whose rows were picked by score. A mean of the best few is not one of them."""
    ranked: set[str] = set()
    best_values = {node.output[0] for node in graph.node if node.op_type == "TopK"}
    for node in graph.node:
        pools = node.op_type.startswith("Reduce")
        ranks = any(inner.op_type == "TopK" for inner in graphs.nested(node))
        sources = ranked.intersection(graphs.reads(node))
        if ranks or (sources and not (pools and node.input[0] in best_values)):
            ranked.update(filter(None, node.output))
    return varying_in_size(graph) | ranked


def describe(
    model: onnx.ModelProto, arrays: list[np.ndarray], per_item: bool, takes_pictures: bool
) -> tuple[Output, ...]:
    """`arrays` are the outputs of one call."""
    graph = model.graph
    drawn, picked = randomness.unsteady(graph), selected(graph)
    makers = graphs.makers(graph)
    indices = graphs.downstream(graph, lambda node: node.op_type in ("ArgMax", "ArgMin"))
    in_unit_range, (items, states) = value_ranges.in_unit_range(graph), _input_sizes(graph)

    def one(name: str, array: np.ndarray) -> Output:
        if name in drawn or name in picked:
            return Output(name, "random" if name in drawn else "selection")
        last = graphs.source_of(name, makers, graphs.KEEPS_VALUES)
        operator = last.op_type if last else ""
        levels = array.dtype.kind in "iu" and name not in indices
        levels = levels and (operator in _ROUNDS or operator.startswith(("QLinear", "QGemm")))
        sizes = [size for size in array.shape[1:] if size > 1]
        is_scores = "Softmax" in operator or re.search("logit|prob|class", name, re.IGNORECASE)
        if sizes and sizes in states and len(arrays) > 1 and not is_scores:
            return Output(name, levels=levels)  # the state for the next call
        if per_item and len(sizes) == 1 and (levels or array.dtype.kind == "f"):
            kind = _vector_kind(name, operator, array, takes_pictures and sizes[0] in (1000, 1001))
            is_signal = bool(states) or _is_signal(name, sizes[0], items, graph)
            form = "embedding" if _may_embed(name, kind, operator, sizes[0], is_signal) else None
            return Output(name, kind, None if kind == "tensor" else sizes[0], levels, form)
        if per_item and not sizes and not levels:
            source = graphs.source_of(name, makers, graphs.KEEPS_VALUES + _PICKS_VALUES)
            if operator in ("ArgMax", "ArgMin") and source:
                return Output(name, form="index", index_of=_choices(model, source))
            operator = source.op_type if source else ""
            return Output(name, form=_one_number(name, operator, array, name in in_unit_range))
        return Output(name, levels=levels)

    outputs = [one(value.name, array) for value, array in zip(graph.output, arrays, strict=True)]
    outputs = [_with_its_score(output, outputs, graph) for output in outputs]
    if any(o.kind == "classes" or o.score for o in outputs):  # then labels belong to that one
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


def _input_sizes(graph: onnx.GraphProto) -> tuple[list[list[Size]], list[list[Size]]]:
    """The sizes above 1 in a sample of each input of floats: the item's, and then the states'."""
    values = signature.real_inputs(graph)
    declared = {value.name: signature.declared_sizes(value, "") or [] for value in values}
    layout, floats = layout_of(declared), (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
    items, states = list[list[Size]](), list[list[Size]]()
    for key in (value.name for value in values if value.type.tensor_type.elem_type in floats):
        sizes = [s for n, s in enumerate(declared[key]) if s != 1 and n != layout.axes[key]]
        (states if key in layout.states else items).append(sizes)
    return items, states


def _is_signal(name: str, width: int, items: list[list[Size]], graph: onnx.GraphProto) -> bool:
    """An embedding sums its item up in channels. A signal, such as sound, has a value per step."""
    blocks = [sizes[0] for sizes in items if len(sizes) == 1 and isinstance(sizes[0], int)]
    if re.search(_SIGNAL, name, re.IGNORECASE) or any(
        _NARROWEST_UNNAMED <= n <= width for n in blocks
    ):
        return True
    layers, weights = _layers_before(name, graph), graphs.constants(graph)
    if not layers or not layers[0].op_type.startswith("Conv") or layers[0].input[1] not in weights:
        return False
    last = layers[0]
    groups = graphs.setting(last, "group", 1) if last.op_type == "ConvTranspose" else 1
    return weights[last.input[1]].dims[graphs.output_axis(last)] * groups == 1


def _layers_before(tensor: str, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The layers that a tensor's values depend on, the last first."""
    needed, layers = {tensor}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output) and node.op_type not in graphs.READS_ONLY_SIZES:
            needed.update(graphs.reads(node))
            layers += [node] if node.op_type in graphs.MULTIPLYING else []
    return layers


def _with_its_score(output: Output, outputs: list[Output], graph: onnx.GraphProto) -> Output:
    """A yes or no from the same layers as a score is the model's own decision on that score."""
    if output.form != "index" or output.index_of not in (None, 2):
        return output
    decided = graphs.downstream(graph, lambda node: node.op_type.startswith(_DECIDES))
    if output.name not in decided and not output.index_of:
        return output
    layers = _layers_before(output.name, graph)
    numbers = [o for form in ("probability", "logit") for o in outputs if o.form == form]
    score = next((o.name for o in numbers if _layers_before(o.name, graph) == layers), None)
    return replace(output, index_of=2, score=score) if score else output


def _one_number(name: str, operator: str, array: np.ndarray, in_unit_range: bool) -> str:
    if array.dtype.kind != "f" or operator.startswith(_DECIDES):
        return "index"
    # Some exporters spell a sigmoid out, and end in a division.
    squashed = in_unit_range or operator in ("Reciprocal", "Div")
    within = array.min() >= 0 and array.max() <= 1
    return "probability" if within and (squashed or "prob" in name.lower()) else "logit"


def _choices(model: onnx.ModelProto, arg_max: onnx.NodeProto) -> int | None:
    axis = graphs.setting(arg_max, "axis")
    with contextlib.suppress(Exception):  # then the labels say how many classes there are
        types = graphs.declared_types(onnx.shape_inference.infer_shapes(model).graph)
        return types[arg_max.input[0]].shape.dim[axis].dim_value or None
    return None


def _may_embed(name: str, kind: str, operator: str, width: int, is_signal: bool) -> bool:
    if re.search("embed|feat|pooler", name, re.IGNORECASE):
        return kind != "classes" and width >= _NARROWEST_EMBEDDING
    is_plain = kind == "vector" and operator != "Sigmoid" and not is_signal
    return is_plain and width >= _NARROWEST_UNNAMED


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
