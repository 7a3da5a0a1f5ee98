"""Whether a cell's time depends on the item.

A block times its items twice, the second time in the opposite order. Noise differs between the two,
and a slow item is slow in both.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import stdtr

from infer_bench.core.records import Process, Turn

_LEAST_DEVIATION = 0.05  # between items, as a logarithm
_LEAST_CORRELATION = 0.5  # or one pause that hit the same item twice would do
_CHANCE = 0.001


def range_of(processes: Sequence[Process]) -> tuple[float, float] | None:
    """The fastest and the slowest item's times in ms, if the items are shown to differ."""
    series = [each for process in processes for each in _timed_twice(process)]
    freedom = sum(each.shape[1] - 1 for each in series) - 1
    if freedom < 1:
        return None
    first, second = np.hstack([each - each.mean(axis=1, keepdims=True) for each in series])
    if first @ second < (freedom + 1) * _LEAST_DEVIATION**2:
        return None
    correlation = first @ second / math.sqrt((first @ first) * (second @ second))
    t = correlation * math.sqrt(freedom / max(1 - correlation**2, 1e-12))
    if correlation < _LEAST_CORRELATION or stdtr(freedom, -t) > _CHANCE:
        return None
    times_ms = np.exp(np.hstack(series).min(axis=0)) / 1e6
    return float(times_ms.min()), float(times_ms.max())


def items_timed(turns: Sequence[Turn], batch: int, items: int) -> int:
    if turns[0].sizes:
        counts: dict[int, int] = {}
        for turn, sizes in ((turn, turn.sizes) for turn in turns if turn.sizes):
            numbers = turn.batches.numbers(sizes.total) if turn.batches else [0]
            counts.update(
                zip(numbers[: len(turn.samples_ns)], map(len, sizes.batches), strict=False)
            )
        return sum(counts.values())
    total = math.ceil(items / batch)
    timed = {
        number
        for turn in turns
        for number in (turn.batches.numbers(total)[: len(turn.samples_ns)] if turn.batches else [0])
    }
    return min(len(timed) * batch, items)


def had_the_same_items(turns: Sequence[Turn]) -> bool:
    return len({turn.batches and (turn.batches.first, turn.batches.count) for turn in turns}) == 1


def _timed_twice(process: Process) -> Iterator[np.ndarray]:
    """Two rows of log times, each of batches that met the same speed of the machine."""
    forwards: dict[tuple[int, int], list[np.ndarray]] = {}
    singles = []
    for turn in process.turns:
        batches = turn.batches
        if not batches or turn.dropped or len(turn.samples_ns) < batches.count:
            continue
        earlier = forwards.setdefault((batches.first, batches.count), [])
        if not batches.backwards:
            earlier.append(_log_times(turn, batches.count))
        elif earlier and batches.count > 1:
            yield np.array([earlier.pop(), _log_times(turn, batches.count)[::-1]])
        elif earlier:
            singles.append([earlier.pop()[0], turn.log_median])
    if singles:
        yield np.array(singles).T


def _log_times(turn: Turn, count: int) -> np.ndarray:
    whole = len(turn.samples_ns) // count * count
    by_pass = np.reshape(turn.samples_ns[:whole], (-1, count))
    return np.log(np.maximum(np.median(by_pass, axis=0), 1))
