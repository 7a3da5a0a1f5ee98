"""Requests that wait in one queue for the first free lane. A lane is a thread that calls an engine.

A request's time runs from when it was due, so waiting counts, and a slow call cannot hide the
requests that piled up behind it. Runs on Python 3.6.
"""

import gc
import itertools
import math
import random
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Sequence, TypeVar  # noqa: UP035

from infer_bench.measure.timing import REWARM_S, Calls, Clock, Timed, process_clock, wall_clock

T = TypeVar("T")
Sleep = Callable[[float], None]
_WAKE_EARLY_NS = 300_000  # sleep overshoots, and that would count against the engine


class Lanes:
    """Each lane keeps its thread, since runtimes tie thread pools and GPU contexts to one."""

    def __init__(self, open_lane: "Callable[[], Any]", count: int) -> None:
        threads = [ThreadPoolExecutor(1) for _ in range(count)]
        self._lanes = [(thread, thread.submit(open_lane).result()) for thread in threads]

    def each(self, work: "Callable[[Any], T]") -> "list[T]":
        started = [thread.submit(work, lane) for thread, lane in self._lanes]
        return [future.result() for future in started]

    def in_turn(self, work: "Callable[[Any], T]") -> "list[T]":
        return [thread.submit(work, lane).result() for thread, lane in self._lanes]

    def map(self, feeds: "Sequence[Any]") -> "list[Any]":
        """Run the feeds at once. There is at most one for each lane."""
        pairs = zip(self._lanes, feeds)  # noqa: B905
        started = [thread.submit(lane, feed) for (thread, lane), feed in pairs]
        return [future.result() for future in started]


Each = Callable[[Callable[[Calls], T]], Sequence[T]]  # runs work(calls) in each lane


class Poisson:
    """Arrivals from independent users. They stop once over `most_late` have passed the limit."""

    def __init__(
        self, start: int, rate: float, count: int, seed: int, limit_ns: float, most_late: int
    ) -> None:
        self._due, self._rate, self._left = float(start), rate, count
        self._random, self._limit_ns, self._most_late = random.Random(seed), limit_ns, most_late
        self.missed = self.dropped = self.span_ns = 0

    def next(self, now: int) -> "int | None":
        """When the request for a lane that is free at `now` is due; None if there are no more."""
        if not self._left or self.missed > self._most_late:
            return None
        self._left -= 1
        self._due += self._random.expovariate(self._rate) * 1e9
        return round(self._due)

    def done(self, due: int, end: int) -> None:
        self.missed += end - due > self._limit_ns


class Camera:
    """Frames at a fixed rate, of which only the newest is kept. Each must end before the next."""

    def __init__(self, start: int, rate: float, count: int) -> None:
        self._start, self._period, self._count, self._frame = start, 1e9 / rate, count, 0
        self.missed = self.dropped = 0
        self.span_ns = round(count * self._period)

    def next(self, now: int) -> "int | None":
        newest = min(math.floor((now - self._start) / self._period), self._count)
        self.dropped += max(newest - self._frame, 0)
        frame = max(newest, self._frame)
        self._frame = frame + 1
        return round(self._start + frame * self._period) if frame < self._count else None

    def done(self, due: int, end: int) -> None:
        self.missed += end - due > self._period


def open_turn(
    each: "Each[None]",
    schedule: "Callable[[int], Poisson | Camera]",
    rate: float,
    clock: Clock = wall_clock,
    sleep: Sleep = time.sleep,
    cpu_clock: Clock = process_clock,
) -> Timed:
    """Requests come when `schedule`, given its start, says, whether or not the engine is ready."""
    lock = threading.Lock()
    samples: list[int] = []
    numbers = itertools.count()

    def serve(calls: Calls) -> None:
        while True:
            with lock:
                due, call = arrivals.next(clock()), calls[next(numbers) % len(calls)]
            if due is None:
                return
            early = due - clock()
            while early > 0:
                sleep(max(early - _WAKE_EARLY_NS, 0) / 1e9)
                early = due - clock()
            call()
            end = clock()
            with lock:
                arrivals.done(due, end)
                samples.append(end - due)

    def rewarm(calls: Calls) -> None:
        calls[-1]()

    gc.disable()
    try:
        each(rewarm)
        cpu_start, start = cpu_clock(), clock()
        # The first request, too, finds an engine that has been idle.
        first = start + round(1e9 / rate)
        arrivals = schedule(first)
        each(serve)
        end, cpu_ns = clock(), cpu_clock() - cpu_start
    finally:
        gc.enable()
    wall_ns = max(end - first, arrivals.span_ns)
    return Timed(samples, wall_ns, cpu_ns, rate, arrivals.missed, arrivals.dropped)


def closed_turn(
    each: "Each[tuple[list[int], int]]",
    lanes: int,
    callers: int,
    seconds: float,
    clock: Clock = wall_clock,
    cpu_clock: Clock = process_clock,
    rewarm_s: float = REWARM_S,
    most_calls: "int | None" = None,
) -> Timed:
    """Each caller sends its next request as its last one ends. `most_calls` is for each lane.

    A lane goes on, untimed, until all have finished, so no timed call has the machine to itself.
    """
    cpu_start, start = cpu_clock(), clock()
    waiting, finished = deque([start] * callers), []

    def serve(calls: Calls) -> "tuple[list[int], int]":
        def request(call: "Callable[[], object]") -> "tuple[int, int]":
            due = waiting.popleft()
            call()
            end = clock()
            waiting.append(end)
            return due, end

        samples: list[int] = []
        untimed = itertools.cycle(calls)
        try:
            due, began = request(next(untimed))
            while began < start + rewarm_s * 1e9 or (callers > lanes and due == start):
                due, began = request(next(untimed))
            for call in itertools.cycle(calls):
                due, end = request(call)
                samples.append(end - due)
                if end >= began + seconds * 1e9 or len(samples) == most_calls:
                    break
        finally:
            finished.append(True)
        while len(finished) < lanes:
            request(next(untimed))
        return samples, end - began

    gc.disable()
    try:
        timed = each(serve)
    finally:
        gc.enable()
    cores = (cpu_clock() - cpu_start) / (clock() - start)
    samples = [ns for own, _ in timed for ns in own]
    # Lanes start and end apart, so this is the time in which their summed rates give the samples.
    wall_ns = round(len(samples) / sum(len(own) / own_ns for own, own_ns in timed))
    return Timed(samples, wall_ns, round(cores * wall_ns))
