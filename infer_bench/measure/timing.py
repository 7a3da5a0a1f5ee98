"""The timing loop for one caller, the same for every engine. Queues are in lanes.py."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from infer_bench.core.records import Turn

Clock = Callable[[], int]

REWARM_S = 0.005  # after a rival's turn, caches are cold and threads asleep
_WINDOW_S = 0.015
_STILL_IMPROVING = 0.95
_WARM_UP_LIMIT_S = 3.0


@dataclass(frozen=True)
class WarmUp:
    call_s: float
    settled: bool


def take_turn(
    call: Callable[[], object],
    seconds: float,
    clock: Clock = time.perf_counter_ns,
    cpu_clock: Clock = time.process_time_ns,
) -> Turn:
    """Warm up again, then time calls for `seconds`; at least one of each."""
    gc.disable()
    try:
        _time_calls(call, REWARM_S, clock)
        cpu_start, start = cpu_clock(), clock()
        samples = _time_calls(call, seconds, clock)
        return Turn(samples, clock() - start, cpu_clock() - cpu_start)
    finally:
        gc.enable()


def warm_up(call: Callable[[], object], clock: Clock = time.perf_counter_ns) -> WarmUp:
    """Call until a window of calls is no faster than the one before it."""
    deadline = clock() + _WARM_UP_LIMIT_S * 1e9
    previous = statistics.median(_time_calls(call, _WINDOW_S, clock))
    windows = 1
    while True:
        current = statistics.median(_time_calls(call, _WINDOW_S, clock))
        windows += 1
        settled = current > previous * _STILL_IMPROVING
        if settled or (clock() > deadline and windows > 2):
            return WarmUp(current / 1e9, settled)
        previous = current


def _time_calls(call: Callable[[], object], seconds: float, clock: Clock) -> list[int]:
    samples = []
    deadline = clock() + seconds * 1e9
    while True:
        start = clock()
        call()
        end = clock()
        samples.append(end - start)
        if end >= deadline:
            return samples
