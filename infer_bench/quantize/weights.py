"""Round one layer's weights, and correct its bias for that."""

import numpy as np
import onnx

from infer_bench.models import graphs, rounding
from infer_bench.quantize import layers

TINY = 1e-18  # no scale is smaller, so that the product of two is still a float
_LARGEST_BIAS = 2**30  # in steps, which leaves half of an int32 to the products


def step_sizes(
    node: onnx.NodeProto, weight: np.ndarray, highest: int, per_channel: bool
) -> np.ndarray:
    """The size of an INT8 step, in a shape that broadcasts over the weight."""
    axis = graphs.output_axis(node) if per_channel else None
    largest = np.abs(weight).max(tuple(n for n in range(weight.ndim) if n != axis), keepdims=True)
    # Whole numbers stay exact. A detector's head weighs its box sizes with such.
    if largest.max() <= highest and (weight == np.rint(weight)).all():
        return np.ones_like(largest)
    return np.maximum(largest / np.float32(highest), np.float32(TINY))


def with_room_for(bias: np.ndarray, input_scale: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A nearly dead filter has so small a step that its bias would overflow."""
    least = np.abs(bias) / input_scale / np.float32(_LARGEST_BIAS)
    return np.maximum(sizes, least.reshape(sizes.shape) if sizes.size > 1 else least.max())


def whole_steps(node: onnx.NodeProto, exact: np.ndarray, highest: int) -> np.ndarray:
    steps = rounding.balanced_steps(exact) if node.op_type == "Conv" else np.rint(exact)
    return steps.clip(-highest, highest)


def mean_shift(node: onnx.NodeProto, error: np.ndarray, input_means: np.ndarray) -> np.ndarray:
    """What an error in its weights adds to each output channel, on average."""
    sums = layers.by_input_channel(node, error).sum(3)
    shift = sums @ input_means.reshape(len(sums), -1, 1)
    return np.nan_to_num(shift.ravel(), posinf=0, neginf=0)
