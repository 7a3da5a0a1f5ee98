"""Other programs' load while a block is timed, and the wait for it. No result affects the wait."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence

import psutil

from infer_bench.core.machine import Machine
from infer_bench.core.records import SystemLoad
from infer_bench.system import cpus
from infer_bench.system.sysfs import board_root

WATCHED_S = 0.25  # the kernel counts CPU time in ticks, so a shorter look says little
_COUNT_ERROR_S = 0.04  # the most by which the kernel's count may err
_BACKGROUND_CORES = 0.3
_SHARE_OF_A_SIBLING = 0.1  # work on a core's second hyper-thread slows the first


class LoadMeter:
    """A meter of the CPU time that all but this process and `workers` use once it is made."""

    def __init__(self, workers: Sequence[int]) -> None:
        self._workers, self._start = workers, _totals(workers)

    def read(self) -> SystemLoad:
        before, after = self._start, _totals(self._workers)
        if not before or not after:  # a worker that died took its own time along
            return SystemLoad()
        wall_s, others_s, stolen_s, heat = (b - a for a, b in zip(before, after, strict=True))
        return SystemLoad(wall_s, others_s, stolen_s, int(heat))


def total(loads: Sequence[SystemLoad]) -> SystemLoad:
    clocks: dict[str, list[float]] = {}
    for load in loads:
        for cell, readings in load.gpu_clocks_mhz.items():
            clocks.setdefault(cell, []).extend(readings)
    counts = [name for name in vars(SystemLoad()) if name != "gpu_clocks_mhz"]
    sums = {name: sum(getattr(load, name) for load in loads) for name in counts}
    return SystemLoad(**sums, gpu_clocks_mhz=clocks)


def with_children(pid: int) -> list[int]:
    """An engine may do its work in processes of its own."""
    with contextlib.suppress(psutil.Error):
        return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    return [pid]


def _totals(workers: Sequence[int]) -> tuple[float, ...] | None:
    try:
        ours = sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in (os.getpid(), *workers))
    except psutil.Error:
        return None
    allowed = cpus.allowed()
    times = [each for cpu, each in enumerate(psutil.cpu_times(percpu=True)) if cpu in allowed]
    busy = sum(each.user + each.system + getattr(each, "nice", 0) for each in times)
    stolen = sum(getattr(each, "steal", 0) for each in times)
    return time.monotonic(), busy - ours, stolen, cpus.heat_events(board_root())


class LoadWait:
    """At most `limit_s` is lost at a stretch. Each calm second of timing earns one back."""

    def __init__(
        self,
        machine: Machine,
        limit_s: float,
        say: Callable[[str], None],
        show_progress: Callable[[str], None],
        watch: Callable[[float], SystemLoad] | None = None,
    ) -> None:
        self._machine, self._watch = machine, watch or _watch_at_rest
        self._say, self._show_progress = say, show_progress
        self._limit_s = self._left_s = limit_s

    def is_busy(self, load: SystemLoad, threads: int) -> bool:
        """Whether other programs used more than the cores that `threads` leave free."""
        cores = self._machine.physical_cores
        siblings = max((self._machine.allowed_cpus or 0) - cores, 0)
        room = max(cores - threads, 0) + _BACKGROUND_CORES + _SHARE_OF_A_SIBLING * siblings
        return load.others_cpu_s + load.stolen_cpu_s > room * load.wall_s + _COUNT_ERROR_S

    def wait_out(self, load: SystemLoad, threads: int) -> float | None:
        """If the work that ran under `load` is to be done again, wait, and give the time lost."""
        if not self.is_busy(load, threads):
            self._left_s = min(max(self._left_s, 0) + load.wall_s, self._limit_s)
            return None
        if self._left_s < WATCHED_S:
            return None
        self._say(
            f"other programs are using the CPUs: waiting up to {self._limit_s:g} s for them, and "
            "timing the disturbed rounds again (--max-wait)"
        )
        lost_s = load.wall_s
        while lost_s < self._left_s and self.is_busy(load, threads):
            self._show_progress(
                f"waiting for other programs, {self._left_s - lost_s:.0f} s at most"
            )
            load = self._watch(WATCHED_S)
            lost_s += max(load.wall_s, WATCHED_S)
        self._left_s -= lost_s
        return lost_s


def _watch_at_rest(seconds: float) -> SystemLoad:
    meter = LoadMeter([])
    time.sleep(seconds)
    return meter.read()
