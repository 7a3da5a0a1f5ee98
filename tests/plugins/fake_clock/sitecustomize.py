"""On a process's PYTHONPATH, this keeps the real time out of its measurements and time limits."""

import contextlib
import queue
import time
from pathlib import Path


class Clock:
    """It moves by half a millisecond when it is read, and else only when it is told to."""

    def __init__(self):
        self._now_ns = 0

    def __call__(self):
        self.advance(0.0005)
        return self._now_ns

    def advance(self, seconds):
        self._now_ns += round(seconds * 1e9)


class Inbox(queue.SimpleQueue):
    """A long wait for a worker runs out at once when the worker says that it hangs."""

    def get(self, block=True, timeout=None):
        if (timeout or 0) < 60:
            return super().get(block, timeout)
        while not Path("hanging").exists():
            with contextlib.suppress(queue.Empty):
                return super().get(timeout=0.05)
        Path("hanging").unlink()
        raise queue.Empty


time.perf_counter_ns = Clock()
queue.SimpleQueue = Inbox
