"""Makes a graph's INT8 version for any choices. It folds, calibrates and rounds weights once."""

import copy
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, quant_utils
from onnxruntime.quantization.calibrate import TensorsData

from infer_bench.data.inputs import Inputs
from infer_bench.models import graphs, rounding
from infer_bench.models.ort_session import plain_session, session_options
from infer_bench.models.recipes import Int8Choices, Int8Recipe
from infer_bench.quantize import equalising, int8_nodes
from infer_bench.quantize.layer_map import LayerMap
from infer_bench.quantize.ranges import Histogram
from infer_bench.workers.server import heartbeat

# ONNX Runtime moves Q and DQ through these.
_MOVING = ("MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Flatten")


@dataclass
class _Variant:
    model: onnx.ModelProto
    histograms: dict[str, Histogram] = field(default_factory=dict)
    balanced: dict[str, np.ndarray] = field(default_factory=dict)


class Quantiser:
    def __init__(
        self,
        original: onnx.ModelProto,
        recipe: Int8Recipe,
        items: Inputs,
        fixed_batch: int | None,
        scratch: Path,
        threads: int = 0,
    ) -> None:
        self._recipe, self._items, self._fixed_batch = recipe, items, fixed_batch
        self._scratch, self._threads = scratch, threads
        folded = int8_nodes.folded(original, recipe, scratch)
        quant_utils.add_infer_metadata(folded)  # or the quantiser infers them again, through files
        self.layers = LayerMap(original.graph, folded.graph)
        self._variants = {False: _Variant(folded)}

    def float_model(self, equalise: bool) -> onnx.ModelProto:
        """The same object either way, if there is nothing to equalise."""
        if equalise not in self._variants:
            model = copy.deepcopy(self._variants[False].model)
            moved = equalising.equalise(model.graph)
            self._variants[True] = _Variant(model) if moved else self._variants[False]
        return self._variants[equalise].model

    def nodes(self, in_float: tuple[str, ...] = ()) -> list[onnx.NodeProto]:
        """Those that are then in INT8."""
        graph = self._variants[False].model.graph
        left_out = {node.name for node in graph.node if self.layers.key(node) in in_float}
        return int8_nodes.choose(graph, self._recipe, left_out)

    def quantised(self, choices: Int8Choices) -> onnx.ModelProto:
        """With FP32 between its INT8 layers, whatever the recipe."""
        exact, nodes = self.float_model(choices.equalise), self.nodes(choices.in_float)
        if not nodes:
            return copy.deepcopy(exact)  # the cell's evidence then says what stayed in float
        variant = self._variants[choices.equalise]
        variant.histograms = variant.histograms or self._calibrate(variant)
        ranges = {
            name: tuple(np.array(end, "f4") for end in histogram.range(choices.method))
            for name, histogram in variant.histograms.items()
        }
        settings = int8_nodes.settings(nodes, self._recipe)
        quantiser = QDQQuantizer(
            self._balanced_copy(variant, nodes if choices.per_channel else []),
            per_channel=choices.per_channel,
            weight_qType=settings.pop("weight_type"),
            activation_qType=settings.pop("activation_type"),
            tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
            nodes_to_exclude=[],
            **settings,
        )
        model = quantiser.quantize_model()
        kept = {node.name for node in self.nodes()} - {node.name for node in nodes}
        _shield(model.graph, kept)
        graphs.sort_nodes(model.graph)
        return model

    def _balanced_copy(self, variant: _Variant, nodes: list[onnx.NodeProto]) -> onnx.ModelProto:
        model = copy.deepcopy(variant.model)
        kernels = {node.input[1] for node in nodes if node.op_type == "Conv"}
        for tensor in (tensor for tensor in model.graph.initializer if tensor.name in kernels):
            if tensor.name not in variant.balanced:
                weight, highest = numpy_helper.to_array(tensor), self._recipe.highest_weight
                variant.balanced[tensor.name] = rounding.balanced(weight, highest)
            tensor.CopyFrom(numpy_helper.from_array(variant.balanced[tensor.name], tensor.name))
        return model

    def _calibrate(self, variant: _Variant) -> dict[str, Histogram]:
        tapped = self._balanced_copy(variant, self.nodes())
        graph = tapped.graph
        used = {name for node in self.nodes() for name in (*node.input, *node.output)}
        described = (*graph.input, *graph.value_info, *graph.output)
        floats = {
            v.name for v in described if v.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        }
        found = {name: Histogram() for name in sorted(used & floats - {*graphs.constants(graph)})}
        made = sorted(found.keys() & graphs.made(graph))
        given = {value.name for value in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in made if name not in given)
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            file = graphs.write(tapped, Path(folder))
            del tapped, graph  # a large model must not be held twice
            session = quiet_session(file, "all", self._threads)
            for feed in self._items.calibration_batches(self._fixed_batch):
                heartbeat("calibrating")
                values = feed | dict(zip(made, session.run(made, feed), strict=False))
                for name, histogram in found.items():
                    histogram.add(values.pop(name))
        return found


def quiet_session(file: Path, level: str, threads: int) -> Any:
    """Its threads sleep between calls, since NumPy has work to do then."""
    options = session_options(level, threads)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return plain_session(file, options)


def _shield(graph: onnx.GraphProto, kept: set[str]) -> None:
    """ONNX Runtime quantises a float layer that it finds between DQ and Q. A copy stops that."""
    makers = graphs.makers(graph)
    for node in [n for n in graph.node if n.name in kept and n.op_type in graphs.MULTIPLYING]:
        source = makers.get(node.input[0])
        while source and source.op_type in _MOVING:
            source = makers.get(source.input[0])
        if source and source.op_type == "DequantizeLinear":
            name = f"{node.output[0]}/in_float"
            graph.node.append(helper.make_node("Sum", [node.input[0]], [name], f"{node.name}/copy"))
            node.input[0] = name
