"""What else the machine was doing while a block was timed."""

import contextlib
import os
import time
from collections.abc import Sequence

import psutil

from infer_bench.core.records import SystemLoad
from infer_bench.system import cpus
from infer_bench.system.sysfs import board_root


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
