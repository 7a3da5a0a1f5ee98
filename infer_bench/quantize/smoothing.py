"""Even out the channels of a layer's input, where the engine can do that at little cost.

An INT8 tensor has one scale, so a few large channels leave the others no levels. Each channel is
multiplied by a factor before it is rounded, and the weights that read it are divided by the same.
This is SmoothQuant (Xiao et al., 2023).

The factors go into the weights of the layer before, where its output is rounded too. Elsewhere a
node of their own applies them: a multiplier.
"""

import json
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_bench.models import graphs
from infer_bench.models.names import Names
from infer_bench.models.recipes import Int8Recipe
from infer_bench.quantize import layers
from infer_bench.quantize.spans import RESTORER, Span, Spans

_MARK = "infer_bench: evens out channels"  # in a node's doc_string
_FACTORS = "infer_bench.factors"  # in a layer's metadata: those in force, if they are not all 1
_LEAST_PEAK_RATIO = 2  # times the median channel, which the largest must be
_SMALLEST = 1 / 32  # of the largest channel
# A restorer takes the place of a HardSigmoid's kernel, but before a Sigmoid it is one more.
_LEAST_RATIO_FOR_A_KERNEL = 3
_LEAST_GATED_PEAK = 1  # a factor also stretches the negative values that a gate lets through


def is_multiplier(node: onnx.NodeProto) -> bool:
    return node.doc_string == _MARK


def prepare(
    graph: onnx.GraphProto, recipe: Int8Recipe, names: Names, like: onnx.GraphProto | None = None
) -> None:
    """Mark the nodes that can apply factors, and add those that are missing. All factors are 1.

    A stored INT8 graph may have multipliers where none are needed now. With `like`, so has this.
    """
    if recipe.symmetric:
        return
    spans, makers = Spans(graph), graphs.makers(graph)

    def is_worth_folding(span: Span) -> bool:
        if span.giver.op_type in layers.PRODUCTS:  # it gives floats, so a gate is never rounded
            return not span.gate
        # A depthwise layer mixes no channels, so their sizes drift apart on both sides of it.
        is_uneven = any(map(spans.is_depthwise, [span.giver, *span.takers]))
        return is_uneven and (recipe.integer_activations or not span.gate)

    def takers(tensor: str) -> list[onnx.NodeProto]:
        able = [node for node in spans.readers[tensor] if spans.can_take(node, tensor)]
        if all(node.op_type in layers.PRODUCTS for node in able):
            return able
        # Between convolutions it is free only as a part of the kernel that gives the tensor.
        moved = tensor in makers and makers[tensor].op_type in (*layers.MOVING, "Concat")
        depthwise = list(filter(spans.is_depthwise, able))
        return able if recipe.fused and not moved and depthwise == spans.readers[tensor] else []

    def times_one(tensor: str, layer: onnx.NodeProto, width: int, mark: str) -> onnx.NodeProto:
        rank = len(spans.weights[layer.input[1]].dims)
        shape = (1, width, *[1] * (rank - 2)) if layer.op_type == "Conv" else (width,)
        factors = names.constant(f"{tensor}_QuantizeLinear_factors", np.ones(shape, "f4"))
        evened = names.new(f"{tensor}_QuantizeLinear_evened")
        name = names.new(f"{tensor}_QuantizeLinear_even")
        return helper.make_node("Mul", [tensor, factors], [evened], name, mark)

    marked = {node.name for node in like.node if _note(node) is not None} if like else None
    givers = (node for node in graph.node if marked is None or node.name in marked)
    found = map(spans.after, givers) if recipe.rounds_outputs else ()
    folded = {span.giver.name: span for span in found if span and is_worth_folding(span)}
    nodes, seen = [], {taker.input[0] for span in folded.values() for taker in span.takers}
    for node in graph.node:
        if node.op_type in graphs.MULTIPLYING and (tensor := node.input[0]) not in seen:
            seen.add(tensor)
            if readers := takers(tensor):
                width = layers.input_channels(readers[0], spans.weights[readers[0].input[1]])
                nodes.append(multiplier := times_one(tensor, readers[0], width, _MARK))
                seen.add(multiplier.output[0])
                for reader in readers:
                    reader.input[0] = multiplier.output[0]
        nodes.append(node)
        if span := folded.get(node.name):
            node.metadata_props.add(key=_FACTORS)
            if span.gate:
                nodes.append(times_one(node.output[0], node, spans.width(node), RESTORER))
                span.gate.input[0] = nodes[-1].output[0]
    graphs.set_nodes(graph, nodes)


