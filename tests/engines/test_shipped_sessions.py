"""The session that a sweep times is the file that `--deploy` ships."""

import ast
import importlib
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from infer_bench import engines
from infer_bench.core.moved_names import MOVED_MODULES, current_name
from infer_bench.engines.openvino.evidence import OpenVinoSession
from infer_bench.engines.ort.evidence import GpuSession, OrtSession

RUNTIMES = {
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
    [("ort", OrtSession), ("ort-cuda", GpuSession), ("openvino", OpenVinoSession)],
)
def test_the_timed_call_is_the_shipped_file_s_own(engine, session_class):
    assert [timed_file(session_class)] == session_files(engine)


def test_the_timed_pytorch_call_is_the_shipped_file_s_own():
    from infer_bench.engines.pytorch.evidence import TorchSession

    assert [timed_file(TorchSession)] == session_files("torch")


@pytest.mark.parametrize(
    ("engine", "runner", "profiler"),
    [
        ("ort", "ort", "ort_layers"),
        ("openvino", "ov", "ov_layers"),
        ("torch", "pytorch", "pytorch_layers"),
        ("trt", "trt", "trt.layers"),
    ],
)
def test_a_released_runner_or_profiler_is_found_by_its_old_name(engine, runner, profiler):
    own = engines.named(engine)
    assert current_name(f"infer_bench.deploy.runners.{runner}") == own.runner
    assert current_name(f"infer_bench.engines.{profiler}:profile") == own.profiler


def test_every_moved_module_is_where_the_table_says():
    assert [name for name in MOVED_MODULES.values() if not find_spec(name)] == []


def test_a_pickle_may_name_a_built_in_model_by_its_released_module(tmp_path, monkeypatch):
    from infer_bench.commands.deploy.pickles import pickled_modules
    from infer_bench.core.errors import InferBenchError
    from infer_bench.models import builtin, torch_file

    file = tmp_path / "module.pt"
    with monkeypatch.context() as as_released:
        as_released.setattr(builtin.LeNet5, "__module__", "infer_bench.models.own")
        as_released.setitem(sys.modules, "infer_bench.models.own", builtin)
        torch_file.save(builtin.LeNet5(), file)
    with pytest.raises(InferBenchError, match=r"models\.own\.LeNet5"):
        pickled_modules(file)
    monkeypatch.delitem(sys.modules, "infer_bench.models.own", raising=False)
    assert type(torch_file.load(file)) is builtin.LeNet5


def test_plug_ins_find_ort_where_the_release_had_it():
    assert importlib.import_module("infer_bench.engines.ort").Ort is type(engines.named("ort"))
