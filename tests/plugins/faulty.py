"""A plug-in engine: the real ONNX Runtime, with a fault planted on request."""

import os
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
    "|tell"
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
        return Session(session, fault)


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
            case "dawdle":
                time.sleep(0.005)
            case "tell":  # which item it got. The call outlasts a turn, so a turn has one
                with Path(f"seen-{os.getpid()}").open("a") as seen:
                    print(int(next(iter(feed.values())).flat[0]), file=seen)
                time.sleep(0.031)
            case "one-buffer":
                self.buffer = output if self.buffer is None else self.buffer
                self.buffer[:] = output
                output = self.buffer
        return [output]
