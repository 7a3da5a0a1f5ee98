"""Worker tasks around one engine: probe it, build with it, and hold one cell to check or time."""

import contextlib
import functools
import re
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench import engines
from infer_bench.analysis.drift import Comparison, Drift
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import append_call, read_calls
from infer_bench.engines.base import DeviceTimed, Evidence, Job, Runtime, Target, Work
from infer_bench.errors import Unsupported
from infer_bench.measure import timing
from infer_bench.measure.server import heartbeat
from infer_bench.spec import device_kind

_DEVICE_CALLS = 20


@dataclass(frozen=True)
class Probe:
    runtime: Runtime | None
    reason: str | None = None


@dataclass(frozen=True)
class Costs:
    load_s: float
    first_call_ms: float
    peak_rss_mb: float | None
    settings: dict[str, Any]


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
        return Probe(None, str(error))
    shared = {"python": sys.version.split()[0], "numpy": np.__version__, "libraries": _libraries()}
    return Probe(replace(runtime, details=runtime.details | shared))


def build(engine: str, job: Job, folder: Path) -> None:
    engines.create(engine).build(job, folder)


class Bench:
    def __init__(self, engine: str, job: Job, artifact: Path, inputs: Path) -> None:
        self._engine, self._job, self._artifact = engines.create(engine), job, artifact
        self._inputs = Inputs(inputs, job.model.inputs)
        self._feed = self._inputs.batch(0, job.batch)

    def import_runtime(self) -> None:
        """So that the import does not count as loading."""
        self._engine.probe(self._job.target)

    def load(self) -> None:
        self._session = self._engine.load(self._job, self._artifact)
        self._call = functools.partial(self._session, self._feed)

    def cold_start(self) -> Costs:
        start = time.perf_counter()
        self.load()
        loaded = time.perf_counter()
        self._call()
        first_call_ms = (time.perf_counter() - loaded) * 1e3
        return Costs(loaded - start, first_call_ms, _peak_rss_mb(), self._session.settings)

    def warm_up(self) -> timing.WarmUp:
        return timing.warm_up(self._call)

    def turn(self, seconds: float) -> timing.Turn:
        return timing.take_turn(self._call, seconds)

    def device_times(self) -> list[float]:
        session = self._session
        if not isinstance(session, DeviceTimed) or session.device_ms(self._feed) is None:
            return []
        return [ms for _ in range(_DEVICE_CALLS) if (ms := session.device_ms(self._feed))]

    def compare(self, reference: Path, reference_batch: int, keep: Path | None) -> Drift:
        """Run every item at the timed batch size. `keep` is a file for the outputs."""
        model, batch, inputs = self._job.model, self._job.batch, self._inputs
        comparison = Comparison(model.outputs, model.per_item, bool((inputs.labels >= 0).any()))
        calls = read_calls(reference, len(model.outputs))
        with keep.open("wb") if keep else contextlib.nullcontext() as kept:
            for start in range(0, inputs.count, batch):
                heartbeat(f"{start}/{inputs.count}")
                actual = [
                    np.asarray(output) for output in self._session(inputs.batch(start, batch))
                ]
                labels = inputs.labels[start : start + batch]
                if reference_batch == batch:
                    expected = next(calls)
                else:
                    items = [next(calls) for _ in labels]
                    items += items[-1:] * (batch - len(items))  # filler, which is not compared
                    expected = [np.concatenate(rows) for rows in zip(*items, strict=True)]
                comparison.add(expected, actual, labels)
                if comparison.fault:
                    break
                if kept:
                    append_call(kept, actual)
        return comparison.result()

    def evidence(self) -> Evidence:
        found = self._session.evidence(self._feed)
        # Like layers are summed, to keep the record small.
        totals: dict[Work, float] = {}
        for work in found.work:
            kind = replace(work, macs=0)
            totals[kind] = totals.get(kind, 0) + work.macs
        return replace(found, work=tuple(replace(k, macs=macs) for k, macs in totals.items()))


def _peak_rss_mb() -> float | None:
    if sys.platform == "linux":
        # getrusage would give the coordinator's peak, which a child inherits.
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(peak[1]) * 1024 / 1e6 if peak else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return None


def _libraries() -> list[str]:
    """The BLAS and OpenMP builds loaded in this process, where threadpoolctl is there to say."""
    with contextlib.suppress(ImportError):
        from threadpoolctl import threadpool_info

        parts = ("internal_api", "version", "architecture", "prefix")
        return sorted({" ".join(filter(None, map(each.get, parts))) for each in threadpool_info()})
    return []
