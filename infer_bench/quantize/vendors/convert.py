"""Have a vendor make the INT8 version of a graph."""

import os
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import onnx

from infer_bench.core.errors import require
from infer_bench.core.precision import Quantizer
from infer_bench.core.step import StepJob
from infer_bench.data.inputs import Calibration, Inputs
from infer_bench.models import graphs
from infer_bench.models.names import name_nodes
from infer_bench.models.ort_session import import_runtime
from infer_bench.models.recipes import Int8Recipe
from infer_bench.quantize.folding import PER_CHANNEL_OPSET
from infer_bench.quantize.vendors import VENDORS, Settings, VendorJob

# Exporters spell SiLU with Sigmoid, GELU with Erf or Tanh, and Mish with Softplus.
_NOT_RELU = (
    *("Celu", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu"),
    *("Selu", "Sigmoid", "Softplus", "Swish", "Tanh"),
)


def convert(step: StepJob, quantizer: Quantizer, recipe: Int8Recipe, folder: Path) -> Settings:
    assert step.calibration
    model, items = step.model, step.calibration.folder.resolve()
    import_runtime()  # every vendor calibrates on ONNX Runtime, whose telemetry this turns off
    require(VENDORS[quantizer].module, VENDORS[quantizer].install)
    quantize = import_module(f"{__package__}.{quantizer}").quantize
    original = graphs.raise_opset(graphs.read(step.source), PER_CHANNEL_OPSET)
    name_nodes(original.graph)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # a model can outgrow /tmp
        is_large = graphs.is_large(original)
        job = VendorJob(
            source=graphs.write(original, Path(scratch).resolve()),
            output=Path(scratch, "quantized.onnx").resolve(),
            recipe=recipe,
            calibration=Calibration(Inputs(items, model.inputs), model.fixed_batch),
            is_large=is_large,
            is_transformer=graphs.is_transformer(original.graph),
            has_other_activations=has_other_activations(original.graph),
        )
        del original  # a large model must not be held twice
        settings = _in_its_own_folder(quantize, job)
        _keep(job.output, folder)
    return settings


def convert_dynamically(source: Path, seven_bit_weights: bool, folder: Path) -> None:
    import_runtime()
    from infer_bench.quantize.vendors import ort

    original = graphs.raise_opset(graphs.read(source), PER_CHANNEL_OPSET)
    original.graph.ClearField("value_info")  # it transposes weights, and keeps their old shapes
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        is_large, output = graphs.is_large(original), Path(scratch, "quantized.onnx")
        copy = graphs.write(original, Path(scratch))
        del original
        ort.quantize_dynamically(copy, output, seven_bit_weights, is_large)
        _keep(output, folder)


def _keep(file: Path, folder: Path) -> None:
    quantized = graphs.read(file)
    name_nodes(quantized.graph)
    graphs.sort_nodes(quantized.graph)
    graphs.write(quantized, folder)


def _in_its_own_folder(quantize: Callable[[VendorJob], Settings], job: VendorJob) -> Settings:
    """ONNX Runtime writes the model to the current folder when its shape inference gives up."""
    users_folder = Path.cwd()
    os.chdir(job.source.parent)
    try:
        return quantize(job)
    finally:
        os.chdir(users_folder)


def has_other_activations(graph: onnx.GraphProto) -> bool:
    """Whether any but ReLU and ReLU6 lie between its layers. One on the outputs does not count."""
    clipped = {node.output[0] for node in graph.node if node.op_type == "Clip"}

    def activates(node: onnx.NodeProto) -> bool:
        if node.op_type in ("Mul", "Div"):  # hard-swish, before ONNX had an operator for it
            return not clipped.isdisjoint(node.input)
        return node.op_type in _NOT_RELU

    return graphs.feed_a_layer(graph, graphs.downstream(graph, activates))
