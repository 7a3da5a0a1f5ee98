"""TensorRT 10.3 to 11. See docs/tensorrt.md.

`builder`, `profiler`, `inspected` and most of `session` import their runtime, so only workers may
import them.
"""

from infer_bench.core.errors import InferBenchError, Unsupported
from infer_bench.engines.trt.session import errors

errors.Failed, errors.Unsupported = InferBenchError, Unsupported
