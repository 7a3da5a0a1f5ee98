"""What ONNX Runtime's profiler says ran: each kernel's provider, types and shapes.

The profiler is read because every release has it, and it names the kernels after all fusions.
"""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.core import macs
from infer_bench.core.evidence import Work
from infer_bench.core.precision import Precision
from infer_bench.models.ort_session import plain_session, session_options

KERNEL_SUFFIX = "_kernel_time"
_PRECISIONS = {
    "float": Precision.FP32,
    "double": "fp64",
    "float16": Precision.FP16,
    "bfloat16": Precision.BF16,
    "int8": Precision.INT8,
    "uint8": Precision.INT8,
}
# These take floats, and quantise them inside.
_DYNAMIC_INT8 = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_PROJECTIONS = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM", "Attention", "QAttention")
_COMPILED_PREFIXES = ("DNNL_", "TRTKernel")


@dataclass(frozen=True)
class Kernel:
    name: str
    work: Work
    compiled: bool  # a part of the graph that the provider runs as one opaque node
    sizes: tuple[int, ...] = ()  # the number of values in its first input and output


def recording(options: Any, folder: Path) -> Any:
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    return options


def recorded_events(session: Any) -> list[dict[str, Any]]:
    text = Path(session.end_profiling()).read_text("utf-8", errors="replace")
    return json.loads(text, strict=False)


def run(
    open_with: Callable[[Any], Any],
    options: Any,
    feed: dict[str, np.ndarray],
    prepacks: bool = False,
) -> list[Kernel]:
    """The kernels of one call, in the session that `open_with` makes from `options`."""
    # A prepacked weight vanishes from its kernel's inputs, and its shape with it.
    options.add_session_config_entry("session.disable_prepacking", str(int(not prepacks)))
    with tempfile.TemporaryDirectory() as scratch:
        session = open_with(recording(options, Path(scratch)))
        session.run(None, feed)
        events = recorded_events(session)
    return [read_kernel(event) for event in events if event["name"].endswith(KERNEL_SUFFIX)]


def run_plain(graph: Path, feed: dict[str, np.ndarray], level: str = "off") -> list[Kernel]:
    return run(partial(plain_session, graph), session_options(level), feed)


def with_convolutions_of(counted: list[Kernel], kernels: list[Kernel]) -> list[Kernel]:
    """Give each convolution the multiply-adds of the next in `counted` that has its sizes."""
    left: dict[tuple[int, ...], list[float]] = {}
    for each in (kernel for kernel in counted if "Conv" in kernel.work.kind):
        left.setdefault(each.sizes, []).append(each.work.macs)
    return [
        replace(each, work=replace(each.work, macs=left[each.sizes].pop(0)))
        if "Conv" in each.work.kind and left.get(each.sizes)
        else each
        for each in kernels
    ]


def read_kernel(event: dict[str, Any]) -> Kernel:
    details = event["args"]
    operator = details["op_name"]
    inputs, outputs = (
        [next(iter(tensor.items())) for tensor in details.get(side, [])]
        for side in ("input_type_shape", "output_type_shape")
    )
    precision = _PRECISIONS.get(inputs[0][0], "unknown") if inputs else "unknown"
    count = _macs(operator, [s for _, s in inputs], outputs[0][1]) if inputs and outputs else 0
    if operator in _DYNAMIC_INT8:
        precision = Precision.INT8
    work = Work(details["provider"], precision, count, operator)
    name = event["name"].removesuffix(KERNEL_SUFFIX)
    sizes = tuple(prod(side[0][1]) for side in (inputs, outputs) if side)
    return Kernel(name, work, operator.startswith(_COMPILED_PREFIXES), sizes)


def _macs(operator: str, inputs: list[macs.Shape], output: macs.Shape) -> int:
    first = inputs[0]
    matrices = [shape for shape in inputs[1:] if len(shape) >= 2]
    if "Conv" in operator and matrices:
        return macs.convolution(first if "Transpose" in operator else output, matrices[0])
    if "Gemm" in operator and 0 not in output:
        return macs.matrix_product(output, prod(first) // prod(output[:-1]))
    if "MatMul" in operator and first:
        return macs.matrix_product(output, first[-1])
    if operator == "Einsum" and len(inputs) == 2:
        return macs.contraction(first, inputs[1], output)
    if operator in _PROJECTIONS:
        return macs.projections(first, matrices[: 1 if "Attention" in operator else 2])
    return 0
