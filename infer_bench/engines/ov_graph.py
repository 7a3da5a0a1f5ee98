"""What OpenVINO's execution graph says ran, weighted by the source layers that each node holds."""

from math import prod
from typing import Any

from infer_bench.engines import macs
from infer_bench.engines.base import Evidence, Work

_PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "i8": "int8", "u8": "int8"}
# A reorder or a quantiser can carry a convolution's name too; only these kinds of node do its
# arithmetic. The earlier wins.
_ARITHMETIC = (
    *("convolution", "fullyconnected", "matmul", "gemm", "rnn", "lstm", "gru"),
    *("scaleddot", "mha", "llmmlp", "qkv", "subgraph"),
)
_NO_WORK = ("input", "output", "const", "reorder", "convert")


def evidence(model: Any, compiled: Any, device: str, asked: str, emulated: bool) -> Evidence:
    where = device.partition(".")[0]
    try:
        nodes = [_describe(node) for node in compiled.get_runtime_model().get_ordered_ops()]
    except RuntimeError:  # the NPU plug-in has no execution graph
        return Evidence(where, (), source="unknown")

    def precision(node: dict[str, str]) -> str:
        name = _PRECISIONS.get(node["runtimePrecision"].lower(), "unknown")
        return "fp32" if emulated and name == asked else name

    unclaimed = {layer.get_friendly_name(): _macs(layer) for layer in model.get_ordered_ops()}
    work, kernels = [], ""
    for kind in _ARITHMETIC:
        for node in (node for node in nodes if kind in node["kind"]):
            count = sum(unclaimed.pop(name, 0) for name in node["originalLayersNames"].split(","))
            work.append(Work(where, precision(node), count, node["layerType"]))
            kernels += node["primitiveType"].lower()
    if missing := sum(unclaimed.values()):
        work.append(Work(where, "unknown", missing, "layers missing from the execution graph"))
    if not work:
        work = [Work(where, precision(node), 0) for node in nodes if node["kind"] not in _NO_WORK]
    return Evidence(
        asked_for=where,
        work=tuple(work),
        cause=f"this {where} has no {asked.upper()} arithmetic" if emulated else None,
        library="ACL" if "acl" in kernels else "oneDNN" if where == "CPU" else None,
    )


def _describe(node: Any) -> dict[str, str]:
    info = node.get_rt_info()
    keys = ("layerType", "runtimePrecision", "originalLayersNames", "primitiveType")
    found = {key: str(info[key].value) if key in info else "" for key in keys}
    return found | {"kind": found["layerType"].lower().replace("_", "")}


def _macs(layer: Any) -> int:
    kind = layer.get_type_name()
    if "Convolution" not in kind and kind != "MatMul" and not kind.endswith(("Sequence", "Cell")):
        return 0
    ports = [port.get_partial_shape() for port in (*layer.inputs(), layer.output(0))]
    if any(port.is_dynamic for port in ports):
        return 0
    first, second, *others = (list(port.to_shape()) for port in ports)
    output = others[-1]
    if kind == "MatMul":
        transposed = layer.get_attributes()["transpose_a"] and len(first) > 1
        return macs.matrix_product(output, first[-2 if transposed else -1])
    if "Convolution" in kind:
        weight = [prod(second[:2]), *second[2:]] if kind.startswith("Group") else second
        return macs.convolution(first if "Backprop" in kind else output, weight)
    return macs.projections(first, others[-4:-2])  # the last inputs are W, R and the bias
