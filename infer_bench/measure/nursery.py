"""Starts the workers of one block.

Importing PyTorch takes longer than timing a block does. So on Linux such an engine is imported
once for each block, in a process that loads no model and starts no thread pool, and the block's
workers are forked from it. No two blocks, and no two engines, share that process.
"""

import contextlib
import os
import sys
from collections.abc import Callable

from infer_bench.errors import InferBenchError
from infer_bench.measure.worker import Worker, new_log
from infer_bench.spec import EngineSpec

_IMPORT_S = 300.0


class ParentLost(Exception):
    """A parent died and took its workers along. No cell is to blame, so the block is done again."""


class Nursery:
    def __init__(self) -> None:
        self.lost = False  # from then on, workers are started without a parent
        self._parents: dict[tuple[str, int], Worker] = {}

    def __enter__(self) -> "Nursery":
        return self

    def __exit__(self, *exception: object) -> None:
        for parent in self._parents.values():
            parent.close()

    def start(self, engine: EngineSpec, slow_imports: tuple[str, ...], threads: int) -> Worker:
        if self.lost or not slow_imports or engine.python or sys.platform != "linux":
            return Worker.spawn(engine.python, threads)
        key = (str(engine), threads)
        if key not in self._parents:
            self._parents[key] = Worker.spawn(threads=threads)
        try:
            return _fork(self._parents[key], slow_imports, self._lose)
        except InferBenchError as error:
            self._lose()
            raise ParentLost from error

    def _lose(self) -> None:
        self.lost = True


def _fork(parent: Worker, imports: tuple[str, ...], on_loss: Callable[[], None]) -> Worker:
    (request_read, request_write), (reply_read, reply_write) = os.pipe(), os.pipe()
    requests, replies, log = os.fdopen(request_write, "wb"), os.fdopen(reply_read, "rb"), new_log()
    ends = [f"/proc/{os.getpid()}/fd/{end}" for end in (request_read, reply_write, log.fileno())]
    try:
        pid = parent.call("measure.fork:fork", int, _IMPORT_S, imports=imports, ends=ends)
    finally:
        os.close(request_read)
        os.close(reply_write)

    def wait() -> int:
        with contextlib.suppress(InferBenchError):
            return parent.call("measure.fork:wait", int, _IMPORT_S, pid=pid)
        on_loss()
        return -9

    return Worker(pid, requests, replies, log, wait)
