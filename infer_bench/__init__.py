"""infer-bench: which engine, precision and batch size to ship, and how sure that is.

The names in `__all__`, and `infer_bench.engines.base` for plug-ins, are the public API.
"""

from infer_bench.api import sweep
from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.core.version import __version__ as __version__

__all__ = ["InferBenchError", "UsageError", "sweep"]
