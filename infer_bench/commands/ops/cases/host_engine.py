"""Probes of the CPU and its memory, as an engine that needs NumPy alone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.commands.ops.cases.case import Case
from infer_bench.commands.ops.cases.shapes import Count
from infer_bench.core.evidence import Evidence, Runtime, Work
from infer_bench.engines.base import Engine, Feed, Job, Session, Target

NAME = "numpy"
(_RESULTS,) = Count.output


def expected(case: Case) -> np.ndarray:
    if case.kind != "scalar":
        return np.arange(1.0, _RESULTS + 1)
    # By jumping ahead, which is other arithmetic than taking the steps.
    return np.random.Generator(np.random.PCG64(0).advance(int(case.size))).random(_RESULTS)


class Host(Engine):
    """The target's options are the fields of a Case."""

    def probe(self, target: Target) -> Runtime:
        return Runtime(np.__version__)

    def recipe(self, target: Target) -> str:
        return ""

    def build(self, job: Job, folder: Path) -> None:
        """The probes make their own data."""

    def load(self, job: Job, folder: Path) -> Session:
        case = Case(**job.target.options)
        return _Scalar(case) if case.kind == "scalar" else _Memory(case, job.threads)


class _Probe:
    settings: dict[str, Any]

    def evidence(self, feed: Feed) -> Evidence:
        return Evidence("cpu", (Work("cpu", "unknown", 1),), "inferred")


class _Scalar(_Probe):
    """Steps of PCG64 in C. Each multiplies the last one's result, so none can be vectorised."""

    def __init__(self, case: Case) -> None:
        self._steps, self._chain = int(case.size), np.random.PCG64(0)
        self._start, self.settings = self._chain.state, {"threads": 1}

    def __call__(self, feed: Feed) -> Sequence[np.ndarray]:
        self._chain.state = self._start
        self._chain.random_raw(self._steps, output=False)
        return [np.random.Generator(self._chain).random(_RESULTS)]


class _Memory(_Probe):
    """Each thread reads or copies its own part. NumPy lets go of the interpreter meanwhile."""

    def __init__(self, case: Case, threads: int) -> None:
        self._pool, self.settings = ThreadPoolExecutor(threads), {"threads": threads}
        shares = np.diff(np.linspace(0, int(case.size) // _RESULTS, threads + 1).astype(int))
        self._sources = list(self._pool.map(self._filled, shares))
        copies = case.variant == "copy"
        self._targets = [np.empty_like(part) if copies else None for part in self._sources]

    def __call__(self, feed: Feed) -> Sequence[np.ndarray]:
        return [np.min(list(self._pool.map(self._pass, self._sources, self._targets)), axis=0)]

    @staticmethod
    def _filled(width: int) -> np.ndarray:
        part = np.full((_RESULTS, width), 0.5, np.float32)
        part[:, -1] = np.arange(1, _RESULTS + 1)
        return part

    @staticmethod
    def _pass(source: np.ndarray, target: np.ndarray | None) -> np.ndarray:
        if target is None:
            return source.max(axis=1)
        np.copyto(target, source)
        return target[:, -1]
