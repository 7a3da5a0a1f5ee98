"""Worker tasks around one engine: probe it, build with it, and hold one cell to check or time."""

import contextlib
import functools
import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from infer_bench import engines
from infer_bench.core.cell import device_kind
from infer_bench.core.drift import Drift
from infer_bench.core.errors import NotInstalled, Unsupported
from infer_bench.core.evidence import Evidence, Runtime, Work
from infer_bench.core.records import Costs, Turn
from infer_bench.core.task import Task
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import append_call, read_calls
from infer_bench.engines.base import Concurrent, DeviceTimed, Job, SelfTimed, Target
from infer_bench.measure import lanes, timing
from infer_bench.system import peak_memory
from infer_bench.tasks.drift import AnswerLog, Comparison
from infer_bench.tasks.scorers import scorer_for
from infer_bench.workers.server import heartbeat

T = TypeVar("T")
_DEVICE_CALLS = 20
_TIMED_TO_SELF_TIMED = 8
_FRAMES, _FRAMES_WITHIN_S = 10, 2  # the fewest in a paced turn, where they come quickly enough


@dataclass(frozen=True)
class Probe:
    runtime: Runtime | None
    reason: str | None = None
    installed: bool = True


@dataclass(frozen=True)
class Loadable:
    """What a worker needs to load a cell and call it."""

    engine: str  # a `module:Class`
    job: Job
    artifact: Path
    inputs: Path


@dataclass(frozen=True)
class Reference:
    """The outputs that a cell is checked against."""

    file: Path
    batch: int  # of the calls that gave them
    task: Task | None = None  # if they were scored, by a built-in metric
    raw_items: int | None = None  # if `file` has only the first so many


@dataclass(frozen=True)
class RateTrial:
    """Poisson arrivals, to see whether 99% of them end within the limit."""

    rate: float
    requests: int
    limit_ms: float
    seed: int


@dataclass(frozen=True)
class Stretch:
    """A turn summed up, since hours of samples would be too many to keep."""

    calls: int
    p50_ms: float
    max_ms: float
    calls_per_s: float


def probe(engine: str, target: Target) -> Probe:
    probed = engines.create(engine)
    if device_kind(target.device) not in probed.devices:
        runs_on = " or ".join(probed.devices)
        return Probe(
            None, f"it runs on {runs_on}, not on {target.device}. See `infer-bench doctor`"
        )
    try:
        runtime = probed.probe(target)
    except Unsupported as error:
        return Probe(None, str(error), installed=not isinstance(error, NotInstalled))
    shared = {"python": sys.version.split()[0], "numpy": np.__version__, "libraries": _libraries()}
    return Probe(replace(runtime, details=runtime.details | shared))


def build(engine: str, job: Job, folder: Path) -> None:
    engines.create(engine).build(job, folder)


