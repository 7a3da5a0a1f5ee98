"""What each rounding costs: the drift of the model's outputs when that alone is applied."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from infer_bench.core.drift import worst_db
from infer_bench.core.manifest import Manifest
from infer_bench.core.precision import Precision
from infer_bench.data.inputs import UNLABELLED, Inputs
from infer_bench.models import graphs
from infer_bench.quantize import qdq
from infer_bench.quantize.layer_map import LayerMap
from infer_bench.quantize.layers import Constants
from infer_bench.quantize.stepping import Changes, Stepper, Values
from infer_bench.tasks.drift import Comparison
from infer_bench.workers.server import heartbeat

WEIGHTS, OUTPUT = "weights", "output"
_MACS_TO_SPEND = 2e11
_FEWEST_CALLS, _MOST_CALLS = 3, 32
_DROPPED_BITS: dict[str, int] = {Precision.BF16: 16, Precision.TF32: 13}


@dataclass(frozen=True)
class Site:
    layer: str  # as LayerMap knows it
    part: str
    changes: Changes


def int8_sites(quantized: onnx.GraphProto, layers: LayerMap, stepper: Stepper) -> list[Site]:
    """A bias that makes up for other layers' roundings is in none: alone, it would be an error."""
    changes = int8_changes(quantized, layers, stepper)
    marked = {node.name for node in quantized.node if node.doc_string == qdq.HAS_OFFSET}
    biases = {node.input[2] for node in layers.makers.values() if node.name in marked}
    return _by_layer({name: changes[name] for name in changes if name not in biases}, layers)


def int8_changes(quantized: onnx.GraphProto, layers: LayerMap, stepper: Stepper) -> Changes:
    """Functions that round each tensor with the scales, integers and biases of a Q/DQ graph."""
    constants, makers = graphs.constants(quantized), graphs.makers(quantized)
    changes = {}
    for tensor, rounding in qdq.roundings(quantized, layers.owners.keys()).items():
        parameters = rounding.quantise.input[1:]
        if constants.keys() >= {*parameters}:
            scale, zero = (numpy_helper.to_array(constants[name]) for name in parameters)
            changes[tensor] = partial(_to_int8, scale.astype("f4"), zero)
    exact = {node.name: node for node in layers.makers.values()}
    for node in quantized.node:
        if node.op_type not in graphs.MULTIPLYING or node.name not in exact:
            continue
        weight = makers.get(node.input[1])
        if weight and weight.op_type == "DequantizeLinear":
            for tensor, name in zip(exact[node.name].input[1:], node.input[1:], strict=False):
                if tensor in stepper.weights:
                    changes[tensor] = partial(_parameter, name, makers, constants)
    return changes


def float_sites(precision: str, layers: LayerMap, stepper: Stepper) -> list[Site]:
    """Every weight and every tensor is rounded. Sums within a node stay in FP32."""
    tensors = [*layers.owners, *stepper.weights]
    return _by_layer(dict.fromkeys(tensors, partial(_to_float, precision)), layers)


def measure(
    sites: Sequence[Site],
    stepper: Stepper,
    model: Manifest,
    items: Inputs,
    threads: int,
    deadline: float = math.inf,
    briefly: bool = False,
) -> tuple[list[float], int]:
    """Each site's SNR, and the items that it took. A large model gets few, since it has many."""
    batch = model.fixed_batch or 1
    affordable = round(_MACS_TO_SPEND / (model.macs * batch * len(sites) / 2 + 1))
    calls = _FEWEST_CALLS if briefly else min(max(affordable, _FEWEST_CALLS), _MOST_CALLS)
    starts = items.spread(batch, calls)
    comparisons = [Comparison(model.outputs, model.per_item, False) for _ in sites]
    labels, used = np.full(batch, UNLABELLED), 0

    def alone(values: Values, site: Site) -> list[np.ndarray]:
        return stepper.outputs(stepper.rerun(values, site.changes))

    with ThreadPoolExecutor(threads or 1) as pool:
        for start in starts:
            values = stepper.run(items.batch(start, batch))
            results = pool.map(partial(alone, values), sites)
            for comparison, outputs in zip(comparisons, results, strict=True):
                heartbeat(f"rounding one layer at a time, {used}/{len(starts) * batch} items")
                comparison.add(stepper.outputs(values), outputs, labels)
            used += batch
            if time.monotonic() > deadline:
                break
    return [worst_db(each.result()) for each in comparisons], min(used, items.count)


def _by_layer(changes: Changes, layers: LayerMap) -> list[Site]:
    grouped: dict[tuple[str, str], dict[str, Callable[[np.ndarray], np.ndarray]]] = {}
    for tensor, change in changes.items():
        if tensor in layers.owners:
            grouped.setdefault((layers.owners[tensor], OUTPUT), {})[tensor] = change
            continue
        for node in layers.readers.get(tensor, []):
            if owner := layers.owners.get(node.output[0]):
                grouped.setdefault((owner, WEIGHTS), {})[tensor] = change
    return [Site(layer, part, each) for (layer, part), each in grouped.items()]


def _to_int8(scale: np.ndarray, zero: np.ndarray, values: np.ndarray) -> np.ndarray:
    ends = np.iinfo(zero.dtype)
    steps = np.clip(np.rint(values / scale), ends.min - zero.item(), ends.max - zero.item())
    return np.asarray(steps * scale)


def _parameter(
    name: str, makers: Mapping[str, onnx.NodeProto], constants: Constants, exact: np.ndarray
) -> np.ndarray:
    """A weight or a bias as its layer gets it: from integers, or floats that the engine rounds."""
    if name not in makers:
        return numpy_helper.to_array(constants[name]).astype(exact.dtype)
    node = makers[name]
    stored = makers[node.input[0]].input[0] if node.input[0] in makers else node.input[0]
    values, scale = (numpy_helper.to_array(constants[each]) for each in (stored, node.input[1]))
    axis = graphs.setting(node, "axis", 1) % exact.ndim
    scale = scale.astype("f4").reshape([-1 if n == axis else 1 for n in range(exact.ndim)])
    if values.dtype.kind == "f":
        values = np.rint(np.divide(values, scale, out=np.zeros_like(exact), where=scale > 0))
    return (values * scale).astype(exact.dtype)


def _to_float(precision: str, values: np.ndarray) -> np.ndarray:
    if values.dtype != np.float32:
        return values
    if precision == Precision.FP16:
        with np.errstate(over="ignore"):  # an overflow is what is being looked for
            return values.astype("f2").astype("f4")
    dropped = _DROPPED_BITS[precision]
    bits = (values.view("u4") + np.uint32(1 << dropped - 1)) >> dropped << dropped
    return np.asarray(bits).view("f4")
