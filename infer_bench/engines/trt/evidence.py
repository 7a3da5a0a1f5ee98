"""Evidence from the engine inspector's JSON.

A layer from TensorRT's kernel library lists its weights. One from its graph compiler (`gemm`,
`correlation`, `kgen`) may list only its tensors, and a DLA layer hides a whole subgraph. The
multiply-adds that cannot be counted are the rest of the model's total, and are given a precision
only if every layer that could hold them has the same one.
"""

import json
import math
import re
from typing import Any

from infer_bench.core.evidence import Evidence, Work
from infer_bench.core.precision import Precision
from infer_bench.engines.trt.settings import PlanSettings

Layer = dict[str, Any]
UNKNOWN = "unknown"

_TYPES = {
    Precision.BF16: re.compile(r"\b(bfloat16|bf16)\b", re.IGNORECASE),
    Precision.FP16: re.compile(r"\b(half|fp16)\b", re.IGNORECASE),
    Precision.FP32: re.compile(r"\b(float|fp32)\b", re.IGNORECASE),
    Precision.INT8: re.compile(r"\b(int8)\b", re.IGNORECASE),
}
# FP32 and TF32 kernels read the same tensors, so only their names tell them apart.
_TF32_KERNEL = re.compile(r"tf32|s1688(gemm|fprop|cudnn)")
_FP32_KERNEL = re.compile(r"f32f32_f32|ffma|simt|scudnn|sgemm")
_NARROW_KERNEL = re.compile(r"_(i8|b?f16)(i8|i32|b?f16|f32)_")
# A generated kernel's name strings together the operations in it.
_GENERATED_PRODUCT = re.compile(r"Fc|Corr|Conv|MulSum|gemm|gemv|mha")
_ATTENTION = re.compile(r"(^|_)f?mha(_|$)")


def read_evidence(report: str, plan: PlanSettings, model_macs: float) -> Evidence:
    asked_for = "cuda" if plan.dla_core is None else "dla"
    layers = read_layers(report)
    counted: list[Work] = []
    uncounted: list[Work] = []
    for layer in layers:
        if kind := product_kind(layer):
            macs = _macs(layer, kind)
            where = "dla" if kind == "DLA" else "cuda"
            work = Work(where, product_precision(layer, kind, plan), macs or 0, kind)
            (uncounted if macs is None else counted).append(work)

    rest = model_macs - sum(work.macs for work in counted)
    # With no layer to its name, work is on the GPU unless the inspector told nothing of a DLA plan.
    elsewhere = "cuda" if layers or asked_for == "cuda" else UNKNOWN
    if uncounted and model_macs <= 0:
        counted = [_pooled([*counted, *uncounted], 1)]
    elif uncounted:
        counted.append(_pooled(uncounted, max(rest, 0)))
    elif rest > 0.01 * model_macs or not counted:
        counted.append(Work(elsewhere, UNKNOWN, max(rest, 1)))

    unknown_macs = sum(work.macs for work in counted if work.precision == UNKNOWN)
    mostly_unknown = 2 * unknown_macs >= sum(work.macs for work in counted)
    return Evidence(
        asked_for,
        tuple(counted),
        source=UNKNOWN if mostly_unknown else "reported",
        cause=_cause(counted, plan),
    )


def read_layers(report: str) -> list[Layer]:
    try:
        # Without DETAILED, a layer is only its name.
        layers = json.loads(report, strict=False)["Layers"]
        return [layer for layer in layers if isinstance(layer, dict)]
    except (ValueError, KeyError, TypeError):
        return []


def _pooled(group: list[Work], macs: float) -> Work:
    def shared(values: set[str]) -> str:
        return values.pop() if len(values) == 1 else UNKNOWN

    return Work(
        shared({work.where for work in group}),
        shared({work.precision for work in group}),
        macs,
        ", ".join(sorted({work.kind for work in group})),
    )


def _cause(work: list[Work], plan: PlanSettings) -> str | None:
    if plan.dla_core is not None and any(part.where == "cuda" for part in work):
        return "layers that the DLA cannot run went to the GPU"
    if all(part.precision in (plan.precision, UNKNOWN) for part in work):
        return None
    by_flag = plan.precision in (Precision.FP16, Precision.BF16) and not plan.strongly_typed
    if by_flag or plan.precision == Precision.TF32:
        return f"TensorRT may use {plan.precision}, but takes the fastest kernel for each layer"
    return None


