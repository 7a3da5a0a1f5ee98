"""Move the zero points of convolutions' inputs into their biases. The values stay the same.

On ARM, OpenVINO has an INT8 convolution only for an input with no zero point, and gives its output
the input's type. Any other runs in FP16, on a reference kernel. So each gets unsigned integers.
"""

from types import ModuleType
from typing import Any

import numpy as np

# What OpenVINO makes of QuantizeLinear and DequantizeLinear, from the last node to the first.
_ROUNDING = ("Multiply", "Subtract", "Convert", "Convert", "FakeQuantize")
_LEVELS = 256
# Of a level. The kernel truncates its output's zero point, so 99.99999 would be a whole level off.
_NUDGE = 1e-3


def move_into_biases(runtime: ModuleType, model: Any) -> None:
    ops = runtime.opset13
    for node in model.get_ordered_ops():
        if not (found := _rounding(runtime, node)):
            continue
        (quantise, low, high), readers = found, node.output(0).get_target_inputs()
        layers = [port.get_node() for port in readers if _is_layer_input(runtime, port)]
        if not layers and not _follows_integers(quantise):
            continue
        unsigned = _unsigned(ops, quantise.input_value(0), low, high)
        if not low:
            node.output(0).replace(unsigned)
            continue
        restored = ops.add(unsigned, np.float32(low)).output(0)
        # Other readers keep their rounding. It comes second, since a kernel can take in only one.
        quantise.input(0).replace_source_output(restored)
        for layer in layers:
            # The layer's own zeros would now stand for `low`, so it is padded before a rounding.
            padded = _take_padding(ops, layer, restored)
            own = unsigned if padded is None else _unsigned(ops, padded, low, high)
            layer.input(0).replace_source_output(own)
            _add_to_each_input(runtime, layer, low)
    model.validate_nodes_and_infer_types()


def _is_layer_input(runtime: ModuleType, port: Any) -> bool:
    layer = port.get_node()
    if layer.get_type_name() != "Convolution" or port.get_index():
        return False
    is_open = any(size.is_dynamic for size in list(port.get_partial_shape())[2:])
    pads_vary = is_open and layer.get_attributes()["auto_pad"].startswith("same")
    return not pads_vary and _value(runtime, layer.input_value(1)).size > 0


def _follows_integers(quantise: Any) -> bool:
    """Whether it rounds the output of a convolution that has been given unsigned integers."""
    layer = quantise.input_value(0).get_node()
    while layer.get_type_name() == "Add":  # biases
        layer = layer.input_value(0).get_node()
    is_layer = layer.get_type_name() == "Convolution"
    return is_layer and layer.input_value(0).get_node().get_type_name() == "FakeQuantize"


def _rounding(runtime: ModuleType, last: Any) -> tuple[Any, float, float] | None:
    """The node that rounds, and the ends of its range."""
    chain = [last]
    while len(chain) < len(_ROUNDING) and chain[-1].get_input_size():
        chain.append(chain[-1].input_value(0).get_node())
    kinds = tuple(node.get_type_name() for node in chain)
    if kinds != _ROUNDING or last.get_element_type() != runtime.Type.f32:
        return None
    quantise = chain[-1]
    ports = [*quantise.input_values()[1:], last.input_value(1), chain[1].input_value(1)]
    values = [_value(runtime, port) for port in ports]
    if any(value.size != 1 for value in values):
        return None
    low, high, first, top, scale, zero = (value.item() for value in values)
    # A DequantizeLinear may have a scale or a zero point of its own.
    restores = np.allclose([(first - zero) * scale, (top - zero) * scale], [low, high])
    return (quantise, low, high) if restores and top - first == _LEVELS - 1 else None


def _unsigned(ops: ModuleType, source: Any, low: float, high: float) -> Any:
    """The rounded tensor, less `low`."""
    nudge = _NUDGE * (high - low) / _LEVELS if low else 0
    ends = (np.float32(end) for end in (low - nudge, high - nudge, 0, high - low))
    return ops.fake_quantize(source, *ends, _LEVELS).output(0)


def _take_padding(ops: ModuleType, layer: Any, source: Any) -> Any:
    """`source` with the layer's padding, if it had any."""
    sides = {side: layer.get_attributes()[side] for side in ("pads_begin", "pads_end")}
    if not any(map(any, sides.values())):
        return None
    layer.set_attribute("auto_pad", "explicit")
    for side, sizes in sides.items():
        layer.set_attribute(side, [0] * len(sizes))
    pads = (np.array([0, 0, *sizes]) for sizes in sides.values())
    return ops.pad(source, *pads, "constant")


def _add_to_each_input(runtime: ModuleType, layer: Any, low: float) -> None:
    weights, readers = _value(runtime, layer.input_value(1)), layer.output(0).get_target_inputs()
    sums = weights.sum(axis=tuple(range(1, weights.ndim)), keepdims=True).swapaxes(0, 1)
    corrected = runtime.opset13.add(layer, sums * np.float32(low)).output(0)
    for port in readers:
        port.replace_source_output(corrected)


def _value(runtime: ModuleType, output: Any) -> np.ndarray:
    """Its value, which is empty unless it is a constant."""
    try:
        alone = runtime.Model([output], [])
    except RuntimeError:  # it depends on an input
        return np.empty(0)
    result = runtime.Tensor(output.get_element_type(), output.get_shape())
    return result.data.copy() if alone.evaluate([result], []) else np.empty(0)
