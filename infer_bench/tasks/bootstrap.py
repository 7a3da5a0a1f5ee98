"""The paired interval on the change in a score of a whole data set."""

import math
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from infer_bench.core.figures import Estimate
from infer_bench.workers.server import heartbeat

_FEWEST_RESAMPLES, _MOST_RESAMPLES, _RESAMPLING_S = 200, 2000, 10
_Z_SQUARED = 1.96**2


def paired_change(
    change_on: Callable[[np.ndarray], float], items: int, differing: float
) -> Estimate:
    """`change_on` scores both sides with the same weight on each item, which pairs them.

    `differing` is the share of items on which the two sides differ at all.
    """
    drawn = resamples(items) if differing else ()
    changes = (change_on(np.bincount(each, minlength=items)) for each in drawn)
    return with_interval(change_on(np.ones(items, int)), changes, items, differing, scale=1.0)


def resamples(items: int) -> Iterator[np.ndarray]:
    """The same draws every time, though fewer of them if they are slow to score."""
    random, deadline = np.random.default_rng(0), time.monotonic() + _RESAMPLING_S
    for done in range(_MOST_RESAMPLES):
        if done >= _FEWEST_RESAMPLES and time.monotonic() > deadline:
            break
        heartbeat()
        yield random.integers(items, size=items)


def with_interval(
    change: float, changes: Iterable[float], items: int, differing: float, scale: float
) -> Estimate:
    changes = [each for each in changes if math.isfinite(each)]
    low, high = np.percentile(changes or [change], [2.5, 97.5]).tolist()
    if high - low <= 1e-12 * scale:
        # No item moved the score, which a bootstrap takes for certainty. Allow for the share of
        # items that would and went unseen, as the score interval on top-1 does.
        unseen = scale * differing * _Z_SQUARED / (items + _Z_SQUARED)
        low, high = change - unseen, change + unseen
    return Estimate(change, min(low, change), max(high, change))
