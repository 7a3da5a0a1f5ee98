import json
from dataclasses import replace

import numpy as np
import pytest
from onnx.helper import make_node
from trt_support import NEWEST, OLDEST, build, convnet, save_graph, target, told_to_builder

from infer_bench.core.errors import InferBenchError, Unsupported
from infer_bench.engines.trt.engine import TensorRt
from infer_bench.models import recipes


@pytest.mark.parametrize(
    ("version", "precision", "strongly_typed", "flags"),
    [
        (OLDEST, "fp32", False, []),
        (OLDEST, "tf32", False, ["TF32"]),
        (OLDEST, "fp16", False, ["FP16"]),
        (OLDEST, "bf16", False, ["BF16"]),
        (OLDEST, "int8", False, ["FP16", "INT8"]),
        ("10.11.0.33", "fp16", False, ["FP16"]),
        ("10.12.0.36", "int8", True, []),
        ("10.16.1.11", "bf16", False, ["BF16"]),
        (NEWEST, "fp32", True, []),
        (NEWEST, "tf32", True, ["TF32"]),
        (NEWEST, "int8", True, []),
    ],
)
def test_precision_is_set_as_each_version_wants(
    simulate, tmp_path, version, precision, strongly_typed, flags
):
    simulate(version)
    told = told_to_builder(build(convnet(tmp_path, precision), target(precision))[1])
    assert (told["strongly_typed"], told["flags"]) == (strongly_typed, flags)


def test_each_precision_has_its_graph():
    chosen = [TensorRt().recipe(target(name)) for name in ("fp32", "tf32", "bf16", "fp16", "int8")]
    assert chosen == [recipes.FP32] * 3 + [recipes.FP16, recipes.INT8_SYMMETRIC]


def test_a_graph_stored_in_fp16_builds_with_flags(simulate, tmp_path):
    file, manifest = convnet(tmp_path, "fp16")
    _, folder = build((file, replace(manifest, stored_precision="fp16")))
    assert told_to_builder(folder)["flags"] == ["FP16"]


def test_the_profile_and_the_options_reach_the_builder(simulated, tmp_path):
    _, folder = build(convnet(tmp_path), target(workspace_mib="64", opt_level="5"), batch=7)
    told = told_to_builder(folder)
    assert told["profile"] == {"image": [[7, 3, 8, 8]] * 3}
    assert (told["workspace"], told["level"], told["dla"]) == (64 * 2**20, 5, None)


def test_the_second_gpu_is_the_one_probed_and_built_on(simulated, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "Tesla T4:7.5,NVIDIA L4:8.9")
    second = target(device="cuda:1")
    assert TensorRt().probe(second).hardware == "NVIDIA L4 (compute capability 8.9)"
    assert told_to_builder(build(convnet(tmp_path), second)[1])["gpu"] == "NVIDIA L4"


@pytest.mark.parametrize(
    ("missing", "graph", "binding"),
    [("", "off", "pycuda"), ("pycuda", "off", "cuda-python"), ("", "on", "cuda-python")],
)
def test_pycuda_is_used_unless_absent_or_graphs_are_asked_for(simulate, missing, graph, binding):
    simulate(missing=missing)
    assert TensorRt().probe(target(cuda_graph=graph)).details["cuda_binding"] == binding


