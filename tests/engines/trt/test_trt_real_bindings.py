"""The stand-ins and the engine against the real packages, which needs no GPU."""

import enum
import importlib
import importlib.metadata
import inspect
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
from trt_support import JETPACK_4, NEWEST, OLDEST, STANDINS, fetched

from infer_bench.core.errors import Unsupported
from infer_bench.engines.trt import worker_calls
from infer_bench.workers.worker import Worker

ROOT = Path(__file__).parents[3]
VERSIONS = pytest.mark.parametrize("version", [OLDEST, NEWEST])


def members(owner, prefix=""):
    found = {}
    for name in vars(owner):
        if name.startswith("_") and name not in ("__init__", "__int__", "__len__", "__getitem__"):
            continue
        value, path = getattr(owner, name), prefix + name
        if isinstance(value, enum.EnumMeta):
            found |= {f"{path}.{m.name}": {"kind": "constant", "value": m.value} for m in value}
        elif inspect.isclass(value):
            found |= {path: {"kind": "class"}, **members(value, f"{path}.")}
        elif callable(value):
            by_position = name in ("__getitem__", "get_binding_index") or "numbered" in repr(value)
            names = [
                None if each.kind == each.POSITIONAL_ONLY or key == "self" or by_position else key
                for key, each in inspect.signature(value).parameters.items()
            ]
            found[path] = {"kind": "function", "parameters": names}
        else:
            found[path] = {"kind": "attribute"}
    return found


def run(python, *arguments, stdin=None, **environment):
    done = subprocess.run(
        [python, *arguments],
        input=stdin,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def differences(module, described, python=sys.executable, **environment):
    script = Path(__file__).with_name("compare_with_real.py")
    return json.loads(run(python, script, module, stdin=json.dumps(described), **environment))


@VERSIONS
def test_the_tensorrt_standin_has_the_real_names_signatures_and_values(simulate, version):
    simulate(version)
    trt = importlib.import_module("tensorrt")
    described = members(trt)
    for flag in ("FP16", "INT8", "BF16"):
        described.setdefault(f"BuilderFlag.{flag}", {"kind": "absent"})
    # Three planted faults show that the comparison can fail.
    described["Builder.build_engine"] = {"kind": "function", "parameters": [None]}
    described["Builder.create_network"]["parameters"][1] = "mask"
    described["DataType.HALF"]["value"] = 9
    found = differences("tensorrt_bindings", described, PYTHONPATH=fetched(version[:2]))
    assert sorted(found) == ["Builder.build_engine", "Builder.create_network", "DataType.HALF"]


OLD_BINDINGS = pytest.mark.parametrize(
    ("version", "python"), [("8.4.1.5", "3.6"), ("8.5.3.1", "3.8"), ("8.6.1", "3.8")]
)


def with_old_bindings(version, python):
    home = fetched(version[:3])
    environment = {"PYTHONPATH": home, "LD_LIBRARY_PATH": home / "tensorrt"}
    return fetched(f"python{python}") / "bin/python", environment


@OLD_BINDINGS
def test_the_standin_of_version_8_has_the_real_names_and_lacks_the_later_ones(
    simulate, version, python
):
    python, environment = with_old_bindings(version, python)
    # 8.4 still has all that 8.2 had.
    for simulated in [version, JETPACK_4] if version < "8.5" else [version]:
        simulate(simulated)
        described = members(importlib.import_module("tensorrt"))
        for name in ("execute_async_v3", "nvtx_verbosity", "set_output_allocator"):
            described.setdefault(f"IExecutionContext.{name}", {"kind": "absent"})
        for name in ("ICudaEngine.num_io_tensors", "IBuilderConfig.builder_optimization_level"):
            described.setdefault(name, {"kind": "absent"})
        assert differences("tensorrt", described, python, **environment) == {}


@OLD_BINDINGS
def test_the_legacy_worker_loads_the_real_bindings_on_their_python(version, python, monkeypatch):
    python, environment = with_old_bindings(version, python)
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    with Worker.spawn(str(python), legacy=True) as worker:
        assert worker.call(worker_calls.import_library, "tensorrt", "") == version
        # Their libraries are hollow, so this is as far as they go.
        with pytest.raises(Unsupported, match=f"TensorRT {version} cannot start"):
            worker.call(worker_calls.details)


def test_the_standin_of_tensorrt_for_rtx_has_the_real_names(simulate, monkeypatch):
    if not list(importlib.metadata.distributions(name="tensorrt-rtx")):
        pytest.skip("needs tensorrt-rtx")
    standin = ModuleType("tensorrt_rtx")
    vars(standin).update(runpy.run_path(STANDINS / "rtx/tensorrt_rtx.py", run_name="tensorrt_rtx"))
    described = members(standin)
    assert "IRuntimeConfig.dynamic_shapes_kernel_specialization_strategy" in described
    assert differences("tensorrt_rtx", described) == {}


@VERSIONS
def test_the_real_bindings_accept_the_logger_and_the_shapes(version):
    script = """
import sys, tensorrt_bindings as trt
sys.modules.update(tensorrt=trt, onnx=None, onnxruntime=None, torch=None)  # as on a Jetson
from infer_bench.engines.trt import builder, engine, inspected
from infer_bench.engines.trt.session import buffers, library
errors = library.error_log()
for severity in trt.ILogger.Severity.__members__.values():
    trt.ILogger.log(errors, severity, severity.name)
print(errors.take(), buffers.sizes(trt.Dims([-1, 3])), buffers.sizes(trt.Dims([])))
try:
    builder.create_builder()
except builder.Unsupported as error:
    print(error)
"""
    lines = run(sys.executable, "-c", script, PYTHONPATH=fetched(version[:2])).splitlines()
    assert lines[0] == "INTERNAL_ERROR; ERROR (-1, 3) ()"
    assert lines[1].startswith(f"TensorRT {version} cannot start")


@VERSIONS
def test_the_engine_passes_mypy_against_stubs_of_the_real_bindings(version, tmp_path):
    stubs = fetched(version[:2]) / "stubs"
    typed = tmp_path / "typed.py"
    typed.write_text(
        "from infer_bench.engines.trt.builder import create_builder\n"
        "reveal_type(create_builder().create_builder_config())\n"
    )
    files = [typed, ROOT / "infer_bench/engines/trt"]
    path = os.pathsep.join(map(str, [stubs, ROOT]))
    options = ["--follow-imports=silent", f"--cache-dir={tmp_path.parent / 'trt-mypy'}"]
    output = run(sys.executable, "-m", "mypy", *options, *files, MYPYPATH=path)
    assert "tensorrt.IBuilderConfig" in output
