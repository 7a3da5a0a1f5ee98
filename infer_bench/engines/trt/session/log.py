"""TensorRT's calls fail with None or False, and give the reason only to a logger."""

from functools import lru_cache
from typing import Any

from .errors import one_line
from .library import trt

_MOST = 10_000  # a session may warn at every call


class ErrorLog(trt.ILogger):
    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def log(self, severity: "trt.ILogger.Severity", msg: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            self.errors.append(msg)
        elif int(severity) == int(trt.ILogger.Severity.WARNING) and len(self.warnings) < _MOST:
            self.warnings.append(msg)

    def take(self) -> str:
        """The errors since the last time, the first of which is usually the cause."""
        text = "; ".join(dict.fromkeys(self.errors))
        self.errors.clear()
        return one_line(text, 1000) or "it gave no reason"


@lru_cache(maxsize=None)  # noqa: UP033
def error_log() -> ErrorLog:
    """One for the process: TensorRT goes on using the first logger that it was given."""
    log = ErrorLog()
    # Some ONNX operators are parsed into NVIDIA's plug-ins, which a plan then needs to load.
    as_pointer: Any = log
    trt.init_libnvinfer_plugins(as_pointer, "")
    return log
