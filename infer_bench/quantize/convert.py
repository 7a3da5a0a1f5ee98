"""The worker task that makes the FP16 or INT8 version of a graph."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnxruntime import quantization

from infer_bench.core.manifest import Manifest
from infer_bench.data.inputs import Inputs, Sample
from infer_bench.models import graphs, metadata, recipes, rounding
from infer_bench.quantize import int8_nodes, symmetric
from infer_bench.quantize.float16 import to_float16
from infer_bench.quantize.quantiser import Quantiser
from infer_bench.workers.server import heartbeat


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterator[Sample]) -> None:
        self._batches = batches

    def get_next(self) -> Sample | None:
        heartbeat()
        return next(self._batches, None)


def convert(
    graph: Path, model: Manifest, recipe: str, calibration: Path | None, folder: Path
) -> None:
    if recipe == recipes.FP16:
        graphs.write(to_float16(graphs.read(graph)), folder)
        return
    assert calibration
    original, items = graphs.read(graph), Inputs(calibration, model.inputs)
    int8, choices = recipes.INT8[recipe], metadata.read(original).int8
    with tempfile.TemporaryDirectory(dir=folder.resolve()) as scratch:
        tempfile.tempdir = scratch  # the quantiser's copies of the model can outgrow /tmp
        try:
            if choices:
                quantiser = Quantiser(original, int8, items, model.fixed_batch, Path(scratch))
                quantized = quantiser.quantised(choices)
                quantized = symmetric.finish(quantized) if int8.symmetric else quantized
            else:
                folded = int8_nodes.folded(original, int8, Path(scratch))
                del original  # a large model must not be held twice
                batches = items.calibration_batches(model.fixed_batch)
                quantized = _quantize(folded, int8, batches, Path(scratch))
        finally:
            tempfile.tempdir = None
    graphs.write(quantized, folder)


def _quantize(
    folded: onnx.ModelProto, recipe: recipes.Int8Recipe, batches: Iterator[Sample], scratch: Path
) -> onnx.ModelProto:
    nodes = int8_nodes.choose(folded.graph, recipe)
    if not nodes:
        return folded  # the cell's evidence then says what stayed in float
    _balance_weights(folded.graph, nodes, recipe.highest_weight)
    large = graphs.is_large(folded)
    (scratch / "folded").mkdir()
    quantization.quantize_static(
        graphs.write(folded, scratch / "folded"),
        scratch / "int8.onnx",
        _Calibration(batches),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        use_external_data_format=large,
        **int8_nodes.settings(nodes, recipe),
    )
    quantized = graphs.read(scratch / "int8.onnx")
    return symmetric.finish(quantized) if recipe.symmetric else quantized


def _balance_weights(graph: onnx.GraphProto, nodes: list[onnx.NodeProto], highest: int) -> None:
    kernels = {node.input[1] for node in nodes if node.op_type == "Conv"}
    for tensor in (tensor for tensor in graph.initializer if tensor.name in kernels):
        weight = rounding.balanced(onnx.numpy_helper.to_array(tensor), highest)
        tensor.CopyFrom(onnx.numpy_helper.from_array(weight, tensor.name))
