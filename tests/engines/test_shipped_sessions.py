"""The session that a sweep times is the file that `--deploy` ships."""

import ast
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from infer_bench import engines
from infer_bench.engines.mnn.evidence import MnnSession
from infer_bench.engines.ncnn.evidence import NcnnSession
from infer_bench.engines.openvino.evidence import OpenVinoSession
from infer_bench.engines.ort.evidence import GpuSession, OrtSession

RUNTIMES = {
    "mnn": {"MNN"},
    "ncnn": {"ncnn"},
    "ort": {"onnxruntime"},
    "openvino": {"openvino"},
    "torch": {"torch"},
    "trt": {"tensorrt"},
}


def session_files(engine):
    file = Path(find_spec(engines.named(engine).runner).origin)
    return list(file.parent.glob("*.py")) if file.name == "__init__.py" else [file]


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level != 1:  # 1: a file shipped beside it
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("engine", RUNTIMES)
def test_a_session_imports_only_the_standard_library_numpy_and_its_runtime(engine):
    imported = {name for file in session_files(engine) for name in imported_packages(file)}
    assert imported - sys.stdlib_module_names - {"numpy"} == RUNTIMES[engine]


def timed_file(session_class):
    return Path(session_class.__call__.__code__.co_filename)


@pytest.mark.parametrize(
    ("engine", "session_class"),
    [
        ("ort", OrtSession),
        ("ort-cuda", GpuSession),
        ("openvino", OpenVinoSession),
        ("ncnn", NcnnSession),
        ("mnn", MnnSession),
    ],
)
def test_the_timed_call_is_the_shipped_file_s_own(engine, session_class):
    assert [timed_file(session_class)] == session_files(engine)


def test_the_timed_pytorch_call_is_the_shipped_file_s_own():
    from infer_bench.engines.pytorch.evidence import TorchSession

    assert [timed_file(TorchSession)] == session_files("torch")