@pytest.mark.parametrize(
    ("machine", "asked", "reason"),
    [
        ({"missing": "tensorrt"}, {}, r'tensorrt cannot be imported.*pip install "\.\[trt\]"'),
        ({"missing": "pycuda,cuda-python"}, {}, "Nor can pycuda.*JetPack's own"),
        ({"missing": "cuda-python"}, {"cuda_graph": "on"}, "graphs need cuda-python"),
        ({"missing": "cuda-runtime"}, {}, "cannot start: CUDA initialization failure"),
        ({"version": "8.5.2.2"}, {}, "8.5.2.2 is too old.*JetPack 6.1"),
        ({"version": "10.2.0"}, {}, "too old"),
        ({"gpus": ""}, {}, "no NVIDIA GPU.*NO_DEVICE"),
        ({"gpus": "", "missing": "pycuda"}, {}, "no NVIDIA GPU.*NO_DEVICE"),
        ({}, {"device": "cuda:1"}, "no cuda:1: CUDA finds 1"),
        ({"missing": "pycuda"}, {"device": "cuda:1"}, "no cuda:1: CUDA finds 1"),
        ({"gpus": "Tesla T4:7.5"}, {"precision": "tf32"}, "Ampere.*Tesla T4"),
        ({"gpus": "Tesla T4:7.5"}, {"precision": "bf16"}, "Ampere"),
        ({"version": NEWEST}, {"precision": "bf16"}, "no BF16 graph"),
        ({}, {"precision": "int8", "dla": "0"}, "Q/DQ"),
        ({}, {"precision": "fp32", "dla": "0"}, "DLA has no fp32"),
        ({}, {"precision": "fp16", "dla": "2"}, "no DLA core 2.*finds 2"),
        ({"gpus": "Thor:11.0"}, {"precision": "fp16", "dla": "0"}, "finds 0 on Thor"),
        ({}, {"precision": "fp16", "dla": "0", "cuda_graph": "on"}, "GPU alone"),
    ],
)
def test_what_cannot_run_is_unsupported_with_the_reason(simulate, machine, asked, reason):
    simulate(**machine)
    with pytest.raises(Unsupported, match=reason):
        TensorRt().probe(target(**asked))


def test_the_parsers_error_names_the_node(any_gpu, tmp_path):
    nodes = [make_node("Det", ["x"], ["y"], name="determinant")]
    inputs, outputs = {"x": ("float32", ["batch", 2, 2])}, {"y": ("float32", ["batch"])}
    with pytest.raises(InferBenchError, match=r"cannot parse .*m\.onnx: .*determinant"):
        build(save_graph(tmp_path / "m.onnx", nodes, inputs, outputs))


def test_an_error_that_the_parser_only_logs_is_given(simulate, tmp_path):
    with pytest.raises(InferBenchError, match="Could not open file"):
        build((tmp_path / "gone.onnx", convnet(tmp_path)[1]))


def test_the_builders_error_is_given_without_its_chatter(simulated, tmp_path):
    with pytest.raises(InferBenchError, match=r"onnx: IBuilder.*insufficient workspace$"):
        build(convnet(tmp_path), target(workspace_mib="1"))
    assert not list((tmp_path / "plan-0").iterdir())


def test_a_batch_other_than_the_graphs_fixed_one_is_unsupported(any_gpu, tmp_path):
    with pytest.raises(Unsupported, match=r"\(1, 3, 8, 8\) in the graph, and batch 2"):
        build(convnet(tmp_path, batch=1))


def test_an_input_that_sets_a_size_is_unsupported(any_gpu, tmp_path):
    nodes = [make_node("Expand", ["one", "size"], ["y"])]
    inputs, outputs = {"size": ("int64", [2])}, {"y": ("float32", ["rows", "columns"])}
    model = save_graph(tmp_path / "m.onnx", nodes, inputs, outputs, {"one": np.float32([[1]])})
    with pytest.raises(Unsupported, match="input 'size' set a size"):
        build(model)


def builds_in_timing_caches(folder):
    return sorted(json.loads(f.read_bytes())["builds"] for f in (folder / "keepsakes").iterdir())


def test_builds_share_a_timing_cache_for_each_gpu_and_version(simulate, tmp_path):
    for machine in ({}, {"version": NEWEST}, {"gpus": "NVIDIA L4:8.9"}, {}):
        simulate(**machine)
        build(convnet(tmp_path))
    assert builds_in_timing_caches(tmp_path) == [1, 1, 2]


@pytest.mark.parametrize("stored", [b"damaged", b'{"device": "another", "builds": 9}'])
def test_a_timing_cache_that_tensorrt_refuses_is_replaced(simulate, tmp_path, stored):
    build(convnet(tmp_path))
    next((tmp_path / "keepsakes").iterdir()).write_bytes(stored)
    build(convnet(tmp_path))
    assert builds_in_timing_caches(tmp_path) == [1]
