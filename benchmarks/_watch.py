"""Runs a command, and watches the memory of it and of its workers."""

import contextlib
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    coordinator_mb: float
    largest_worker_mb: float


def infer_bench(*arguments: object, folder: Path) -> Cost:
    command = [sys.executable, "-m", "infer_bench", *map(str, arguments)]
    start, own, workers = time.perf_counter(), 0, 0
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while True:
        with contextlib.suppress(psutil.TimeoutExpired):
            status = process.wait(0.1)
            break
        with contextlib.suppress(psutil.Error):
            own = max(own, process.memory_info().rss)
            workers = max([workers, *(each.memory_info().rss for each in process.children())])
    if status:
        sys.exit(f"{' '.join(command)} exited with {status}")
    return Cost(time.perf_counter() - start, own / 1e6, workers / 1e6)


def print_ratios(few: Cost, many: Cost) -> None:
    for field in ("coordinator_mb", "largest_worker_mb", "seconds"):
        less, more = getattr(few, field), getattr(many, field)
        print(f"{field}: {less:.0f} and {more:.0f} (ratio {more / less:.2f})")
