"""Starts the workers that are timed.

Importing a runtime takes longer than timing a block does. So on Linux an engine is imported
in a process that loads no model and starts no thread pool, and workers are forked from it. No two
engines share that process. How the import lay in memory is luck that the intervals should
see, so blocks share one only where the import is slow and the calls are long.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable

from infer_bench import engines
from infer_bench.core.errors import InferBenchError
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.workers.worker import Worker, new_log

_IMPORT_S = 300.0
_LONG_CALL_S, _SLOW_IMPORT_S = 0.002, 1.0


class ParentLost(Exception):
    """A parent died and took its workers along. No cell is to blame, so the block is done again."""


class ForkServer:
    def __init__(self) -> None:
        self.lost = False  # for the rest of the block, workers start without a parent
        self._parents: dict[tuple[str, int], Worker] = {}
        self._spent: set[tuple[str, int]] = set()
        self._quick: set[tuple[str, int]] = set()  # to import

    def close(self) -> None:
        self._spent.update(self._parents)
        self.renew()

    def saw(self, entrant: BuiltCell, call_s: float) -> None:
        if call_s < _LONG_CALL_S:
            self._spent.add(_key(entrant))

    def renew(self) -> None:
        """Between blocks: end the parents that may not serve another."""
        for key in [key for key in self._parents if self.lost or key in self._spent | self._quick]:
            self._parents.pop(key).close()
        self._spent.clear()
        self.lost = False

    def expect(self, entrants: Iterable[BuiltCell]) -> None:
        """Start the parents that these will need, side by side, and wait until they are idle."""
        new = {_key(e): _imports(e) for e in entrants if _imports(e) and not self.lost}
        new = {key: imports for key, imports in new.items() if key not in self._parents}
        for key, imports in new.items():
            self._parents[key] = Worker.spawn(threads=key[1])
            self._parents[key].send("workers.fork:preload", imports=imports)
        try:
            for key in new:
                if self._parents[key].receive(float, _IMPORT_S) < _SLOW_IMPORT_S:
                    self._quick.add(key)
        except InferBenchError:
            self._lose()

    def start(self, entrant: BuiltCell) -> Worker:
        if self.lost or _key(entrant) not in self._parents:
            return Worker.spawn(entrant.engine.python, entrant.cell.threads)
        try:
            return fork_worker(self._parents[_key(entrant)], self._lose)
        except InferBenchError as error:
            self._lose()
            raise ParentLost from error

    def _lose(self) -> None:
        self.lost = True


def _key(entrant: BuiltCell) -> tuple[str, int]:
    return entrant.cell.engine, entrant.cell.threads


def _imports(entrant: BuiltCell) -> tuple[str, ...]:
    can_fork = sys.platform == "linux" and not entrant.engine.python
    return engines.named(entrant.engine.name).slow_imports if can_fork else ()


def fork_worker(parent: Worker, on_loss: Callable[[], None]) -> Worker:
    (request_read, request_write), (reply_read, reply_write) = os.pipe(), os.pipe()
    requests, replies, log = os.fdopen(request_write, "wb"), os.fdopen(reply_read, "rb"), new_log()
    ends = [f"/proc/{os.getpid()}/fd/{end}" for end in (request_read, reply_write, log.fileno())]
    try:
        pid = parent.call("workers.fork:fork", int, _IMPORT_S, ends=ends)
    finally:
        os.close(request_read)
        os.close(reply_write)

    def wait() -> int:
        with contextlib.suppress(InferBenchError):
            return parent.call("workers.fork:wait", int, _IMPORT_S, pid=pid)
        on_loss()
        return -9

    return Worker(pid, requests, replies, log, wait)