class Bench:
    def __init__(self, cell: Loadable, callers: int = 1, rate: float | None = None) -> None:
        self._callers, self._rate = callers, rate
        self._lanes: lanes.Lanes | None = None
        self._rewarm_s = timing.rewarm_s_for(0, cell.job.target.device)
        self._own_timer: Callable[[], float] | None = None
        self._engine, self._job, self._artifact = (
            engines.create(cell.engine),
            cell.job,
            cell.artifact,
        )
        self._inputs = Inputs(cell.inputs, cell.job.model.inputs)
        self._feed = self._inputs.batch(0, cell.job.batch)

    def import_runtime(self) -> None:
        """So that the import does not count as loading."""
        self._engine.probe(self._job.target)

    def load(self) -> None:
        self._session = self._engine.load(self._job, self._artifact)
        self._call: Callable[[], Sequence[np.ndarray]] = functools.partial(
            self._session, self._feed
        )
        if isinstance(self._session, SelfTimed):
            self._own_timer = self._session.last_call_ms
        if self._job.lanes > 1:
            if not isinstance(self._session, Concurrent):
                raise Unsupported("this engine takes one request at a time. Drop --concurrency")
            self._lanes = lanes.Lanes(self._session.lane, self._job.lanes)

    def cold_start(self) -> Costs:
        start = time.perf_counter()
        self.load()
        loaded = time.perf_counter()
        self._first_calls()
        first_call_ms = (time.perf_counter() - loaded) * 1e3
        return Costs(
            loaded - start, first_call_ms, peak_memory.peak_rss_mb(), self._session.settings
        )

    def warm_up(self) -> timing.WarmUp:
        if self._lanes:
            self._first_calls()
        warm = self._in_each_lane(timing.warm_up)
        call_s = max(w.call_s for w in warm)
        self._rewarm_s = timing.rewarm_s_for(call_s, self._job.target.device)
        return timing.WarmUp(call_s, all(w.settled for w in warm))

    def turn(self, seconds: float) -> Turn:
        if rate := self._rate:
            frames = max(round(seconds * rate), min(_FRAMES, math.ceil(_FRAMES_WITHIN_S * rate)))
            camera = functools.partial(lanes.Camera, rate=rate, count=frames)
            return lanes.open_turn(self._in_each_lane, camera, rate)
        if self._callers > 1:
            rewarm_s = max(self._rewarm_s, timing.REWARM_S)  # the lanes start apart
            return lanes.closed_turn(
                self._in_each_lane, self._job.lanes, self._callers, seconds, rewarm_s=rewarm_s
            )
        turn = timing.take_turn(self._call, seconds, rewarm_s=self._rewarm_s)
        return replace(turn, runtime_ns=self._runtime_ns(turn))

    def stretch(self, seconds: float) -> Stretch:
        turn = self.turn(seconds)
        times_ms, calls = np.array(turn.samples_ns) / 1e6, len(turn.samples_ns)
        return Stretch(
            calls, float(np.median(times_ms)), times_ms.max(), calls / turn.wall_ns * 1e9
        )

    def trial(self, trial: RateTrial) -> Turn:
        def users(start: int) -> lanes.Poisson:
            count, limit_ns = trial.requests, trial.limit_ms * 1e6
            return lanes.Poisson(start, trial.rate, count, trial.seed, limit_ns, count // 100)

        return lanes.open_turn(self._in_each_lane, users, trial.rate)

    def device_times(self) -> list[float]:
        session = self._session
        if not isinstance(session, DeviceTimed) or session.device_ms(self._feed) is None:
            return []
        timing.take_turn(self._call, self._rewarm_s, rewarm_s=0)
        return [ms for _ in range(_DEVICE_CALLS) if (ms := session.device_ms(self._feed))]

    def compare(
        self, reference: Reference, keep: Path | None, summaries: Path | None = None
    ) -> Drift:
        """Run every item at the timed batch size.

        `keep` is a file for the outputs, and `summaries` one for what the task's metric needs.
        """
        model, batch, inputs = self._job.model, self._job.batch, self._inputs
        labelled = bool((inputs.labels >= 0).any())
        comparison = Comparison(model.outputs, model.per_item, labelled, AnswerLog())
        calls = read_calls(reference.file, len(model.outputs))
        scorer = scorer_for(reference.task, model, inputs) if reference.task and summaries else None
        with keep.open("wb") if keep else contextlib.nullcontext() as kept:
            for start, actual in self._outputs():
                labels = inputs.labels[start : start + batch]
                paired = labels[: max((reference.raw_items or inputs.count) - start, 0)]
                if len(paired):
                    comparison.add(_next_call(calls, reference.batch, batch), actual, paired)
                if len(paired) < len(labels):
                    comparison.add_alone(actual, len(labels) - len(paired))
                if comparison.fault:
                    break
                if kept and len(paired):
                    append_call(kept, actual)
                if scorer:
                    scorer.add(start, actual)
        if scorer and summaries:
            scorer.save(summaries)
        return comparison.result()

    def evidence(self) -> Evidence:
        found = self._session.evidence(self._feed)
        # Like layers are summed, to keep the record small.
        totals: dict[Work, float] = {}
        for work in found.work:
            kind = replace(work, macs=0)
            totals[kind] = totals.get(kind, 0) + work.macs
        return replace(found, work=tuple(replace(k, macs=macs) for k, macs in totals.items()))

    def _runtime_ns(self, turn: Turn) -> int | None:
        """Reading the runtime's timer would slow the timed calls, so short ones are made again."""
        if not self._own_timer:
            return None
        times_ms = [self._own_timer()]
        for _ in range(len(turn.samples_ns) // _TIMED_TO_SELF_TIMED):
            self._call()
            times_ms.append(self._own_timer())
        return round(statistics.median(times_ms) * 1e6)

    def _in_each_lane(self, work: Callable[[Callable[[], object]], T]) -> list[T]:
        if not self._lanes:
            return [work(self._call)]
        return self._lanes.each(lambda lane: work(functools.partial(lane, self._feed)))

    def _first_calls(self) -> None:
        """One lane after another, since a first call may compile, which must happen alone."""
        if self._lanes:
            self._lanes.in_turn(lambda lane: lane(self._feed))
        else:
            self._call()

    def _outputs(self) -> Iterator[tuple[int, list[np.ndarray]]]:
        """By first item. All lanes work at once, on different items, as they do when timed."""
        batch, inputs = self._job.batch, self._inputs
        for first in range(0, inputs.count, batch * self._job.lanes):
            heartbeat(f"{first}/{inputs.count}")
            starts = range(first, inputs.count, batch)[: self._job.lanes]
            feeds = [inputs.batch(start, batch) for start in starts]
            results = self._lanes.map(feeds) if self._lanes else [self._session(feeds[0])]
            for start, outputs in zip(starts, results, strict=True):
                yield start, [np.asarray(output) for output in outputs]


def _next_call(calls: Iterator[list[np.ndarray]], recorded: int, batch: int) -> list[np.ndarray]:
    """The reference's outputs for a call of `batch`, from calls of `recorded`: as many, or one."""
    if recorded == batch:
        return next(calls)
    items = list(itertools.islice(calls, batch))
    items += items[-1:] * (batch - len(items))  # filler, which is not compared
    return [np.concatenate(rows) for rows in zip(*items, strict=True)]


def _libraries() -> list[str]:
    """The BLAS and OpenMP builds loaded in this process, where threadpoolctl is there to say."""
    with contextlib.suppress(ImportError):
        from threadpoolctl import threadpool_info

        parts = ("internal_api", "version", "architecture", "prefix")
        return sorted({" ".join(filter(None, map(each.get, parts))) for each in threadpool_info()})
    return []
