"""The paired interval on the change in a score of a whole data set."""

import math
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from infer_bench.workers.server import heartbeat

_FEWEST_RESAMPLES, _MOST_RESAMPLES, _RESAMPLING_S = 200, 2000, 10
_Z_SQUARED = 1.96**2


def paired_interval(
    change_on: Callable[[np.ndarray], float], items: int, change: float, differing: float
) -> tuple[float, float]:
    """The 95% interval. `change_on` scores both sides on the same drawn items, which pairs them.

    `differing` is the share of items on which the two sides differ at all.
    """
    if not differing:
        return change, change
    return interval_of(map(change_on, resamples(items)), items, change, differing, scale=1.0)


def resamples(items: int) -> Iterator[np.ndarray]:
    """The same draws every time, though fewer of them if they are slow to score."""
    random, deadline = np.random.default_rng(0), time.monotonic() + _RESAMPLING_S
    for done in range(_MOST_RESAMPLES):
        if done >= _FEWEST_RESAMPLES and time.monotonic() > deadline:
            break
        heartbeat()
        yield random.integers(items, size=items)


def interval_of(
    changes: Iterable[float], items: int, change: float, differing: float, scale: float
) -> tuple[float, float]:
    changes = [each for each in changes if math.isfinite(each)]
    low, high = np.percentile(changes or [change], [2.5, 97.5]).tolist()
    if high - low <= 1e-12 * scale:
        # No item moved the score, which a bootstrap takes for certainty. Allow for the share of
        # items that would and went unseen, as the score interval on top-1 does.
        unseen = scale * differing * _Z_SQUARED / (items + _Z_SQUARED)
        low, high = change - unseen, change + unseen
    return min(low, change), max(high, change)
