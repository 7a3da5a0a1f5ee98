"""ONNX Runtime as a tool for reading graphs, and as their reference. It is never timed."""

from pathlib import Path
from typing import Any

from infer_bench.core.errors import require

CPU_PROVIDER = "CPUExecutionProvider"
NO_SPINNING = "session.intra_op.allow_spinning", "0"
LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


def import_runtime() -> Any:
    runtime = require("onnxruntime", "Install it: pip install onnxruntime")
    runtime.disable_telemetry_events()
    return runtime


def session_options(level: str, threads: int = 0) -> Any:
    runtime = import_runtime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, LEVELS[level])
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry(*NO_SPINNING)
    return options


def plain_session(graph: Path, options: Any = None) -> Any:
    """The graph as written, on the CPU: the reference for a model that PyTorch does not have."""
    options = options or session_options("off")
    return import_runtime().InferenceSession(str(graph), options, providers=[CPU_PROVIDER])
