"""The sweep's bench, holding one case."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from infer_bench.commands.ops.cases.case import INPUT, OUTPUT, Case
from infer_bench.commands.ops.cases.making import EXPECTED_FILE
from infer_bench.commands.ops.cases.operands import INT8_STEPS, held_bound
from infer_bench.core.drift import Drift
from infer_bench.core.evidence import Evidence, Work
from infer_bench.core.precision import Precision
from infer_bench.engines.base import Job
from infer_bench.measure import timing
from infer_bench.measure.bench import Bench
from infer_bench.tasks.drift import Comparison

# Rounds are planned from the length of a call. Cases are many, so each gets the fewest.
_PLANNED_CALL_S = 0.05
_INTEGER_KERNEL = "_int_mm"


@dataclass(frozen=True)
class Examined:
    drift: Drift
    call_s: float


class OperatorBench(Bench):
    def __init__(self, engine: str, job: Job, artifact: Path, inputs: Path, case: Case) -> None:
        super().__init__(engine, job, artifact, inputs)
        self._case, self._expected_file, self._unit = case, inputs / EXPECTED_FILE, 1.0
        if (
            job.model.stored_precision == Precision.INT8
        ):  # the bare kernel, which takes and gives integers
            self._feed = {INPUT: np.round(self._feed[INPUT] * INT8_STEPS).astype(np.int8)}
            self._unit = held_bound(case) / INT8_STEPS**2

    def warm_up(self) -> timing.WarmUp:
        warm = super().warm_up()
        return replace(warm, call_s=max(warm.call_s, _PLANNED_CALL_S))

    def examine(self) -> Examined:
        """One more call: is it right, and about how long does it take?"""
        start = time.perf_counter()
        outputs = self._call()
        call_s = time.perf_counter() - start
        return Examined(self._drift(np.asarray(outputs[0])), call_s)

    def evidence(self) -> Evidence:
        found, macs = super().evidence(), self._case.flops / 2
        if self._case.kind == "copy":  # one end of it is the host, by design
            return Evidence(found.asked_for, (Work(found.asked_for, "fp32", 0),), "inferred")
        work = (
            replace(each, precision="int8", macs=macs) if each.kind == _INTEGER_KERNEL else each
            for each in found.work
        )
        return replace(found, work=tuple(work))

    def _drift(self, actual: np.ndarray) -> Drift:
        dims = self._case.operands[2]
        if actual.shape != dims:
            return Drift(0, f"output '{OUTPUT}' has the shape {actual.shape}, not {dims}")
        if not np.isfinite(actual).all():
            return Drift(0, f"output '{OUTPUT}' has NaN or infinite values")
        with np.load(self._expected_file) as expected:
            sample = actual[np.unravel_index(expected["places"], dims)] * self._unit
            comparison = Comparison(self._job.model.outputs, per_item=False, labelled=False)
            comparison.add([expected["values"]], [sample], self._inputs.labels)
        return comparison.result()
