"""The worker that runs a command's odd tasks. It is kept, so that it imports PyTorch only once."""

import contextlib
from collections.abc import Callable

from infer_bench.workers.worker import LONG_TASK_S, P, R, Worker, WorkerDied, WorkerFailure


class Helper:
    def __init__(self, on_progress: Callable[[str], None]) -> None:
        self._on_progress = on_progress
        self._worker: Worker | None = None

    def call(self, task: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.call_within(LONG_TASK_S, task, *args, **kwargs)

    def call_within(
        self, timeout_s: float, task: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        def attempt() -> R:
            self._worker = worker = self._worker or Worker.spawn()
            worker.on_progress, worker.timeout_s = self._on_progress, timeout_s
            try:
                return worker.call(task, *args, **kwargs)
            except WorkerFailure:
                self.dismiss()
                raise

        with contextlib.suppress(WorkerDied):  # many cells depend on it, so it gets a second try
            return attempt()
        return attempt()

    def call_afresh(self, task: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the task in a worker of its own, which has imported none of the user's modules."""
        other = Helper(self._on_progress)
        try:
            return other.call(task, *args, **kwargs)
        finally:
            other.dismiss()

    def dismiss(self) -> None:
        """Free its memory and its threads. The next task starts another."""
        if self._worker:
            self._worker.close()
        self._worker = None
