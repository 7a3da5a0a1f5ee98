"""Fixed work that is timed before each round, so that two runs have something in common.

Stored runs are compared by it: if the work changes, it needs another field in `Turn`.
"""

import functools
from dataclasses import dataclass

import numpy as np

from infer_bench.measure import timing

_ROWS_A_THREAD, _SIDE = 128, 384  # small enough for a core's own cache
_TURN_S, _REWARM_S = 0.002, 0.001
_MOST_WAITED_SHARE = 0.5


@dataclass(frozen=True)
class Reading:
    ns: int  # the fastest call, since the first ones pay for waking its threads
    waited: bool  # whether it had to wait for a CPU


class Yardstick:
    """A matrix product in NumPy, on as many threads as the cells have."""

    def __init__(self, threads: int) -> None:
        rows = np.ones((_ROWS_A_THREAD * threads, _SIDE), np.float32)
        square = np.ones((_SIDE, _SIDE), np.float32)
        self._call = functools.partial(np.matmul, rows, square, out=np.ones_like(rows))
        self._call()

    def read(self) -> Reading:
        turn = timing.take_turn([self._call], _TURN_S, rewarm_s=_REWARM_S)
        waited = (turn.waited_ns or 0) > _MOST_WAITED_SHARE * turn.wall_ns
        return Reading(min(turn.samples_ns), waited)
