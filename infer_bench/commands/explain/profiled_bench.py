"""The worker tasks of `explain`: a cell under its runtime's profiler, and a graph's outputs."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from infer_bench import engines
from infer_bench.core.records import Turn
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import append_call
from infer_bench.engines.base import Feed
from infer_bench.engines.kernels import Profile, ProfiledSession
from infer_bench.measure.bench import Bench, Loadable
from infer_bench.measure.caller import Caller


class ProfiledBench(Bench):
    def __init__(self, cell: Loadable, scratch: Path) -> None:
        super().__init__(cell)
        tempfile.tempdir = str(scratch)
        self._calls_ms: list[float] = []
        self._is_profiling = False

    def load(self) -> None:
        assert self._engine.profiler
        open_session = resolve_name(self._engine.profiler)
        self._profiled: ProfiledSession = open_session(self._engine, self._job, self._artifact)
        self._caller = Caller(self._recorded_call, self._feed, self._job.target.device)

    def turn(self, seconds: float, most_calls: int | None = None) -> Turn:
        if not self._is_profiling:
            self._calls_ms.clear()
            self._profiled.start_profile()
            self._is_profiling = True
        turn = super().turn(seconds, most_calls)
        self._profiled.end_turn()
        return turn

    def profile(self) -> Profile:
        return self._profiled.end_profile(self._feed, self._calls_ms)

    def _recorded_call(self, feed: Feed) -> Sequence[np.ndarray]:
        start = time.perf_counter_ns()
        outputs = self._profiled(feed)
        self._calls_ms.append((time.perf_counter_ns() - start) / 1e6)
        return outputs


def record(cell: Loadable, starts: tuple[int, ...], file: Path) -> None:
    """Build the cell in its empty artifact folder, and save its outputs for each of `starts`."""
    job, folder = cell.job, cell.artifact
    runtime, items = engines.create(cell.engine), Inputs(cell.inputs, job.model.inputs)
    runtime.build(job, folder)
    session = runtime.load(job, folder)
    with file.open("wb") as stream:
        for start in starts:
            append_call(
                stream, [np.asarray(each) for each in session(items.batch(start, job.batch))]
            )
