"""The worker task that makes the FP16 or INT8 version of a graph."""

import tempfile
from pathlib import Path

from infer_bench.core.manifest import Manifest
from infer_bench.data.inputs import Inputs
from infer_bench.models import graphs, metadata, recipes
from infer_bench.quantize.builtin import BuiltinQuantizer
from infer_bench.quantize.float16 import to_float16


def convert(
    graph: Path, model: Manifest, recipe: str, calibration: Path | None, folder: Path
) -> None:
    original = graphs.read(graph)
    if recipe == recipes.FP16:
        graphs.write(to_float16(original), folder)
        return
    assert calibration
    int8, items = recipes.INT8[recipe], Inputs(calibration, model.inputs)
    choices = metadata.read(original).int8 or recipes.Int8Choices()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # a model can outgrow /tmp
        quantizer = BuiltinQuantizer(original, int8, model, items, Path(scratch))
        del original  # a large model must not be held twice
        quantised = quantizer.quantised(choices)
    if int8.symmetric and quantizer.nodes():
        quantised = to_float16(quantised)
    graphs.write(quantised, folder)
