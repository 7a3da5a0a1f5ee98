"""Fixed work that takes a turn in each round, so that two runs have something in common.

Stored runs are compared by it: if the work changes, it needs another field in `Block`.
"""

import functools

import numpy as np

from infer_bench.core.records import Turn
from infer_bench.measure import timing

_ROWS_A_THREAD, _SIDE = 128, 384  # small enough for a core's own cache
_TURN_S, _REWARM_S = 0.004, 0.001


class Yardstick:
    """A matrix product in NumPy, on as many threads as the cells have."""

    def __init__(self, threads: int) -> None:
        rows = np.ones((_ROWS_A_THREAD * threads, _SIDE), np.float32)
        square = np.ones((_SIDE, _SIDE), np.float32)
        self._call = functools.partial(np.matmul, rows, square, out=np.ones_like(rows))
        self._call()

    def turn(self) -> Turn:
        return timing.take_turn(self._call, _TURN_S, rewarm_s=_REWARM_S)
