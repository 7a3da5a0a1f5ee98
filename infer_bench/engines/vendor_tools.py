"""The vendors' own benchmark programs, run on an artifact of ours to check our timing."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar, Literal

from infer_bench.core.errors import InferBenchError, one_line
from infer_bench.engines.base import Job
from infer_bench.workers.worker import OVERRIDES, WorkerFailure

SECONDS = 1  # how long a tool times; benchmark_app takes only whole seconds
_TIMEOUT_S = 300.0
_BY_ENGINE = {
    "openvino": "infer_bench.engines.openvino.benchmark_app:BenchmarkApp",
    "trt": "infer_bench.engines.trt.trtexec:Trtexec",
}


@dataclass(frozen=True)
class VendorTime:
    median_ms: float
    calls_per_s: float


class VendorTool(ABC):
    name: ClassVar[str]
    # Which of our times is of the same thing: `runtime_p50_ms` or `device_p50_ms`.
    timer: ClassVar[Literal["runtime", "device"]]

    def __init__(self, job: Job, artifact: Path, python: str | None = None) -> None:
        self.job, self.artifact, self.python = job, artifact, python

    @abstractmethod
    def time(self) -> VendorTime:
        """Run the tool with the job's settings. Raise NotInstalled if it is not here."""

    def output_of(self, command: Sequence[object]) -> str:
        """The command's stdout and stderr together, whatever its exit status."""
        try:
            return subprocess.run(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={name: value for name, value in os.environ.items() if name not in OVERRIDES},
                errors="replace",
                timeout=_TIMEOUT_S,
            ).stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InferBenchError(f"{self.name} did not run: {one_line(error)}") from error

    def gave_no_time(self, output: str) -> WorkerFailure:
        lines = output.strip().splitlines()
        errors = [line for line in lines if "[E]" in line or "[ ERROR ]" in line]
        cause = one_line(" ".join(errors[:1] or lines[-1:]), 300) or "it printed nothing"
        return WorkerFailure(f"{self.name} gave no time: {cause}", "\n".join(lines[-40:]))


def vendor_tool(engine: str) -> type[VendorTool] | None:
    return resolve_name(_BY_ENGINE[engine]) if engine in _BY_ENGINE else None
