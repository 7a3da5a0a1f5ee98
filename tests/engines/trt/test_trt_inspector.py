"""Layers are written as the inspector gives them; the multiply-adds are worked out by hand."""

import json

import pytest
from trt_support import shares

from infer_bench.engines.trt.evidence import read_evidence
from infer_bench.engines.trt.settings import PlanSettings

FP32, FP16 = "Row major linear FP32", "Channel major FP16 format where channel % 8 == 0"
INT8 = "Thirty-two wide channel vectorized row major Int8 format"


def layer(kind, dtype, inputs, output, key="Format/Datatype", **fields):
    def tensor(shape):
        return {"Dimensions": shape, key: dtype}

    ends = {"Inputs": [tensor(shape) for shape in inputs], "Outputs": [tensor(output)]}
    return {"Name": "layer", "LayerType": kind, **ends, **fields}


def conv(dtype, **fields):
    """2 × 16 × 5 × 5 outputs of 8 × 3 × 3 products each: 57 600."""
    fields = {"Weights": {"Count": 16 * 8 * 3 * 3}, **fields}
    return layer("CaskConvolution", dtype, [[2, 8, 10, 10]], [2, 16, 5, 5], **fields)


def compiled_conv(dtype, **fields):
    return layer("correlation", dtype, [[2, 8, 10, 10]], [2, 16, 5, 5], key="Datatype", **fields)


def evidence(layers, macs, precision="fp16", dla_core=None):
    plan = PlanSettings("10.3.0", "Orin", precision, 2, False, 3, None, dla_core)
    report = layers if isinstance(layers, str) else json.dumps({"Layers": layers})
    return read_evidence(report, plan, macs)


POOLED = {
    "ConvWeights": {"Count": 16 * 8 * 3 * 3},
    "ConvKernel": [3, 3],
    "ConvStride": [2, 2],
    "ConvDilation": [1, 1],
    "ConvPrePadding": [1, 1],
    "ConvPostPadding": [1, 1],
}
FILTER_AND_BIAS = [{"Dimensions": [16, 8, 3, 3]}, {"Dimensions": [1, 16, 1, 1]}]


@pytest.mark.parametrize(
    ("described", "macs"),
    [
        (conv(FP16), 57_600),
        (conv(FP16, LayerType="CaskGemmConvolution"), 57_600),
        (conv(FP16, LayerType="CaskDeconvolutionV2"), 4 * 57_600),
        (layer("ConvActPool", FP16, [[2, 8, 10, 10]], [2, 16, 2, 2], **POOLED), 57_600),
        (compiled_conv("Half", Constants=FILTER_AND_BIAS), 57_600),
        (layer("gemm", "Half", [[2, 40, 64]], [2, 40, 10]), 2 * 40 * 64 * 10),
        (layer("gemm", "Half", [[2, 64, 40], [2, 64, 10]], [2, 40, 10]), 2 * 40 * 64 * 10),
        (layer("gemm", "Half", [[1, 40, 64]], [3, 40, 64]), 3 * 40 * 64 * 64),
    ],
)
def test_multiply_adds_are_counted_from_the_layer(described, macs):
    assert shares(evidence([described], 0)) == {("cuda", "fp16"): macs}


@pytest.mark.parametrize(
    ("dtype", "kernel", "asked", "ran"),
    [
        (INT8, "sm80_xmma_fprop_implicit_gemm_i8f16_i8i32_f32_nchw", "int8", "int8"),
        (INT8, "ampere_fp32_icudnn_int8x4_128x64_relu_medium_nn_v1", "int8", "int8"),
        (FP16, "sm80_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwc", "int8", "fp16"),
        ("Row major linear BFloat16 format", "", "bf16", "bf16"),
        (FP32, "", "fp16", "fp32"),
        (FP32, "sm80_xmma_fprop_implicit_gemm_f32f32_tf32f32_f32_nhwc", "fp32", "tf32"),
        (FP32, "ampere_s1688gemm_128x64_ldg4_nn", "tf32", "tf32"),
        (FP32, "ampere_scudnn_128x64_relu_medium_nn_v1", "tf32", "fp32"),
        (FP32, "", "tf32", "unknown"),
        (FP32, "sm80_xmma_gemm_f16f32_f16f32_f32_nn", "fp16", "unknown"),
        ("UInt8", "", "int8", "unknown"),
        ("N/A due to dynamic shapes", "", "fp16", "unknown"),
    ],
)
def test_precision_is_that_of_the_operands_and_the_kernel(dtype, kernel, asked, ran):
    assert shares(evidence([conv(dtype, TacticName=kernel)], 57_600, asked)) == {
        ("cuda", ran): 57_600
    }


def test_layers_that_only_move_data_do_not_count():
    moves = [
        layer("Reformat", FP32, [[2, 8, 10, 10]], [2, 8, 10, 10], Name="Copy to Conv_0"),
        layer("kgen", "Float", [[2, 8]], [2, 8], TacticName="__myl_TranCastAdd_0xFc01"),
    ]
    assert shares(evidence([*moves, conv(INT8)], 57_600, "int8")) == {("cuda", "int8"): 57_600}


def test_layers_without_sizes_share_the_rest_if_they_agree():
    attention = layer("kgen", "Half", [[4, 9, 8]] * 3, [4, 9, 8], TacticName="_gemm_mha_v2_0x1")
    found = evidence([conv(INT8), compiled_conv("Half"), attention], 200_000, "int8")
    assert shares(found) == {("cuda", "int8"): 57_600, ("cuda", "fp16"): 142_400}
    assert found.source == "reported"


@pytest.mark.parametrize(
    "others",
    [
        [compiled_conv("Int8"), compiled_conv("Half")],
        [layer("kgen", "Float", [[2, 8]], [2, 8], TacticName="__myl_CastFcAdd_0x1")],
        [layer("Myelin", FP32, [[2, 8]], [2, 8])],
        [layer("PluginV2", FP16, [[2, 8]], [2, 8])],
    ],
)
def test_work_that_cannot_be_placed_is_unknown(others):
    found = evidence([conv(INT8), *others], 200_000, "int8")
    assert shares(found) == {("cuda", "int8"): 57_600, ("cuda", "unknown"): 142_400}
    assert found.source == "unknown"


@pytest.mark.parametrize("report", ["", "[]", '{"Layers": ["conv1", "fc"]}'])
def test_a_report_without_detail_is_unknown(report):
    found = evidence(report, 1000)
    assert (found.source, shares(found)) == ("unknown", {("cuda", "unknown"): 1000})


def test_a_dla_plan_that_fell_back_whole_shows_no_work_on_the_dla():
    found = evidence([conv(FP16)], 57_600, dla_core=0)
    assert (found.asked_for, shares(found)) == ("dla", {("cuda", "fp16"): 57_600})
    assert "went to the GPU" in found.cause
