"""The session as a sweep loads it, with what OpenVINO's execution graph says ran.

Each node of that graph is weighted by the source layers that it holds.
"""

from math import prod
from pathlib import Path
from typing import Any

from infer_bench.core import macs
from infer_bench.core.evidence import Evidence, Work
from infer_bench.core.precision import Precision
from infer_bench.engines.base import Feed, Job, Target
from infer_bench.engines.openvino.session import DYNAMIC_QUANTIZATION, TYPE_NAMES, Runner
from infer_bench.engines.targets import deployment_of

_PRECISIONS = {name: precision for precision, names in TYPE_NAMES.items() for name in names}
# An asynchronous request waits in the model's queue for a stream's own thread. A shorter call is
# over sooner in the caller's.
_ASYNCHRONOUS_MACS = 2e7
# A reorder or a quantiser can carry a convolution's name too; only these kinds of node do its
# arithmetic. The earlier wins.
_ARITHMETIC = (
    *("convolution", "fullyconnected", "matmul", "gemm", "rnn", "lstm", "gru"),
    *("scaleddot", "mha", "llmmlp", "qkv", "subgraph"),
)
_NO_WORK = ("input", "output", "const", "reorder", "convert")
_INTEGERS = TYPE_NAMES[Precision.INT8]
_CONTROL_FLOW = ("if", "loop", "tensoriterator")


class OpenVinoSession(Runner):
    def __init__(self, job: Job, folder: Path) -> None:
        self._job = job
        is_long = job.model.macs * job.batch >= _ASYNCHRONOUS_MACS
        asked: dict[str, Any] = {"asynchronous": is_long} if job.lanes > 1 else {}
        if job.model.computes_in and job.target.device == "cpu":
            # Left alone, it may round the activations beside narrow weights, and does not say so.
            asked[DYNAMIC_QUANTIZATION] = "0"
        super().__init__(folder, deployment_of(job, asked))
        self.settings: dict[str, Any] = {
            name: str(self.compiled.get_property(name))
            for name in self.compiled.get_property("SUPPORTED_PROPERTIES")
            if name != "SUPPORTED_PROPERTIES"
        }
        self.settings |= asked

    def last_call_ms(self) -> float:
        return self._request.latency  # what benchmark_app reports

    def evidence(self, feed: Feed) -> Evidence:
        job, emulated = self._job, self._emulated()
        where, asked = self._device.partition(".")[0], job.target.precision
        if job.sizes:
            self(feed)  # the execution graph has the shapes of the last call
        try:
            executed = self.compiled.get_runtime_model().get_ordered_ops()
        except RuntimeError:  # the NPU plug-in has no execution graph
            return Evidence(where, (), source="unknown")
        nodes = [(describe(op, emulated), op) for op in executed]
        source = self._model.clone()  # only fixed shapes tell a layer's work
        source.reshape({name: list(feed[name].shape) for name in self._shapes})
        unclaimed = {op.get_friendly_name(): _macs(op) for op in source.get_ordered_ops()}
        missing, work, kernels = sum(unclaimed.values()), [], ""
        for kind in _ARITHMETIC:
            for node, op in (pair for pair in nodes if kind in pair[0]["kind"]):
                origins = node["originalLayersNames"].split(",")
                named = sum(unclaimed.pop(name, 0) for name in origins)
                count = min(named or _executed_macs(kind, node["kind"], op), missing)
                missing -= count
                work.append(Work(where, node["precision"], count, node["layerType"]))
                kernels += node["primitiveType"].lower()
        if missing:
            work.append(Work(where, "unknown", missing, "layers missing from the execution graph"))
        hidden = 0.0
        if any(node["kind"] in _CONTROL_FLOW for node, _ in nodes):
            hidden = max(job.model.macs * job.batch - sum(each.macs for each in work), 0)
        if hidden:
            # The execution graph does not show bodies, and our INT8 recipes leave them in float.
            inside = Precision.FP32 if emulated or asked == Precision.INT8 else asked
            known = where == "CPU" and job.model.stored_precision != Precision.INT8
            work.append(Work(where, inside if known else "unknown", hidden, "branches and loops"))
        if not any(each.macs for each in work):
            work = [Work(where, n["precision"], 0) for n, _ in nodes if n["kind"] not in _NO_WORK]
        usual_library = "oneDNN" if where == "CPU" else None
        return Evidence(
            asked_for=where,
            work=tuple(work),
            source="inferred" if hidden else "reported",
            cause=f"this {where} has no {asked.upper()} arithmetic" if emulated else None,
            library="ACL" if "acl" in kernels else usual_library,
        )

    def _emulated(self) -> str | None:
        """The precision asked for, if this device computes it in FP32."""
        listed = self._core.get_property(self._device, "OPTIMIZATION_CAPABILITIES")
        return self._job.target.precision if is_emulated(self._job.target, listed) else None


def is_emulated(target: Target, capabilities: list[str]) -> bool:
    precision = Precision(target.precision)
    if precision not in (Precision.FP16, Precision.BF16):
        return False
    # On x86 it also lists a type that the CPU can only convert to FP32.
    on_x86 = target.device == "cpu" and "sse2" in target.cpu_features
    converted = on_x86 and not precision.is_native(target.cpu_features)
    return converted or precision.upper() not in capabilities


def describe(node: Any, emulated: str | None) -> dict[str, str]:
    info = node.get_rt_info()
    keys = ("layerType", "runtimePrecision", "originalLayersNames", "primitiveType")
    found = {key: str(info[key].value) if key in info else "" for key in keys}
    operator, computed = found["layerType"], found["runtimePrecision"].lower()
    types = [port.get_element_type().get_type_name() for port in node.inputs()]
    floats = [name for name in types if name in _PRECISIONS and name not in _INTEGERS]
    if operator == "Subgraph":
        # It reports the type of its first input, which may be a boolean mask.
        if computed in _INTEGERS and sum(name in _INTEGERS for name in types) < 2:
            computed = floats[0] if floats else ""
    elif operator in ("FullyConnected", "Convolution") and types[0] in floats:
        # It reports the type of narrow weights, which it widens to that of a float input.
        computed = types[0]
    named = _PRECISIONS.get(computed, "unknown")
    precision = Precision.FP32 if named == emulated else named
    return found | {"kind": operator.lower().replace("_", ""), "precision": precision}


def _executed_macs(family: str, kind: str, node: Any) -> int:
    """Count by a node's shapes, since a layer fused with a bias or normalisation loses its name."""
    ports = [port.get_partial_shape() for port in (*node.inputs()[:2], node.output(0))]
    if len(ports) < 3 or any(port.is_dynamic for port in ports):
        return 0
    first, second, output = (list(port.to_shape()) for port in ports)
    if min(len(first), len(output)) < 2 or 0 in (*first, *output):
        return 0
    if family == "convolution":
        positions = first if kind.startswith("de") else output
        return prod(positions) * prod(second) // positions[1]
    if family == "fullyconnected":
        return macs.matrix_product(output, first[-1])
    if family in ("matmul", "gemm"):  # either operand may be transposed
        return macs.matrix_product(output, prod(first[-2:]) // output[-2])
    return 0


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
