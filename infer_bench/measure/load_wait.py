"""The wait for other programs to leave the CPUs. It goes by their load, never by any result."""

import time
from collections.abc import Callable

from infer_bench.core.machine import Machine
from infer_bench.core.records import SystemLoad
from infer_bench.measure import system_load

WATCHED_S = 0.25  # the kernel counts CPU time in ticks, so a shorter look says little
_COUNT_ERROR_S = 0.04  # the most by which the kernel's count may err
_BACKGROUND_CORES = 0.3
_SHARE_OF_A_SIBLING = 0.1  # work on a core's second hyper-thread slows the first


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
    meter = system_load.LoadMeter([])
    time.sleep(seconds)
    return meter.read()
