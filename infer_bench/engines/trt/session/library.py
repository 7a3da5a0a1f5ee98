"""TensorRT or TensorRT for RTX, whichever `use_library` named."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from . import library_name

if TYPE_CHECKING:
    import tensorrt as trt
else:
    trt = importlib.import_module(library_name)

# The same module, for the names that only some versions have.
any_trt: Any = trt

# Not trt.nptype: before 8.6 it reads np.bool, which NumPy 1.24 removed.
_NUMPY_TYPES = {"FLOAT": "float32", "HALF": "float16", "BOOL": "bool"}
_NUMPY_TYPES.update({name: name.lower() for name in ("INT8", "UINT8", "INT32", "INT64")})


def numpy_type(dtype: "trt.DataType") -> "np.dtype | None":
    return np.dtype(_NUMPY_TYPES[dtype.name]) if dtype.name in _NUMPY_TYPES else None
