"""Write QuantizeLinear and DequantizeLinear nodes into a graph, in one pass over it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_bench.models import graphs
from infer_bench.models.names import Names
from infer_bench.models.recipes import Int8Recipe
from infer_bench.quantize import layers, smoothing, weights
from infer_bench.quantize.layers import Interval
from infer_bench.quantize.placement import Placement
from infer_bench.quantize.spans import is_restorer

HAS_OFFSET = "infer_bench: its bias makes up for earlier roundings"  # a node's doc_string
_NEGLIGIBLE = 1e-5  # of a gate's range


@dataclass(frozen=True)
class Grid:
    """A value is (integer - zero) × scale. With an axis, each channel along it has its own."""

    scale: np.ndarray
    zero: np.ndarray
    axis: int | None = None


def _activation_grid(low: float, high: float, centred: bool, signed: bool) -> Grid:
    if centred:
        scale = max(-low, high) / 127
        return Grid(np.array(scale if scale > weights.TINY else 1, "f4"), np.array(0, "i1"))
    scale = (high - low) / 255
    scale = scale if scale > weights.TINY else 1
    zero = round(-low / scale)
    if signed:
        return Grid(np.array(scale, "f4"), np.array(zero - 128, "i1"))
    return Grid(np.array(scale, "f4"), np.array(zero, "u1"))


def _lies_on_ramp(grid: Grid, slope: float, offset: float) -> bool:
    """Whether a HardSigmoid starts to rise at the grid's first level, and clips none."""
    levels = np.iinfo(grid.zero.dtype)
    first, last = (np.array([levels.min, levels.max]) - grid.zero) * grid.scale * slope + offset
    return bool(abs(first) < _NEGLIGIBLE and last < 1 + _NEGLIGIBLE)


@dataclass(frozen=True)
class Rounding:
    quantise: onnx.NodeProto
    result: str  # the rounded tensor, or the exact one where only its integers are read


def roundings(graph: onnx.GraphProto, known: Container[str]) -> dict[str, Rounding]:
    """Each rounded tensor's rounding, by the name among `known` that the tensor had in float."""
    makers, found = graphs.makers(graph), dict[str, Rounding]()
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and (quantise := makers.get(node.input[0])):
            # A HardSigmoid's DQ has the slope in its scale, and so gives other values.
            restores = node.input[1:2] == quantise.input[1:2]
            rounding = Rounding(quantise, node.output[0] if restores else quantise.input[0])
            for name in (node.output[0], quantise.input[0]):
                if name in known:
                    found.setdefault(name, rounding)
                    break
    return found


