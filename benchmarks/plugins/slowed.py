"""A plug-in engine: ONNX Runtime, which spins for a share of each call in the cells of $SLOWED.

The slowdown comes from the environment, so that nothing in a run's records gives it away.
"""

import json
import os
import time
from typing import ClassVar

from infer_bench.engines.base import Option
from infer_bench.engines.ort.engine import Ort


class Slowed(Ort):
    options: ClassVar = Ort.options | {"side": Option("old|new", "old", "which twin this is")}

    def load(self, job, folder):
        cell = f"{job.target.options['side']} {job.target.precision} {job.batch}"
        return Session(super().load(job, folder), json.loads(os.environ["SLOWED"]).get(cell, 0))


class Session:
    def __init__(self, real, share):
        self.real, self.share = real, share
        self.settings, self.evidence = real.settings, real.evidence

    def __call__(self, feed):
        start = time.perf_counter()
        outputs = self.real(feed)
        end = start + (time.perf_counter() - start) * (1 + self.share)
        while time.perf_counter() < end:
            pass
        return outputs
