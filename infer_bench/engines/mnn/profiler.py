"""MNN's time for each operator, from the callbacks before and after it."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.engines.base import Engine, Feed, Job, Unsupported
from infer_bench.engines.kernels import LAYOUT, PRECISION, Kernel, Profile, ProfiledSession, typical
from infer_bench.engines.mnn.evidence import MnnSession
from infer_bench.engines.mnn.session import SessionCall

# An operator is named after the tensor that it writes, and its parts get these endings.
_ENDINGS = re.compile(r"(__matmul_converted|__before_tr|_raster_\d+)+$")
_CONVERTS = {"Raster": LAYOUT, "FloatToInt8": PRECISION, "Int8ToFloat": PRECISION}


class ProfiledMnn(MnnSession, ProfiledSession):
    def __init__(self, engine: Engine, job: Job, folder: Path) -> None:
        super().__init__(job, folder)
        call = self.call
        if not isinstance(call, SessionCall):
            raise Unsupported("this model needs MNN's Module API, which has no profiler in Python")
        call.run = lambda: call.net.runSessionWithCallBackInfo(  # type: ignore[method-assign]
            call.session, self._before, self._after
        )
        self.start_profile()

    def __call__(self, feed: Feed) -> Sequence[np.ndarray]:
        self._calls.append([])
        return super().__call__(feed)

    def start_profile(self) -> None:
        self._calls: list[list[tuple[str, str, float]]] = []

    def end_profile(self, feed: Feed, calls_ms: Sequence[float]) -> Profile:
        return typical(calls_ms, [[self._kernel(*each) for each in call] for call in self._calls])

    def _before(self, tensors: Any, operator: Any) -> bool:
        self._started = time.perf_counter()
        return True

    def _after(self, tensors: Any, operator: Any) -> bool:
        ms = (time.perf_counter() - self._started) * 1e3
        self._calls[-1].append((operator.getName(), operator.getType(), ms))
        return True

    def _kernel(self, name: str, operator_type: str, ms: float) -> Kernel:
        kind, precision = self.describe(operator_type)
        outputs = (_ENDINGS.sub("", name),)
        return Kernel(name, kind, precision, ms, _CONVERTS.get(kind), outputs=outputs)
