"""What the steps of one command share."""

import contextlib
import getpass
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from infer_bench.config.request import Request
from infer_bench.core.machine import Machine
from infer_bench.reporting.progress import Progress
from infer_bench.store.cache import Cache
from infer_bench.store.files import slug, writing
from infer_bench.system import cpus, machine
from infer_bench.workers.worker import LONG_TASK_S, Worker, WorkerDied, WorkerFailure


@dataclass
class Context:
    request: Request
    machine: Machine
    cache: Cache
    progress: Progress
    _helper: Worker | None = None

    def task(
        self, name: str, returns: Any, limit_s: float = LONG_TASK_S, /, **arguments: Any
    ) -> Any:
        """Run a task in the helper worker, which is kept so that it imports PyTorch only once."""
        with contextlib.suppress(WorkerDied):  # many cells hang on it, so it gets a second try
            return self._try(name, returns, limit_s, arguments)
        return self._try(name, returns, limit_s, arguments)

    def _try(self, name: str, returns: Any, limit_s: float, arguments: dict[str, Any]) -> Any:
        self._helper = helper = self._helper or Worker.spawn()
        helper.on_progress = self.progress.detail
        try:
            return helper.call(name, returns, limit_s, **arguments)
        except WorkerFailure:
            self.dismiss_helper()
            raise

    def dismiss_helper(self) -> None:
        if self._helper:
            self._helper.close()
        self._helper = None


@contextlib.contextmanager
def working_on(request: Request, look_only: bool = False) -> Iterator[Context]:
    with cpus.pinned(request.cpus):
        cache = Cache(request.workdir, look_only)
        context = Context(request, machine.describe(), cache, Progress())
        try:
            with alone(context.progress):
                yield context
        finally:
            context.dismiss_helper()
            context.progress.clear()


@contextlib.contextmanager
def alone(progress: Progress) -> Iterator[None]:
    """Wait for this user's other commands here, in any workdir: they would spoil the times."""
    folder = Path(tempfile.gettempdir())
    lock = FileLock(folder / f"infer-bench-{slug(_user())}.lock")
    with writing(folder):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress.say("waiting for another infer-bench command on this machine to finish")
            lock.acquire(poll_interval=1)
    try:
        yield
    finally:
        lock.release()


def _user() -> str:
    return str(os.getuid()) if hasattr(os, "getuid") else getpass.getuser()
