"""The default sweep, cold and then cached, and `--help` against a bare Python start."""

import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

from _watch import infer_bench


def start_up_s(*arguments: str) -> float:
    def run() -> None:
        subprocess.run([sys.executable, *arguments], capture_output=True, check=False)

    return statistics.median(timeit.repeat(run, number=1, repeat=7))


with tempfile.TemporaryDirectory() as folder:
    cold, cached = (infer_bench("sweep", folder=Path(folder)) for _ in range(2))
print(f"cold {cold.seconds:.0f} s, cached {cached.seconds:.0f} s", end=" ")
print(f"(ratio {cached.seconds / cold.seconds:.2f})")
print(f"coordinator {max(cold.coordinator_mb, cached.coordinator_mb):.0f} MB")
bare = start_up_s("-c", "pass")
for arguments in ("--help", "sweep --batch 0", "sweep --engine torch:nope=1"):
    seconds = start_up_s("-m", "infer_bench", *arguments.split())
    print(f"{arguments}: {seconds:.2f} s ({seconds / bare:.0f} × a bare start)")
