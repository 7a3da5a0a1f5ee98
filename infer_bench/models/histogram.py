"""The range that each calibration method gives a tensor, all from one pass over the data."""

import math
from functools import cache

import numpy as np

from infer_bench.models import recipes

_BINS = 1 << 16
_TAIL = 1e-4
_SHRINKS = np.geomspace(1, 1e-3, 121)
_LARGE, _STRIDE = 100_000, 13  # a prime, so that it falls in step with few shapes


class Histogram:
    """Bins are a float's top 16 bits. They are under 1% wide, and need no range beforehand."""

    def __init__(
        self, floor: float = -math.inf, ceiling: float = math.inf, steps: int = 255
    ) -> None:
        """Values past `floor` and `ceiling` count as those. A range is cut into `steps`."""
        self._floor, self._ceiling, self._steps = floor, ceiling, steps
        self._bins, self._counts = np.zeros(0, "i8"), np.zeros(0, "i8")  # only the filled ones
        self._low = self._high = 0.0  # every INT8 range holds 0

    def add(self, tensor: np.ndarray) -> None:
        values = np.ascontiguousarray(tensor, "f4").ravel()
        if not np.isfinite([low := values.min(initial=0), high := values.max(initial=0)]).all():
            self.add(values[np.isfinite(values)])
            return
        self._low = max(min(self._low, float(low)), self._floor)
        self._high = min(max(self._high, float(high)), self._ceiling)
        sample = values[::_STRIDE] if len(values) > _LARGE else values
        counts = np.bincount(sample.view("u4") >> 16, minlength=_BINS)
        counts[self._bins] += self._counts
        self._bins = np.flatnonzero(counts > 0)
        self._counts = counts[self._bins]

    def range(self, method: str) -> tuple[float, float]:
        if method == recipes.MIN_MAX or self._low == self._high:
            return self._low, self._high
        values = _centres()[self._bins].clip(self._low, self._high)
        order = np.argsort(values)
        values, counts = values[order], self._counts[order]
        choose = _percentile if method == recipes.PERCENTILE else self._least_squares
        low, high = choose(values, counts)
        low, high = float(np.clip(low, self._low, 0)), float(np.clip(high, 0, self._high))
        # A tensor that is nearly all zeros must not lose the rest.
        return (low, high) if high - low > np.finfo("f4").tiny else (self._low, self._high)

    def _least_squares(self, values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
        """Each end in turn moves to where clipping and rounding cost least."""
        rounded = abs(values) > np.finfo("f4").tiny  # zero is exact

        def error(low: float, high: float) -> float:
            clipped = values - np.clip(values, low, high)
            rounding = ((high - low) / self._steps) ** 2 / 12
            return float(counts @ np.where(clipped != 0, clipped**2, rounded * rounding))

        high = min(self._high * _SHRINKS, key=lambda end: error(self._low, end))
        return min(self._low * _SHRINKS, key=lambda end: error(end, high)), high


def _percentile(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    below = np.cumsum(counts) / counts.sum()
    low, high = values[np.searchsorted(below, [_TAIL, 1 - _TAIL])]
    return low, high


@cache
def _centres() -> np.ndarray:
    with np.errstate(invalid="ignore"):  # the bins of NaN, which stay empty
        return (np.arange(_BINS, dtype="u4") << 16 | 1 << 15).view("f4").astype("f8")