class Writer:
    """`ranges` are those of the rounded tensors, and `means` those of the layers' inputs.

    `offsets` holds what to take off each node's bias.
    """

    def __init__(
        self,
        exact: onnx.ModelProto,
        recipe: Int8Recipe,
        placement: Placement,
        ranges: Mapping[str, Interval],
        means: Mapping[tuple[str, int], np.ndarray],
        offsets: Mapping[str, np.ndarray],
        per_channel: bool,
    ) -> None:
        self._exact, self._model = exact.graph, graphs.without_weights(exact)
        self._recipe, self._placement, self._per_channel = recipe, placement, per_channel
        self._means, self._offsets = means, offsets
        self._grids = {
            t: _activation_grid(*ranges[t], t in placement.centred, recipe.signed_activations)
            for t in placement.rounded
        }
        self._constants, self._names = graphs.constants(exact.graph), Names(self._model.graph)
        self._names.taken.update(self._constants)
        self._outputs = {value.name for value in exact.graph.output}
        self._nodes: list[onnx.NodeProto] = []
        self._read_as: dict[str, str] = {}  # a rounded tensor → the output of its DQ
        self._integers: dict[str, tuple[str, str]] = {}  # → its Q's output and zero point
        self._weights: dict[tuple[str, int | None, bytes], str] = {}

    def write(self) -> onnx.ModelProto:
        """Return a new model. The exact one stays as it is."""
        graph, placement = self._model.graph, self._placement
        in_int8 = {node.name for node in placement.nodes}
        absorbed = {n.input[0]: n.output[0] for n in graph.node if placement.absorbed & {*n.output}}
        for value in graph.input:
            if value.name in self._grids:
                self._round(value.name, value.name, self._dequantised(value.name))
        for node in graph.node:
            if not placement.absorbed.isdisjoint(node.output):
                continue
            multiplies = node.name in in_int8 and node.op_type in graphs.MULTIPLYING
            if multiplies and node.input[1] in self._constants:
                self._round_weights(node)
            given = node.input[0] if node.input else ""
            node.input[:] = [self._read_as.get(name, name) for name in node.input]
            node.output[:] = [absorbed.get(name, name) for name in node.output]
            if smoothing.is_multiplier(node) and self._is_ones(node.input[1]):
                self._skip(node)
            elif is_restorer(node):
                self._add_restorer(node, given, node.name in in_int8)
            elif node.name in in_int8 and node.op_type == "HardSigmoid":
                self._add_hard_sigmoid(node, given)
            else:
                self._add(node)
        # A HardSigmoid reads its input's integers, and may have been the only reader of their DQ.
        used = {name for node in self._nodes for name in node.input} | self._outputs
        unused = {self._read_as[name] for name in self._integers} - used - self._grids.keys()
        graphs.set_nodes(graph, [node for node in self._nodes if unused.isdisjoint(node.output)])
        read = graphs.readers(graph).keys() | self._outputs
        for tensor in self._exact.initializer:
            if tensor.name in read:
                graph.initializer.add().CopyFrom(tensor)
        graphs.drop_unread(graph)
        return self._model

    def _add(self, node: onnx.NodeProto) -> None:
        self._nodes.append(node)
        for position, name in enumerate(node.output):
            if name in self._grids and name in self._outputs:
                node.output[position] = self._names.new(f"{name}_QuantizeLinear_Input")
                self._round(name, node.output[position], name)
            elif name in self._grids:
                self._round(name, name, self._dequantised(name))

    def _is_ones(self, constant: str) -> bool:
        return bool((numpy_helper.to_array(self._constants[constant]) == 1).all())

    def _skip(self, multiplier: onnx.NodeProto) -> None:
        source, result = multiplier.input[0], multiplier.output[0]
        if result in self._grids:
            self._round(result, source, result)
        else:
            self._read_as[result] = source

    def _add_restorer(self, node: onnx.NodeProto, given: str, in_int8: bool) -> None:
        result, factors = node.output[0], numpy_helper.to_array(self._constants[node.input[1]])
        if (factors == 1).all():
            self._read_as[result] = node.input[0]
            if in_int8:
                self._grids[result] = self._grids[given]
                self._integers[result] = self._integers[given]
            return
        if in_int8:  # smoothing chose the factors so that this is exact
            grid = _activation_grid(0, factors.max(), False, self._recipe.signed_activations)
            steps = np.rint(factors / grid.scale) + grid.zero
            node.input[1] = self._stored(node.input[1], steps.astype(grid.zero.dtype), grid)
        self._add(node)

    def _add_hard_sigmoid(self, node: onnx.NodeProto, given: str) -> None:
        """Write it as a sum of integers: the input's scale takes the slope, and rounding clips."""
        slope, offset = layers.hard_sigmoid(node)
        names, (integers, zero), result = self._names, self._integers[given], node.output[0]
        step = np.asarray(self._grids[given].scale * np.float32(slope))
        scale = names.constant(f"{node.name}_scale", step)
        if _lies_on_ramp(self._grids[given], slope, offset) and result not in self._outputs:
            # The input's integers, counted from the lowest, are the gate's. No kernel runs.
            zero = names.constant(f"{node.name}_zero_point", self._grids[result].zero)
            self._read_as[result] = self._dequantise(result, [integers, scale, zero])
            self._grids[result] = replace(self._grids[result], scale=step)
            self._integers[result] = integers, zero
            return
        sloped = self._dequantise(f"{node.output[0]}_slope", [integers, scale, zero])
        # The offset is one step above or below a zero point of 1.
        level = np.array(1 + np.sign(offset), self._grids[given].zero.dtype)
        grid = Grid(np.array(abs(offset) or 1, "f4"), np.ones_like(level))
        node.op_type = "Add"
        node.input[:] = [sloped, self._stored(f"{node.output[0]}_offset", level, grid)]
        node.ClearField("attribute")
        self._add(node)

    def _dequantised(self, tensor: str) -> str:
        return self._names.new(f"{tensor}_DequantizeLinear_Output")

    def _round(self, tensor: str, source: str, result: str) -> None:
        grid = self._grids[tensor]
        scale, zero = self._parameters(tensor, grid)
        integers = self._quantise(tensor, [source, scale, zero], grid.axis)
        self._read_as[tensor] = self._dequantise(tensor, [integers, scale, zero], result=result)
        self._integers[tensor] = integers, zero

    def _round_weights(self, node: onnx.NodeProto) -> None:
        source, name = node.input[:2]
        weight, axis = numpy_helper.to_array(self._constants[name]), graphs.output_axis(node)
        # A depthwise kernel widens each product at once, so it cannot saturate.
        depthwise = layers.is_depthwise(node, self._constants[name])
        highest = 127 if depthwise else self._recipe.highest_weight
        per_channel = self._per_channel and layers.has_channel_axis(node)
        sizes = weights.step_sizes(node, weight, highest, per_channel)
        bias = self._bias(node, weight.shape[axis])
        if bias is not None and node.name in self._offsets:
            bias, node.doc_string = bias - self._offsets[node.name], HAS_OFFSET
        if bias is not None and self._recipe.rounds_outputs:
            sizes = weights.with_room_for(bias, self._grids[source].scale, sizes)
        steps = weights.whole_steps(node, weight / sizes, highest)
        scale = sizes.ravel() if per_channel else sizes.reshape(())
        grid = Grid(scale, np.zeros(scale.shape, "i1"), axis if per_channel else None)
        key = (name, grid.axis, scale.tobytes())
        if key not in self._weights:
            self._weights[key] = self._weight(name, steps, sizes, grid)
        node.input[1] = self._weights[key]
        if bias is not None:
            means = self._means[source, layers.input_channel_axis(node)]
            shift = weights.mean_shift(node, steps * sizes - weight, means)
            self._set_bias(node, bias - shift, scale)

    def _set_bias(self, node: onnx.NodeProto, bias: np.ndarray, weight_scale: np.ndarray) -> None:
        if self._recipe.rounds_outputs:
            scale = np.asarray(weight_scale * self._grids[node.input[0]].scale)
            grid = Grid(scale, np.zeros(scale.shape, "i4"), 0 if scale.ndim else None)
            node.input[2] = self._stored(node.input[2], np.rint(bias / scale).astype("i4"), grid)
        else:
            node.input[2] = self._names.constant(f"{node.input[2]}_corrected", bias.astype("f4"))

    def _bias(self, node: onnx.NodeProto, width: int) -> np.ndarray | None:
        """The layer's bias, if it is a constant that is simply added to each output channel."""
        bias = self._constants.get(node.input[2]) if len(node.input) > 2 else None
        scaled = any(each.f != 1 for each in node.attribute if each.name in ("alpha", "beta"))
        if bias is None or list(bias.dims) != [width] or scaled or node.op_type == "ConvTranspose":
            return None
        return numpy_helper.to_array(bias)

    def _weight(self, name: str, steps: np.ndarray, sizes: np.ndarray, grid: Grid) -> str:
        if not self._recipe.symmetric:
            return self._stored(name, steps.astype("i1"), grid)
        # TensorRT takes floats, and rounds them itself.
        floats = self._names.constant(f"{name}_rounded", (steps * sizes).astype("f4"))
        parameters = self._parameters(name, grid)
        integers = self._quantise(name, [floats, *parameters], grid.axis)
        return self._dequantise(name, [integers, *parameters], grid.axis)

    def _stored(self, name: str, integers: np.ndarray, grid: Grid) -> str:
        stored = self._names.constant(f"{name}_quantized", integers)
        return self._dequantise(name, [stored, *self._parameters(name, grid)], grid.axis)

    def _parameters(self, name: str, grid: Grid) -> tuple[str, str]:
        constant = self._names.constant
        return constant(f"{name}_scale", grid.scale), constant(f"{name}_zero_point", grid.zero)

    def _quantise(self, tensor: str, inputs: list[str], axis: int | None) -> str:
        name = self._names.new(f"{tensor}_QuantizeLinear")
        result = self._names.new(f"{name}_Output")
        self._nodes.append(helper.make_node("QuantizeLinear", inputs, [result], name, axis=axis))
        return result

    def _dequantise(
        self, tensor: str, inputs: list[str], axis: int | None = None, result: str | None = None
    ) -> str:
        name = self._names.new(f"{tensor}_DequantizeLinear")
        result = result or self._dequantised(tensor)
        self._nodes.append(helper.make_node("DequantizeLinear", inputs, [result], name, axis=axis))
        return result
