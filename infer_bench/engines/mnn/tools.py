"""Run MNN in a child process, and say why it failed.

Its converter writes to the current folder, prints its errors and returns success. Both it and the
runtime crash on some graphs.
"""

import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from infer_bench.core.errors import Unsupported, one_line
from infer_bench.engines.mnn import child

_FIX = "Use --engine ort, or export the model with other operators"
_LACKING = re.compile(r"These Op Not Support: (.*)|Don't support type \[(\w+)")
_COMPLAINT = re.compile(r"error|fail|can't|(not|n't) support|invalid", re.IGNORECASE)


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str

    @property
    def crashed(self) -> bool:
        return self.status < 0

    def refusal(self, verb: str, operator: str | None = None) -> Unsupported:
        if lacking := _LACKING.search(self.output):
            names = re.findall(r"(\w+) *(?:\||$)", lacking[1] or lacking[2])
            return Unsupported(f"MNN has no {', '.join(names)}. {_FIX}")
        lines = [re.sub(r"^\[[\d:]+\] \S*:\d+: ", "", each) for each in self.output.splitlines()]
        causes = [one_line(line, 200).rstrip(".") for line in lines if _COMPLAINT.search(line)][:1]
        if self.crashed:
            causes.append(f"it crashed: {signal.strsignal(-self.status)}")
        started = re.findall(rf"{child.STARTING}(\w+)", self.output)
        operator = started[-1] if started else operator
        what = f"this model's {operator}" if operator else "this model"
        cause = "; ".join(causes) or f"it ended with status {self.status}"
        return Unsupported(f"MNN cannot {verb} {what} ({cause}). {_FIX}")


def run(task: str, *arguments: object, scratch: Path) -> Outcome:
    """Call a function of child.py, with `scratch` as the current folder."""
    done = subprocess.run(
        [sys.executable, child.__file__, task, *map(str, arguments)],
        cwd=scratch,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    return Outcome(done.returncode, done.stdout.decode(errors="replace"))
