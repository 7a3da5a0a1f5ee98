"""What a runtime's profiler says, in one form. `Engine.profiler` names a function that takes the
engine, a job and its artifact's folder, and gives a ProfiledSession.
"""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from infer_bench.core.errors import InferBenchError
from infer_bench.engines.base import Engine, Feed

LAYOUT, PRECISION = "layout", "precision"


@dataclass(frozen=True)
class Kernel:
    name: str
    operator: str
    precision: str
    ms: float
    converts: str | None = None  # LAYOUT or PRECISION, if that is all that it seems to do
    nodes: tuple[str, ...] = ()  # names that it has from the graph, perhaps with suffixes
    outputs: tuple[str, ...] = ()  # the graph's names for the tensors that it writes
    module: str | None = None  # in an eager runtime, the path of the module that ran it
    is_module: bool = False  # it is the whole of that module, and not one function in it


@dataclass(frozen=True)
class Profile:
    call_ms: float
    kernels: tuple[Kernel, ...]  # in order of execution


class ProfiledSession(ABC):
    @abstractmethod
    def __call__(self, feed: Feed) -> Sequence[np.ndarray]: ...

    def start_profile(self) -> None:  # noqa: B027
        """Begin recording, since the warm-up is over."""

    def end_turn(self) -> None:  # noqa: B027
        """Do any work that must not be timed, between two turns."""

    @abstractmethod
    def end_profile(self, feed: Feed, calls_ms: Sequence[float]) -> Profile:
        """A typical one of the calls since `start_profile`, whose times were `calls_ms`."""


def has_profiler(engine: Engine) -> bool:
    """An inherited profiler would not profile what a subclass loads in a way of its own."""
    own = next(c for c in type(engine).__mro__ if {"load", "profiler"} & vars(c).keys())
    return bool(vars(own).get("profiler"))


def typical(calls_ms: Sequence[float], calls: Sequence[Sequence[Kernel]]) -> Profile:
    """The mean of the middle half. It ignores outliers, and unlike medians its parts add up."""
    if len(calls) != len(calls_ms) or not all(calls):
        raise InferBenchError(
            f"the runtime's profiler recorded {sum(map(bool, calls))} of {len(calls_ms)} calls"
        )
    ranked = sorted(range(len(calls)), key=calls_ms.__getitem__)
    middle = ranked[len(ranked) // 4 : len(ranked) - len(ranked) // 4]
    sums: dict[tuple[Kernel, int], float] = {}
    for index in middle:
        seen: dict[Kernel, int] = {}
        for kernel in calls[index]:
            same = replace(kernel, ms=0)
            seen[same] = turn = seen.get(same, 0) + 1
            sums[same, turn] = sums.get((same, turn), 0) + kernel.ms
    return Profile(
        statistics.fmean(calls_ms[index] for index in middle),
        tuple(replace(kernel, ms=ms / len(middle)) for (kernel, _), ms in sums.items()),
    )
