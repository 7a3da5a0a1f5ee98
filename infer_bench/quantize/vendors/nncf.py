"""Intel's NNCF, on the ONNX graph, as OpenVINO's "Basic Quantization Flow" advises."""

import nncf
import numpy as np
import onnx
from nncf.onnx.quantization.backend_parameters import BackendParameters
from onnx import numpy_helper

from infer_bench.models import graphs
from infer_bench.quantize.vendors import Settings, VendorJob


def quantize(job: VendorJob) -> Settings:
    model = onnx.load(job.source, load_external_data=False)
    # It takes the first opset for ONNX's own.
    model.opset_import.sort(key=lambda opset: opset.domain not in graphs.ONNX_DOMAINS)
    presets, fixes = nncf.QuantizationPreset, nncf.OverflowFix
    mixed = job.is_transformer or job.has_other_activations
    preset = presets.MIXED if mixed else presets.PERFORMANCE
    # The fix halves the range of the first layer's weights, for x86 without VNNI.
    overflow_fix = fixes.FIRST_LAYER if job.recipe.seven_bit_weights else fixes.DISABLE
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix)
    if job.is_large:
        advanced.backend_params[BackendParameters.EXTERNAL_DATA_DIR] = str(job.source.parent)
    quantized = nncf.quantize(
        model,
        nncf.Dataset(job.calibration),
        preset=preset,
        subset_size=len(job.calibration),
        model_type=nncf.ModelType.TRANSFORMER if job.is_transformer else None,
        advanced_parameters=advanced,
    )
    _unsign_asymmetric(quantized.graph)
    graphs.write(quantized, job.output.parent, job.output.name)
    return {
        "preset": preset.value,
        "model_type": "transformer" if job.is_transformer else "none",
        "overflow_fix": overflow_fix.value,
    }


def _unsign_asymmetric(graph: onnx.GraphProto) -> None:
    """Store the same values as uint8, whose zero point is 128 higher.

    NNCF's ONNX backend writes an asymmetric activation as int8. OpenVINO 2026.5 computes a
    concatenation of those wrongly, which takes YOLOX-Nano's mAP to 0.
    """
    constants, shifted = graphs.constants(graph), set()
    for node in graph.node:
        if node.op_type == "QuantizeLinear":
            tensor = constants[node.input[2]]
            zero = numpy_helper.to_array(tensor)
            if zero.dtype == np.int8 and zero.any():
                graphs.assign(tensor, (zero.astype(np.int16) + 128).astype(np.uint8))
            if tensor.data_type == onnx.TensorProto.UINT8:
                shifted.add(node.output[0])
    for value in graph.value_info:
        if value.name in shifted:
            value.type.tensor_type.elem_type = onnx.TensorProto.UINT8
