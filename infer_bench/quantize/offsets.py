"""Measure the offset that the roundings before a convolution leave in each of its channels.

A nearly constant channel is always rounded the same way, and a depthwise filter can magnify that.
Each offset is taken off before the next is measured, so that none is corrected twice. This is
empirical bias correction (Nagel et al., 2019), in one pass over the graph.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from infer_bench.data.inputs import Sample
from infer_bench.quantize.stepping import Changes, Stepper
from infer_bench.workers.server import heartbeat


def measure(stepper: Stepper, roundings: Changes, feeds: Sequence[Sample]) -> dict[str, np.ndarray]:
    """The offsets of each INT8 convolution that has a bias, by the node's name."""

    def rounded(values: Sample) -> Sample:
        return {name: roundings[name](x) if name in roundings else x for name, x in values.items()}

    weights, found = rounded(stepper.weights), {}
    exact_runs = [stepper.weights | feed for feed in feeds]
    int8_runs = [weights | rounded(feed) for feed in feeds]
    for node in stepper.run_together([*exact_runs, *int8_runs]):
        heartbeat("correcting biases")
        if node.op_type == "Conv" and roundings.keys() & node.input[2:]:
            result, runs = node.output[0], zip(int8_runs, exact_runs, strict=True)
            offset = _steady_part(int8[result] - exact[result] for int8, exact in runs)
            found[node.name] = offset.ravel()
            for run in int8_runs:
                run[result] = run[result] - offset
        for run in int8_runs:
            run |= rounded({name: run[name] for name in node.output if name})
    return found


def _steady_part(errors: Iterable[np.ndarray]) -> np.ndarray:
    """Each channel's mean error, times the share of the error's energy that this mean has.

    The mean of an error that varies is mostly the background's. Taken off whole, it would shift
    the few places that matter, such as a detector's objects.
    """
    moments = [(_channel_means(error), _channel_means(error**2)) for error in errors]
    mean, energy = np.mean(moments, 0)
    with np.errstate(all="ignore"):  # a channel may have no error, or no finite one
        return np.asarray(np.nan_to_num(mean * (mean**2 / energy), posinf=0, neginf=0))


def _channel_means(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.mean((0, *range(2, values.ndim)), keepdims=True))