def prepared(graph: onnx.GraphProto) -> Iterator[Span]:
    """The spans that `prepare` marked."""
    spans = Spans(graph)
    for node in graph.node:
        if is_multiplier(node):
            yield Span(node, [node.output[0]], node.output[0], spans.readers[node.output[0]])
        elif _note(node) is not None and (span := spans.after(node)):
            yield span


def choose_factors(
    graph: onnx.GraphProto, peaks: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """`peaks` holds the largest magnitude in each channel of each span's `activated` tensor."""
    spans, found = Spans(graph), {}
    for span in prepared(graph):
        peak = peaks[span.activated]
        matrices = [
            layers.by_input_channel(node, numpy_helper.to_array(spans.weights[node.input[1]]))
            for node in span.takers
        ]
        taken = np.max([np.abs(matrix).max((1, 3)).ravel() for matrix in matrices], 0)
        if not (peak.any() and taken.any()):
            continue
        if span.gate:
            peak = np.maximum(peak, _LEAST_GATED_PEAK)
        # A channel that was quiet on these items may not be so on others.
        peak, taken = (np.maximum(side, side.max() * _SMALLEST) for side in (peak, taken))
        # A depthwise filter has a scale of its own, so its weights lose nothing by any factor.
        factors = 1 / peak if all(map(spans.is_depthwise, span.takers)) else np.sqrt(taken / peak)
        least_ratio = _LEAST_PEAK_RATIO
        if span.gate:
            factors = 1 / np.rint(255 * factors.min() / factors)  # a restorer's are 8-bit integers
            if spans.readers[span.gate.output[0]][0].op_type == "Sigmoid":
                least_ratio = _LEAST_RATIO_FOR_A_KERNEL
        factors /= np.median(factors)
        if factors.min() < 1 / least_ratio:
            found[span.giver.name] = factors.astype("f4")
    return found


def factors_in(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    constants, found = graphs.constants(graph), {}
    for node in graph.node:
        if is_multiplier(node):
            found[node.name] = numpy_helper.to_array(constants[node.input[1]]).ravel()
        elif (note := _note(node)) and note.value:
            found[node.name] = np.array(json.loads(note.value), "f4")
    return found


def set_factors(graph: onnx.GraphProto, factors: Mapping[str, np.ndarray]) -> None:
    """`factors` are keyed by the names of their givers. Those that are not given become 1."""
    tensors, before = graphs.constants(graph), factors_in(graph)

    def values(name: str) -> np.ndarray:
        return numpy_helper.to_array(tensors[name]).copy()

    for span in prepared(graph):
        giver = span.giver
        new = factors.get(giver.name, np.float32(1))
        change = new / before.get(giver.name, np.float32(1))
        if (change == 1).all():
            continue
        if note := _note(giver):
            note.value = json.dumps(new.tolist()) if giver.name in factors else ""
            for name in filter(None, giver.input[1:]):
                weight = values(name)
                np.moveaxis(weight, graphs.output_axis(giver) % weight.ndim, -1)[...] *= change
                graphs.assign(tensors[name], weight)
        else:
            _fill(tensors[giver.input[1]], new)
        if span.gate:
            _fill(tensors[span.gate.input[1]], 1 / new)
        for node in span.takers:
            view = layers.by_input_channel(node, weight := values(node.input[1]))
            view /= change.reshape(len(view), 1, -1, 1)
            graphs.assign(tensors[node.input[1]], weight)


def drop_idle_factors(graph: onnx.GraphProto, rounded: Collection[str]) -> None:
    """Where nothing is rounded, factors gain nothing and may cost a kernel."""
    busy = {s.giver.name for s in prepared(graph) if any(name in rounded for name in s.tensors)}
    set_factors(graph, {name: each for name, each in factors_in(graph).items() if name in busy})


def _fill(constant: onnx.TensorProto, values: np.ndarray | np.float32) -> None:
    graphs.assign(constant, np.resize(values, constant.dims))


def _note(node: onnx.NodeProto) -> onnx.StringStringEntryProto | None:
    return next((entry for entry in node.metadata_props if entry.key == _FACTORS), None)
