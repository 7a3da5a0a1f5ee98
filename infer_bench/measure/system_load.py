"""What else the machine was doing while a block was timed."""

import contextlib
import os
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import psutil

from infer_bench.core.cell import Cell
from infer_bench.core.records import SystemLoad
from infer_bench.measure.gpu_monitor import GpuMonitor
from infer_bench.measure.timing import ACCELERATOR_REWARM_S
from infer_bench.system import cpus
from infer_bench.system.sysfs import board_root


class LoadMonitor:
    def __init__(self, gpus: GpuMonitor, devices: Iterable[str] = ()) -> None:
        self._gpus = gpus
        # Counted before any worker starts: in a container NVML cannot say which are ours.
        self.seen = SystemLoad(gpu_processes=sum(map(gpus.processes, devices)))

    @contextlib.contextmanager
    def during_a_turn(self, cell: Cell) -> Iterator[None]:
        # Under paced or Poisson traffic the GPU idles between calls, as it will in service.
        device = "cpu" if cell.rate or cell.scenario else cell.device
        with self._gpus.reading_the_clock(device, ACCELERATOR_REWARM_S) as clocks:
            yield
        if clocks:
            self.seen.gpu_clocks_mhz.setdefault(cell.id, []).append(statistics.median(clocks))

    @contextlib.contextmanager
    def beside(self, workers: Sequence[int]) -> Iterator[None]:
        before = _totals(workers)
        yield
        after, seen = _totals(workers), self.seen
        if before and after:  # a worker that died took its own time along
            wall_s, others_s, stolen_s, heat = (b - a for a, b in zip(before, after, strict=True))
            self.seen = replace(
                seen,
                wall_s=seen.wall_s + wall_s,
                others_cpu_s=seen.others_cpu_s + others_s,
                stolen_cpu_s=seen.stolen_cpu_s + stolen_s,
                heat_events=seen.heat_events + int(heat),
            )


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
