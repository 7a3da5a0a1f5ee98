"""ONNX Runtime's own quantisers, with the types that its docs give for each processor."""

from pathlib import Path

from onnx import TensorProto
from onnxruntime.quantization import (
    QuantFormat,
    QuantType,
    quant_pre_process,
    quantize_dynamic,
    quantize_static,
)

from infer_bench.models import graphs
from infer_bench.models.names import Names
from infer_bench.quantize.folding import give_layers_their_own_biases
from infer_bench.quantize.vendors import Settings, VendorJob

# TensorRT takes zero points of 0 only, and no integer bias.
_FOR_TENSORRT = {"ActivationSymmetric": True, "QuantizeBias": False}
# Its dynamic convolution is slower than FP32, and a rounded table of embeddings saves no time.
_DYNAMIC_OPERATORS = ["MatMul", "Attention", "LSTM"]


def quantize(job: VendorJob) -> Settings:
    prepared = job.source.with_name("prepared.onnx")
    try:
        _prepare(job, prepared, symbolic_shapes=True)
    except Exception:  # its symbolic inference gives up on many graphs, with a bare Exception
        _prepare(job, prepared, symbolic_shapes=False)
    activations = QuantType.QInt8 if job.recipe.signed_activations else QuantType.QUInt8
    # By default it also rounds the residual stream, softmax and normalisation.
    operators = list(graphs.MULTIPLYING) if job.is_transformer else None
    quantize_static(
        _with_own_biases(prepared),
        job.output,
        job.calibration,
        quant_format=QuantFormat.QDQ,
        op_types_to_quantize=operators,
        per_channel=True,
        reduce_range=job.recipe.seven_bit_weights,
        activation_type=activations,
        weight_type=QuantType.QInt8,
        use_external_data_format=job.is_large,
        extra_options=dict(_FOR_TENSORRT) if job.recipe.symmetric else None,
    )
    return {
        "activation_type": activations.name,
        "reduce_range": str(job.recipe.seven_bit_weights),
        "op_types_to_quantize": ",".join(operators or ["all"]),
    }


def quantize_dynamically(
    source: Path, output: Path, seven_bit_weights: bool, is_large: bool
) -> None:
    quantize_dynamic(
        source,
        output,
        op_types_to_quantize=_DYNAMIC_OPERATORS,
        per_channel=True,
        reduce_range=seven_bit_weights,
        use_external_data_format=is_large,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},  # of what follows `Attention`
    )


def _prepare(job: VendorJob, prepared: Path, symbolic_shapes: bool) -> None:
    quant_pre_process(
        job.source,
        prepared,
        skip_symbolic_shape=not symbolic_shapes,
        skip_optimization=job.is_large,  # its optimiser cannot write 2 GB
        save_as_external_data=job.is_large,
        all_tensors_to_one_file=True,
    )


def _with_own_biases(prepared: Path) -> Path:
    """It would copy a shared bias `conv` as `conv1`, though a tensor may have that name."""
    model = graphs.read(prepared)
    give_layers_their_own_biases(model.graph, Names(model.graph))
    return graphs.write(model, prepared.parent, "own_biases.onnx")
