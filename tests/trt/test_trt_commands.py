"""The commands from end to end, with the stand-ins on the workers' path."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from trt_support import NEWEST, OLDEST, STANDINS, convnet

from infer_bench.engines.trt.session import PLAN_FILE
from infer_bench.engines.trt.settings import RECORD_FILE

ROOT = Path(__file__).parents[2]


def infer_bench(folder, *arguments, **environment):
    model, _ = convnet(folder)
    return subprocess.run(
        [sys.executable, "-m", "infer_bench", *arguments, "--model", model, "--workdir", folder],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )


def simulating(version=OLDEST, gpus="Orin:8.7", missing=""):
    return {
        "PYTHONPATH": str(STANDINS),
        "STANDIN_TENSORRT": version,
        "STANDIN_GPUS": gpus,
        "STANDIN_MISSING": missing,
    }


def sweep(folder, precisions, **environment):
    run = folder / "run"
    arguments = ("--engine", "tensorrt", "--precision", precisions, "--batch", "2", "--out", run)
    done = infer_bench(folder, "sweep", *arguments, "--blocks", "1", **environment)
    assert done.returncode == 0, done.stderr
    cells = json.loads((run / "summary.json").read_text())["cells"]
    return {cell["precision"]: cell for cell in cells}


def assert_measured_at(cell, precision):
    assert (cell["status"], cell["ran_on"], cell["ran_precision"]) == ("ok", "cuda", precision)
    assert cell["evidence"] == "reported"
    assert cell["p50_ms"] > 0


@pytest.mark.parametrize(("version", "missing"), [(OLDEST, "cuda-python"), (NEWEST, "pycuda")])
def test_a_sweep_checks_and_times_what_the_gpu_can_run(tmp_path, version, missing):
    cells = sweep(tmp_path, "fp16,int8,tf32", **simulating(version, "Tesla T4:7.5", missing))
    for precision, least_snr_db in (("fp16", 50), ("int8", 25)):
        assert_measured_at(cells[precision], precision)
        assert cells[precision]["snr_db"] > least_snr_db
    assert (cells["tf32"]["status"], cells["tf32"]["p50_ms"]) == ("unsupported", None)
    assert "Ampere" in cells["tf32"]["reason"]


def test_a_sweep_on_a_real_gpu(real_gpu, tmp_path):
    cells = sweep(tmp_path, "fp32,int8")
    assert_measured_at(cells["fp32"], "fp32")
    assert_measured_at(cells["int8"], "int8")


def test_a_plan_is_reused_on_its_gpu_and_rebuilt_on_another(tmp_path):
    arguments = ("build", "--engine", "trt", "--batch", "1")
    for gpus in ("Orin:8.7", "Orin:8.7", "Orin Nano:8.7"):
        done = infer_bench(tmp_path, *arguments, **simulating(gpus=gpus))
        assert done.returncode == 0, done.stderr
    plans = (tmp_path / "engines").rglob(PLAN_FILE)
    built_on = sorted(json.loads(plan.with_name(RECORD_FILE).read_text())["gpu"] for plan in plans)
    assert built_on == ["Orin (compute capability 8.7)", "Orin Nano (compute capability 8.7)"]
    timings = [json.loads(file.read_text()) for file in tmp_path.rglob("*.timing")]
    assert [cache["builds"] for cache in timings] == [1, 1]


def test_without_a_gpu_build_writes_the_int8_graph_and_says_how_to_finish(tmp_path):
    done = infer_bench(tmp_path, "build", "--engine", "trt", "--int8", **simulating(gpus=""))
    assert done.returncode == 1
    assert "no NVIDIA GPU" in done.stderr
    assert re.search("infer-bench build --engine[= ]trt", done.stderr)
    written = [onnx.load(file).graph for file in tmp_path.rglob("model.onnx")]
    assert any(node.op_type == "QuantizeLinear" for graph in written for node in graph.node)
    assert not list(tmp_path.rglob(PLAN_FILE))
