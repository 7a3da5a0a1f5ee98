"""The session as a sweep loads it, with what MNN's callbacks say ran."""

import struct
from pathlib import Path
from typing import Any

from infer_bench.core.precision import Precision
from infer_bench.engines.base import Evidence, Feed, Job, Unsupported, Work
from infer_bench.engines.mnn.session import Runner, SessionCall
from infer_bench.engines.targets import deployment_of

_BACKEND, _THREADS = 2, 4  # what getSessionInfo is asked for
_CPU_EXTENSION = 13  # on ARM, the backend that computes in FP16
# A `While` is MNN's loop over slices, which is how it runs an LSTM or a batched product.
_ARITHMETIC = ("Conv", "Deconv", "MatMul", "While", "RNN", "Attention")


def settings_of(job: Job) -> dict[str, Any]:
    is_half = job.target.precision == Precision.FP16
    return {"threads": job.lane_threads, "precision": "low" if is_half else "high"}


class MnnSession(Runner):
    def __init__(self, job: Job, folder: Path) -> None:
        self._job, asked = job, settings_of(job)
        super().__init__(folder, deployment_of(job, asked))
        self.settings: dict[str, Any] = asked | {"api": self._about["api"]}
        self._floats = Precision.FP16 if asked["precision"] == "low" else Precision.FP32
        if isinstance(self.call, SessionCall):
            self._check_what_it_took(self.call)
        elif job.lanes > 1:
            raise Unsupported(
                "this model needs MNN's Module API, whose Python binding takes one call at a "
                "time. Drop --concurrency"
            )

    def evidence(self, feed: Feed) -> Evidence:
        job, call = self._job, self.call
        if not isinstance(call, SessionCall):  # the Module API has no callbacks in Python
            if Precision.INT8 in (job.target.precision, job.model.stored_precision):
                return Evidence("cpu", (), source="unknown")
            whole = Work("cpu", self._floats, job.model.macs)
            return Evidence("cpu", (whole,), source="inferred", library="MNN")
        work = []

        def note(tensors: Any, operator: Any) -> bool:
            kind, precision = self.describe(operator.getType())
            is_arithmetic = any(each in kind for each in _ARITHMETIC)
            work.append(Work("cpu", precision, operator.getFlops() * 1e6 * is_arithmetic, kind))
            return True

        call(feed)
        call.net.runSessionWithCallBackInfo(call.session, note)
        # It marks only the operators that run in INT8. FP16 follows from the backend.
        source = "inferred" if self._floats == Precision.FP16 else "reported"
        return Evidence("cpu", tuple(work), source, library="MNN")

    def describe(self, operator_type: str) -> tuple[str, str]:
        """The kind and the precision in a type such as `Convolution [ DT_INT8 ]`."""
        kind = operator_type.split()[0]
        return kind, Precision.INT8 if "DT_INT8" in operator_type else self._floats

    def _check_what_it_took(self, call: SessionCall) -> None:
        if call.net.getSessionInfo(call.session, _BACKEND) != _CPU_EXTENSION:
            self._floats = Precision.FP32
        # The binding hands over this integer's bits as a float.
        bits = struct.pack("f", call.net.getSessionInfo(call.session, _THREADS))
        if 0 < (threads := struct.unpack("i", bits)[0]) < self._job.lane_threads:
            raise Unsupported(f"MNN takes at most {threads} threads here. Lower --threads")
