"""Which nodes a recipe puts in INT8, and which tensors it rounds for them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import onnx

from infer_bench.models import graphs
from infer_bench.models.recipes import Int8Recipe
from infer_bench.quantize import layers, symmetric
from infer_bench.quantize.layers import ANY_VALUE, AVERAGING, CLIPPING, GATES, PRODUCTS, Interval
from infer_bench.quantize.spans import is_restorer

# Between integer convolutions these stay in INT8 too, which saves two conversions each.
_BETWEEN_LAYERS = (*CLIPPING, *AVERAGING, "Add", "Concat", "MaxPool")
# ONNX Runtime's integer Softmax works in 256ths.
FIXED_RANGES = {"Sigmoid": (0, 1), "HardSigmoid": (0, 1), "Softmax": (0, 255 / 256)}
_LIGHT = (*_BETWEEN_LAYERS, *GATES, *layers.MOVING, "Mul", "HardSwish", "LeakyRelu", "PRelu")
_MASKING = ("Add", "Mul", "Div", "Where")
_FLOAT = onnx.TensorProto.FLOAT


@dataclass
class Placement:
    nodes: list[onnx.NodeProto]  # in INT8
    rounded: set[str]  # tensors that get a Q and a DQ, which all their readers then see
    # The outputs of the Relu and Clip nodes that are left out, since the rounding does their work.
    absorbed: set[str] = field(default_factory=set)
    centred: set[str] = field(default_factory=set)  # signed, with a zero point of 0
    _leaders: dict[str, str] = field(default_factory=dict)

    def share_scale(self, tensors: Iterable[str]) -> None:
        first, *others = (self.leader(name) for name in tensors)
        self._leaders |= {other: first for other in others if other != first}

    def leader(self, tensor: str) -> str:
        """The tensor that stands for all those that share a scale with this one."""
        path = []
        while tensor in self._leaders:
            path.append(tensor)
            tensor = self._leaders[tensor]
        self._leaders |= dict.fromkeys(path, tensor)
        return tensor


def place(graph: onnx.GraphProto, recipe: Int8Recipe, in_float: Collection[str] = ()) -> Placement:
    """`in_float` are the names of nodes to leave out."""
    if recipe.symmetric:
        nodes = [node for node in symmetric.choose_nodes(graph) if node.name not in in_float]
        rounded = symmetric.rounded_tensors(graph, nodes)
        return Placement(nodes, rounded, centred=rounded)
    weighted = _layers(graph) - set(in_float)
    nodes = [node for node in graph.node if node.name not in in_float]
    if recipe.fused:
        return _before_layers(graph, nodes, weighted)
    integer = _integer_nodes(graph, nodes, weighted, recipe.integer_activations)
    return _around_kernels(graph, integer)


def feeding_layers(graph: onnx.GraphProto) -> set[str]:
    """The tensors that some layer depends on. The others are the head's."""
    weighted, found = _layers(graph), set[str]()
    for node in reversed(graph.node):
        if node.name in weighted or not found.isdisjoint(node.output):
            found.update(node.input)
    return found


def _layers(graph: onnx.GraphProto) -> set[str]:
    weights = graphs.constants(graph)
    return {node.name for node in graph.node if layers.has_int8_kernel(node, weights)}


def _data(node: onnx.NodeProto) -> list[str]:
    """The inputs that are not weights or settings."""
    combines = node.op_type in ("Add", "Mul", "Concat") and not is_restorer(node)
    return list(node.input if combines else node.input[:1])


def _integer_nodes(
    graph: onnx.GraphProto, nodes: list[onnx.NodeProto], weighted: set[str], activations: bool
) -> list[onnx.NodeProto]:
    """The layers, and what lies between integer convolutions.

    Attention's masks and a detector's box arithmetic do not, and stay in float.
    """
    constants, feeding = graphs.constants(graph), feeding_layers(graph)

    def has_kernel(node: onnx.NodeProto) -> bool:
        extra = activations and _is_integer_activation(node)
        usual = node.op_type in _BETWEEN_LAYERS and len(node.output) == 1
        return (usual or extra) and constants.keys().isdisjoint(_data(node))

    wanted: set[str] = set()  # tensors that reach a layer through integer kernels alone
    for node in reversed(nodes):
        if node.name in weighted or (has_kernel(node) and not wanted.isdisjoint(node.output)):
            wanted.update(_data(node))

    def lies_between(node: onnx.NodeProto) -> bool:
        data, is_wanted = _data(node), not wanted.isdisjoint(node.output)
        if node.op_type in _BETWEEN_LAYERS:
            return not integers.isdisjoint(data) and (is_wanted or node.output[0] in feeding)
        return integers.issuperset(data) and is_wanted

    chosen, integers = [], set[str]()
    for node in nodes:
        if node.name in weighted or (has_kernel(node) and lies_between(node)):
            chosen.append(node)
            if node.op_type not in PRODUCTS:
                integers.update(node.output)
    return chosen


