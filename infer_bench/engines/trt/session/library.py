"""TensorRT or TensorRT for RTX, whichever `use_library` named, and its logger."""

import importlib
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from . import library_name
from .errors import one_line

if TYPE_CHECKING:
    import tensorrt as trt
else:
    trt = importlib.import_module(library_name)

# The same module, for the names that only some versions have.
any_trt: Any = trt

# Not trt.nptype: before 8.6 it reads np.bool, which NumPy 1.24 removed.
_NUMPY_TYPES = {"FLOAT": "float32", "HALF": "float16", "BOOL": "bool"}
_NUMPY_TYPES.update({name: name.lower() for name in ("INT8", "UINT8", "INT32", "INT64")})
_MOST = 10_000  # warnings kept, since a session may warn at every call


def numpy_type(dtype: "trt.DataType") -> "np.dtype | None":
    return np.dtype(_NUMPY_TYPES[dtype.name]) if dtype.name in _NUMPY_TYPES else None


class ErrorLog(trt.ILogger):
    """TensorRT's calls fail with None or False, and give the reason only to a logger."""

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
    """The process has one log, since TensorRT keeps the first logger that it was given."""
    log = ErrorLog()
    # Some ONNX operators are parsed into NVIDIA's plug-ins, which a plan then needs to load.
    as_pointer: Any = log
    trt.init_libnvinfer_plugins(as_pointer, "")
    return log
