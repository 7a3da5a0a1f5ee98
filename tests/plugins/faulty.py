"""A plug-in engine: the real ONNX Runtime, with a fault planted on request."""

import contextlib
import json
import os
import re
import shutil
import signal
import time
from pathlib import Path
from typing import ClassVar

import numpy as np
import psutil

from infer_bench.engines.base import Option
from infer_bench.engines.ort.engine import Ort

FAULTS = (
    "none|kill|late-kill|kill-parent|crash|hang|nan|shape|noise|mix|numpy|one-buffer|dawdle|timer"
    "|tell|watch"
)


class Faulty(Ort):
    options: ClassVar = Ort.options | {
        "fault": Option(FAULTS, "none", "what goes wrong"),
        "hurry": Option("on|off", "off", "do not dawdle", worth_trying=("on",)),
    }

    def probe(self, target):
        if target.options["fault"] == "numpy":
            os.write(2, b"A module that was compiled using NumPy 1.x cannot be run in NumPy 2\n")
            os.abort()
        return super().probe(target)

    def load(self, job, folder):
        fault, session = job.target.options["fault"], super().load(job, folder)
        if fault == "late-kill":  # passes the check and the first block
            with Path("loads").open("a") as loads:
                loads.write("x")
            fault = "kill" if Path("loads").stat().st_size > 2 else "none"
        if fault == "kill-parent" and "boot.py" in psutil.Process().parent().cmdline()[-1]:
            os.kill(os.getppid(), signal.SIGKILL)
        if fault == "dawdle" and job.target.options["hurry"] == "on":
            fault = "none"
        if fault == "watch":
            coordinator = next(p for p in psutil.Process().parents() if "sweep" in p.cmdline())
            shutil.copyfile(f"/proc/{coordinator.pid}/maps", f"maps-{os.getpid()}")
        return Session(session, fault)


def rivals_at_rest():
    """For each other live worker that has loaded a "watch" cell, whether it is stopped."""
    found = []
    for pid in {int(file.name[5:]) for file in Path().glob("maps-*")} - {os.getpid()}:
        with contextlib.suppress(FileNotFoundError):
            # One that has had no CPU since it was told to stop has the signal still pending.
            pending = re.search(r"ShdPnd:\s+(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
            threads = [file.read_text() for file in Path(f"/proc/{pid}").glob("task/*/status")]
            will_stop = bool(int(pending, 16) >> (signal.SIGSTOP - 1) & 1)
            found.append(will_stop or any("(stopped)" in thread for thread in threads))
    return found


class Session:
    def __init__(self, real, fault):
        self.real, self.fault = real, fault
        self.settings, self.evidence = real.settings, real.evidence
        self.buffer = None

    def device_ms(self, feed):
        if self.fault == "timer":
            raise RuntimeError("cuEventElapsedTime failed")

    def lane(self):
        return self

    def __call__(self, feed):
        (output,) = self.real(feed)
        match self.fault:
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "hang":
                Path("hanging").touch()
                time.sleep(3600)
            case "nan":
                output = output * np.nan
            case "shape":
                output = output[:, :5]
            case "noise":
                output = output * 1.1
            case "mix":
                output = output[::-1]
            case "dawdle":  # this and "tell" need the clock in fake_clock/
                time.perf_counter_ns.advance(0.005)
            case "tell":  # which item it got. The call outlasts a turn, so a turn has one
                with Path(f"seen-{os.getpid()}").open("a") as seen:
                    print(int(next(iter(feed.values())).flat[0]), file=seen)
                time.perf_counter_ns.advance(0.031)
            case "watch":
                with Path(f"rivals-{os.getpid()}").open("a") as seen:
                    print(json.dumps(rivals_at_rest()), file=seen)
            case "one-buffer":
                self.buffer = output if self.buffer is None else self.buffer
                self.buffer[:] = output
                output = self.buffer
        return [output]
