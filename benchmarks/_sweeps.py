"""Sweeps as a user runs them: a whole command, timed from outside."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from infer_bench.analysis.result import Result
from infer_bench.harness.results import read
from infer_bench.store.run import Run

SIX_CELLS = "--model resnet18 --engine torch,ort,openvino --precision fp32,int8 --batch 1"


@dataclass(frozen=True)
class Swept:
    result: Result
    seconds: float

    @property
    def timed_share(self) -> float:
        timed_ms = sum((row.samples or 0) * (row.mean_ms or 0) for row in self.result.rows)
        return timed_ms / 1e3 / self.seconds


def sweep(workdir: Path, name: str, flags: str, **variables: str) -> Swept:
    """A run that `workdir` has already is read, so that an experiment can be judged again."""
    out = workdir.resolve() / "runs" / name
    took = out / "seconds.txt"
    if not took.exists():
        workdir.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "infer_bench", "sweep", *flags.split(), "--out", str(out)]
        start = time.perf_counter()
        done = subprocess.run(
            command, cwd=workdir, env=os.environ | variables, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        took.write_text(f"{time.perf_counter() - start:.2f}")
    return Swept(read(Run(out)), float(took.read_text()))