def product_kind(layer: Layer) -> str | None:
    """The kind of multiply-adds that the layer does, or None if it does none."""
    layer_type = layer.get("LayerType", "")
    described = f"{layer_type} {layer.get('ParameterType', '')}".lower()
    if layer_type in ("DLA", "Myelin"):
        return layer_type
    if "deconv" in described:
        return "ConvTranspose"
    if re.search(r"convolution|convact|correlation|fully_?connected", described):  # 8.x: as 1 x 1
        return "Conv"
    if re.search(r"gemm|matrix_?multiply", described):
        return "MatMul"
    if layer_type in ("kgen", "fusion"):
        kernel = (layer.get("TacticName") or layer.get("Name", "")).partition("_0x")[0]
        if _ATTENTION.search(kernel):
            return "Attention"
        if layer_type == "fusion" or _GENERATED_PRODUCT.search(kernel):
            return "Fused"
    return None


def tensor_type(tensor: dict[str, Any]) -> str:
    # 10.x has one field for layout and type, and 11 has two.
    text = tensor.get("Datatype") or tensor.get("DataType") or tensor.get("Format/Datatype", "")
    return next((name for name, pattern in _TYPES.items() if pattern.search(text)), UNKNOWN)


def product_precision(layer: Layer, kind: str, plan: PlanSettings) -> str:
    """The type of the operands that are multiplied, whatever the sums are kept in."""
    types = [tensor_type(tensor) for tensor in layer.get("Inputs", [])]
    kernel = layer.get("TacticName", "")
    if not types or kind == "Myelin":
        return UNKNOWN
    if kind == "Fused" and (len(set(types)) > 1 or "Cast" in kernel):
        return UNKNOWN
    if kind == "DLA":
        return types[0] if types[0] in (Precision.FP16, Precision.INT8) else UNKNOWN
    if types[0] != Precision.FP32:
        return types[0]
    if _TF32_KERNEL.search(kernel):
        return Precision.TF32
    if _NARROW_KERNEL.search(kernel):  # it contradicts the tensor, so a cast is hidden somewhere
        return UNKNOWN
    may_be_tf32 = plan.precision == Precision.TF32 and not _FP32_KERNEL.search(kernel)
    return UNKNOWN if may_be_tf32 else Precision.FP32


def _shapes(layer: Layer, key: str) -> list[list[int]]:
    """The list is empty if any size is open."""
    shapes = [tensor.get("Dimensions", [-1]) for tensor in layer.get(key, [])]
    return shapes if all(size > 0 for shape in shapes for size in shape) else []


def _macs(layer: Layer, kind: str) -> int | None:
    inputs, outputs = _shapes(layer, "Inputs"), _shapes(layer, "Outputs")
    if not inputs or not outputs:
        return None
    if kind == "MatMul":
        return _matmul_macs(inputs[0], outputs)
    if "ConvWeights" in layer:  # fused with pooling, so the output is not the convolution's
        return layer["ConvWeights"]["Count"] * _positions_before_pooling(layer, inputs[0]) or None
    if kind in ("Conv", "ConvTranspose") and "Weights" in layer:
        # Each weight is used once at every position: of the input, if the layer is transposed.
        shape = outputs[0] if kind == "Conv" else inputs[0]
        return layer["Weights"]["Count"] * shape[0] * math.prod(shape[2:]) or None
    if kind == "Conv":
        return _compiled_conv_macs(inputs, _shapes(layer, "Constants"), outputs[0])
    return None


def _matmul_macs(left: list[int], outputs: list[list[int]]) -> int | None:
    """The right operand is often not listed, and either may be transposed."""
    if len(left) < 2 or any(len(shape) < 2 for shape in outputs):
        return None
    rows = outputs[0][-2]
    if rows not in left[-2:]:
        return None
    depth = left[-1] if left[-2] == rows else left[-2]
    return depth * sum(math.prod(shape) for shape in outputs)


def _compiled_conv_macs(
    inputs: list[list[int]], constants: list[list[int]], output: list[int]
) -> int | None:
    """Exactly one constant must have a filter's shape. A bias or a scale has a 1 in front."""
    if len(output) < 3 or len(inputs[0]) != len(output):
        return None
    filters = [
        shape
        for shape in constants
        if len(shape) == len(output) and shape[0] == output[1] > 1 and inputs[0][1] % shape[1] == 0
    ]
    return math.prod(output) * math.prod(filters[0][1:]) if len(filters) == 1 else None


def _positions_before_pooling(layer: Layer, shape: list[int]) -> int:
    keys = ("Kernel", "Stride", "Dilation", "PrePadding", "PostPadding")
    axes = list(zip(shape[2:], *(layer.get(f"Conv{key}", []) for key in keys), strict=False))
    if len(axes) != len(shape) - 2:
        return 0
    return shape[0] * math.prod(
        (size + before + after - dilation * (kernel - 1) - 1) // stride + 1
        for size, kernel, stride, dilation, before, after in axes
    )
