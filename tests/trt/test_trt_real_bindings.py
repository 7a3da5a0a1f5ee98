"""The stand-ins and the engine against the real packages, which needs no GPU."""

import enum
import importlib
import importlib.metadata
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from trt_support import NEWEST, OLDEST, STANDINS

ROOT = Path(__file__).parents[2]
VERSIONS = pytest.mark.parametrize("version", [OLDEST, NEWEST])


def fetched(name):
    folder = os.environ.get("INFER_BENCH_TRT_BINDINGS")
    if not folder:
        pytest.skip("set INFER_BENCH_TRT_BINDINGS to the folder of scripts/get-trt-bindings.sh")
    return Path(folder).resolve() / name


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
            names = [
                None if parameter.kind == parameter.POSITIONAL_ONLY or key == "self" else key
                for key, parameter in inspect.signature(value).parameters.items()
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


def test_the_cuda_python_standin_has_the_real_names_signatures_and_values(simulate):
    if not list(importlib.metadata.distributions(name="cuda-bindings")):
        pytest.skip("needs cuda-bindings")
    described = members(importlib.import_module("cuda.bindings.driver"))
    assert described["cuMemHostAlloc"]["parameters"] == ["bytesize", "Flags"]
    assert differences("cuda.bindings.driver", described) == {}


def test_the_pycuda_standin_has_the_real_names_and_signatures(simulate):
    home = fetched("pycuda")
    if not home.exists():
        pytest.skip("scripts/get-trt-bindings.sh fetches pycuda only if it finds micromamba")
    described = members(importlib.import_module("pycuda.driver"))
    assert described["memcpy_dtoh_async"]["parameters"] == ["dest", "src", "stream"]
    python, driver = home / "bin/python", home / "driver"
    assert differences("pycuda.driver", described, python, LD_LIBRARY_PATH=driver) == {}


@VERSIONS
def test_the_real_bindings_accept_the_logger_and_the_shapes(version):
    script = """
import sys, tensorrt_bindings as trt
sys.modules.update(tensorrt=trt, onnx=None, onnxruntime=None, torch=None)  # as on a Jetson
from infer_bench.engines.trt import builder, engine, inspected
from infer_bench.engines.trt.session import buffers, log
errors = log.error_log()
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
    """pycuda and cuda-python have no stubs, so their stand-ins' annotations serve."""
    stubs = fetched(version[:2]) / "stubs"
    typed = tmp_path / "typed.py"
    typed.write_text(
        "from infer_bench.engines.trt.builder import create_builder\n"
        "reveal_type(create_builder().create_builder_config())\n"
    )
    files = [typed, ROOT / "infer_bench/engines/trt"]
    path = os.pathsep.join(map(str, [stubs, STANDINS, ROOT]))
    options = ["--follow-imports=silent", f"--cache-dir={tmp_path.parent / 'trt-mypy'}"]
    output = run(sys.executable, "-m", "mypy", *options, *files, MYPYPATH=path)
    assert "tensorrt.IBuilderConfig" in output
