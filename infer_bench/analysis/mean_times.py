"""Mean times over items that keep their own sizes.

Only some items are timed, but every item's size is known. So a line is fitted through the times
against the sizes, and is read at the mean size of all. This is a regression estimator.
"""

from collections.abc import Sequence

import numpy as np

from infer_bench.core.records import Turn
from infer_bench.core.row import known

_STEEPEST = 2  # the time is taken to grow no faster than the square of the size


def as_timed_ns(turns: Sequence[Turn]) -> float:
    """The mean call of these turns. Each batch counts once, however many passes its turn made."""
    return max(float(_by_batch(turns)[1].mean()), 1)


def call_ns(turns: Sequence[Turn]) -> float:
    """The mean call over all the batches, timed or not."""
    work, times_ns = _by_batch(turns)
    apart, mean_ns = work - work.mean(), max(float(times_ns.mean()), 1)
    slope = apart @ times_ns / (apart @ apart) if apart.any() else 0
    power = np.clip(slope * work.mean() / mean_ns, 0, _STEEPEST)
    ratio = known(turns[0].sizes).mean_work / work.mean()
    return float(mean_ns * (1 + power * (ratio - 1) if power <= 1 else ratio**power))


def item_ns(turns: Sequence[Turn]) -> float:
    """The time on the clock for each real item, in which calls may overlap or pause."""
    called_ns = max(sum(sum(turn.samples_ns) for turn in turns), 1)
    wall_ns, calls = sum(t.wall_ns for t in turns), sum(len(t.samples_ns) for t in turns)
    each_ns = wall_ns / calls if turns[0].rate else call_ns(turns) * wall_ns / called_ns
    return each_ns / known(turns[0].sizes).mean_items


def _by_batch(turns: Sequence[Turn]) -> tuple[np.ndarray, np.ndarray]:
    """The padded size and the mean time of each batch of each turn."""
    work, times_ns = [], []
    for turn in turns:
        batches = known(turn.sizes).batches
        for number, sizes in enumerate(batches[: len(turn.samples_ns)]):
            own = turn.samples_ns[number :: len(batches)]
            work.append(len(sizes) * max(sizes))
            times_ns.append(sum(own) / len(own))
    return np.array(work, "f8"), np.array(times_ns)
