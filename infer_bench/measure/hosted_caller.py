"""A `Caller` whose session is in a legacy worker. The clock is read there, not here."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.core.evidence import Evidence
from infer_bench.engines.base import Feed, Job
from infer_bench.engines.hosting import Hosted
from infer_bench.measure.caller import Caller
from infer_bench.measure.legacy_caller import LegacyCaller, read_arrays
from infer_bench.workers.server import report_pid


class HostedCaller:
    def __init__(
        self, hosted: Hosted, job: Job, feed: Feed, callers: int, rate: float | None
    ) -> None:
        self._hosted, self._names, self.settings = hosted, list(feed), hosted.settings
        with tempfile.TemporaryDirectory(prefix="infer-bench-") as folder:
            (file,) = self._save([feed], folder)
            traffic = job.target.device, job.lanes, callers, rate
            self._there = hosted.worker.create(
                LegacyCaller, hosted.opener, hosted.arguments, self._names, file, *traffic
            )
            hosted.worker.finish_tasks()
        self.pid = hosted.worker.pid
        report_pid(self.pid)  # or its work would pass for another program's load

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """A method of `Caller` that passes no arrays runs in the legacy worker as it is."""
        method = getattr(Caller, name)
        return partial(self._there.call, method)

    def use(self, feeds: list[Feed]) -> None:
        with tempfile.TemporaryDirectory(prefix="infer-bench-") as folder:
            self._there.call(LegacyCaller.use_files, self._save(feeds, folder))

    def outputs(self, feeds: Sequence[Feed]) -> list[Sequence[np.ndarray]]:
        with tempfile.TemporaryDirectory(prefix="infer-bench-") as folder:
            files = self._save(feeds, folder)
            self._there.call(LegacyCaller.answer, files)
            return [read_arrays(file) for file in files]

    def evidence(self, feed: Feed) -> Evidence:
        return self._hosted.read_evidence(self._there.call(LegacyCaller.report))

    def _save(self, feeds: Sequence[Feed], folder: str) -> list[str]:
        files = [str(Path(folder, f"{number}.npz")) for number in range(len(feeds))]
        for file, feed in zip(files, feeds, strict=True):
            np.savez(file, *(feed[name] for name in self._names))
        return files