def _is_integer_activation(node: onnx.NodeProto) -> bool:
    if node.op_type == "HardSigmoid":
        return layers.hard_sigmoid(node)[0] > 0
    return node.op_type in ("Sigmoid", "Mul", "LeakyRelu", "Softmax") or layers.moves_values(node)


def _around_kernels(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> Placement:
    """The placement for a runtime whose integer kernels each take and give integers."""
    constants, readers = graphs.constants(graph), graphs.readers(graph)
    placement = Placement(nodes, set())
    settled = {value.name for value in graph.output}  # tensors whose scale no reader may choose
    bounds: dict[str, Interval] = {}  # a range must keep within those of an absorbed activation

    def is_free(tensor: str) -> bool:
        return len(readers[tensor]) == 1 and tensor not in settled

    for node in nodes:
        data, result = _data(node), node.output[0]
        placement.rounded.update(data)
        # Integer matrix products can give floats directly, which spares the logits a rounding.
        if node.op_type not in PRODUCTS:
            placement.rounded.update(node.output)
        if ends := layers.clip_bounds(node, constants):
            if is_free(data[0]) and data[0] not in placement.absorbed:
                placement.rounded.remove(data[0])
                placement.absorbed.add(result)
                bounds[result] = ends
        elif node.op_type in FIXED_RANGES:
            settled.add(result)
        elif layers.moves_values(node):
            placement.share_scale([*data, *node.output])
            settled.update(node.output)
            bounds |= dict.fromkeys(node.output, bounds.get(data[0], ANY_VALUE))
        elif node.op_type == "Concat":
            # What only it reads is rounded straight to its scale, and is then merely copied.
            lows, highs = zip(*(bounds.get(name, ANY_VALUE) for name in data), strict=True)
            bounds[result] = min(lows), max(highs)
            alike = (name for name in data if bounds.get(name, ANY_VALUE) == bounds[result])
            placement.share_scale([result, *filter(is_free, alike)])
            settled.add(result)
    return placement


def _before_layers(
    graph: onnx.GraphProto, nodes: list[onnx.NodeProto], weighted: set[str]
) -> Placement:
    """The placement for a runtime that fuses a layer, its activation and the next rounding."""
    convolved: set[str] = set()  # from an INT8 convolution, by way of light nodes alone
    for node in nodes:
        convolves = node.name in weighted and node.op_type not in PRODUCTS
        if convolves or (node.op_type in _LIGHT and not convolved.isdisjoint(_data(node))):
            convolved.update(node.output)
    placement, feeding, scoring = Placement([], set()), feeding_layers(graph), _scoring(graph)
    for node in reversed(nodes):
        data = _data(node)
        follows = convolved.issuperset(data)
        is_residual = node.op_type == "Add" and follows and node.output[0] in feeding
        if node.name in scoring:
            data = list(node.input)
            placement.centred.update(data)
        elif _passes_integers(node) and follows and not placement.rounded.isdisjoint(node.output):
            # The rounding moves up, to where it is a part of the kernel that gives the values.
            placement.rounded.difference_update(node.output)
            placement.share_scale([*data, *node.output])
        elif node.name not in weighted and not is_residual:
            continue
        placement.nodes.append(node)
        placement.rounded.update(data)
    placement.nodes.reverse()
    return placement


def _scoring(graph: onnx.GraphProto) -> set[str]:
    """Attention's products of queries and keys: of two activations, on the way to a Softmax."""
    floats = {v.name for v in graph.value_info if v.type.tensor_type.elem_type == _FLOAT}
    floats -= graphs.constants(graph).keys()
    scores, found = set[str](), set()
    for node in reversed(graph.node):
        leads_there = not scores.isdisjoint(node.output)
        if node.op_type == "Softmax" or (leads_there and node.op_type in _MASKING):
            scores.update(node.input)
        elif leads_there and node.op_type == "MatMul" and floats.issuperset(node.input):
            found.add(node.name)
    return found


def _passes_integers(node: onnx.NodeProto) -> bool:
    """Whether OpenVINO keeps integers through it. After other nodes, a layer runs in float."""
    if node.op_type in ("Concat", "Split"):
        return graphs.setting(node, "axis") == 1
    return node.op_type in ("MaxPool", "Resize") and layers.moves_values(node)
