"""A `Caller` whose session is in a legacy worker. The clock is read there, not here."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from infer_bench.core.evidence import Evidence
from infer_bench.engines.base import Feed, Job
from infer_bench.engines.hosting import Hosted
from infer_bench.measure.legacy_caller import LegacyCaller, read_arrays
from infer_bench.measure.timing import Timed, WarmUp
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

    def use(self, feeds: list[Feed]) -> None:
        with tempfile.TemporaryDirectory(prefix="infer-bench-") as folder:
            self._there.call(LegacyCaller.use_files, self._save(feeds, folder))

    def first_calls(self) -> None:
        self._there.call(LegacyCaller.first_calls)

    def outputs(self, feeds: Sequence[Feed]) -> list[Sequence[np.ndarray]]:
        with tempfile.TemporaryDirectory(prefix="infer-bench-") as folder:
            files = self._save(feeds, folder)
            self._there.call(LegacyCaller.answer, files)
            return [read_arrays(file) for file in files]

    def warm_up(self) -> WarmUp:
        return self._there.call(LegacyCaller.warm_up)

    def mean_call_s(self) -> float:
        return self._there.call(LegacyCaller.mean_call_s)

    def turn(self, seconds: float, most_calls: int | None = None) -> Timed:
        return self._there.call(LegacyCaller.turn, seconds, most_calls)

    def trial(self, rate: float, requests: int, limit_ms: float, seed: int) -> Timed:
        return self._there.call(LegacyCaller.trial, rate, requests, limit_ms, seed)

    def device_times(self) -> list[float]:
        return self._there.call(LegacyCaller.device_times)

    def evidence(self, feed: Feed) -> Evidence:
        return self._hosted.read_evidence(self._there.call(LegacyCaller.report))

    def _save(self, feeds: Sequence[Feed], folder: str) -> list[str]:
        files = [str(Path(folder, f"{number}.npz")) for number in range(len(feeds))]
        for file, feed in zip(files, feeds, strict=True):
            np.savez(file, *(feed[name] for name in self._names))
        return files
