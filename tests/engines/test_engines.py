"""The three CPU engines, for real, on LeNet-5. One sweep serves most of these tests."""

import json
import re

import numpy as np
import onnx
import pytest

import infer_bench
from infer_bench.models import recipes, rounding
from infer_bench.system import machine
from tests import graphs
from tests.conftest import Cli, records_of, rows_of

ENGINES = ("torch", "ort", "openvino")
# Its two convolutions, and its three linear layers.
LENET_MACS = 6 * 28 * 28 * 25 + 16 * 10 * 10 * 6 * 25 + 400 * 120 + 120 * 84 + 84 * 10
CONTRACT = """model engine device precision batch threads cell_id machine model_hash status reason
ran_on ran_precision precision_share evidence p50_ms p50_lo_ms p50_hi_ms p90_ms p99_ms mean_ms
std_ms samples processes throughput speedup speedup_lo speedup_hi baseline tied top1 top5 top1_ref
top1_delta_lo top1_delta_hi evaluated agreement snr_db max_abs_err reference build_s load_s
first_call_ms size_mb peak_rss_mb cpu_percent joules_per_item"""
BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
FEATURES = set(machine.describe().cpu_features)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("lenet"))
    rows = cli.sweep(
        "--model", "lenet5", "--precision", "fp32,int8,fp16,bf16", "--batch", 7, blocks=2
    )
    checks = {check["cell_id"]: check for check in records_of(cli.run, "check")}
    cells = {(r["engine"], r["precision"]): r | {"check": checks.get(r["cell_id"])} for r in rows}
    return cli, cli.run, cli.last.out, cells


@pytest.mark.parametrize("engine", ENGINES)
def test_fp32_is_fp32_and_matches_pytorch(swept, engine):
    row = swept[3][engine, "fp32"]
    assert (row["status"], row["ran_precision"], row["evidence"]) == ("ok", "fp32", "reported")
    assert (row["precision_share"], row["agreement"], row["evaluated"]) == (1, 1, 360)
    assert row["snr_db"] > 80
    assert row["top1"] == row["top1_ref"] > 0.97
    assert row["top1_delta_lo"] < 0 < row["top1_delta_hi"]
    assert row["p50_lo_ms"] <= row["p50_ms"] <= row["p50_hi_ms"]
    assert (row["baseline"], row["processes"]) == ("torch fp32", 2)


@pytest.mark.parametrize("engine", ENGINES)
def test_int8_runs_integer_kernels(swept, engine):
    row = swept[3][engine, "int8"]
    if row["status"] == "fallback" and "sse2" not in FEATURES:
        pytest.skip(row["reason"])
    assert (row["status"], row["ran_precision"]) == ("ok", "int8")
    assert 20 < row["snr_db"] < 60
    assert row["top1"] > 0.97


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_evidence_accounts_for_every_multiply_add(swept, engine, precision):
    work = swept[3][engine, precision]["check"]["evidence"]["work"]
    counted = sum(each["macs"] for each in work if each["precision"] != "unknown")
    # ONNX Runtime's blocked layout pads LeNet's 6 channels to the width of a vector.
    padding = 3 if (engine, precision) == ("ort", "fp32") else 1
    assert 7 * LENET_MACS <= counted <= 7 * LENET_MACS * padding


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("precision", "native"),
    [
        ("fp16", {"avx512_fp16", "amx_fp16", "asimdhp"}),
        ("bf16", BF16_FLAGS),
    ],
)
def test_half_precision_that_the_cpu_computes_in_fp32_is_a_fallback(
    swept, engine, precision, native
):
    row = swept[3][engine, precision]
    if (engine, precision) == ("ort", "bf16"):
        assert (row["status"], row["p50_ms"]) == ("unsupported", None)
    elif row["status"] == "ok":
        assert native & FEATURES
        assert row["ran_precision"] == precision
    else:
        # With no FP16 on the CPU, OpenVINO takes BF16 where there is that.
        has_bf16 = (engine, precision) == ("openvino", "fp16") and BF16_FLAGS & FEATURES
        assert row["status"] == "fallback"
        assert row["ran_precision"] in (("fp32", "bf16") if has_bf16 else ("fp32",))
        assert f"ran in {row['ran_precision'].upper()}" in row["reason"]
        assert not row["recommended"]


def test_the_summary_has_the_contract_s_fields_as_plain_values(swept):
    run = swept[1]
    assert json.loads((run / "summary.json").read_text())["format"] == 1
    assert set(CONTRACT.split()) <= set(rows_of(run)[0])
    assert {type(v) for row in rows_of(run) for v in row.values()} <= {
        str,
        int,
        float,
        bool,
        type(None),
    }


def test_the_model_s_size_is_counted(swept):
    cells = swept[3]
    assert cells["ort", "fp32"]["gmacs"] == LENET_MACS / 1e9
    assert cells["ort", "fp32"]["parameters"] == 61_706


def test_the_table_fits_100_columns(swept):
    assert max(map(len, swept[2].partition("\nNext\n")[0].splitlines())) <= 100


def test_report_repeats_the_table_without_any_runtime(swept):
    cli, run, printed, _ = swept
    (cli.folder / "none").mkdir()
    for runtime in ("torch", "onnx", "onnxruntime", "openvino"):
        (cli.folder / "none" / f"{runtime}.py").write_text("raise ImportError")
    assert printed.startswith(cli("report", run, env={"PYTHONPATH": "none"}).out)


def test_the_run_records_the_machine_and_the_libraries(swept):
    run = swept[1]
    assert set(json.loads((run / "run.json").read_text())["machine"]["cpu_features"]) == FEATURES
    details = records_of(run, "plan")[0]["runtimes"]["torch cpu"]["details"]
    assert re.search("MKL-DNN.*OpenMP", " ".join(details["builds"]))
    assert any("openmp" in library for library in details["libraries"])


def test_export_reuses_the_cache_and_leaves_a_manifest(swept):
    cli = swept[0]
    exported = cli("export", "--model", "lenet5")
    assert (exported.status, "exporting" in exported.err) == (0, False)
    file = cli.folder / exported.out.split(": ")[1].strip()
    assert onnx.load(file).graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    onnx.checker.check_model(file)
    manifest = json.loads(file.with_name("manifest.json").read_text())["details"]
    assert (manifest["labels"], manifest["preprocess"]["mean"]) == (list("0123456789"), [0.1307])


def test_build_reuses_the_cache(swept):
    cli = swept[0]
    built = cli("build", "--model", "lenet5", "--engine", "ov", "--int8")
    assert (built.status, "building" in built.err) == (0, False)
    assert (cli.folder / built.out.split(": ")[1].strip() / "model.xml").exists()


def test_options_reach_pytorch_and_missing_devices_are_unsupported(swept):
    cli = swept[0]
    engines = "torch:mkldnn=off:channels-last=on,torch-compile,openvino"
    arguments = ("--model", "lenet5", "--engine", engines, "--device", "cpu,cuda:9,npu:9")
    rows = cli.sweep(*arguments, "--fp32", "--batch", 2)
    assert [row["status"] for row in rows] == ["ok", "unsupported"] * 3
    assert (rows[0]["library"], rows[2]["evidence"]) == (None, "inferred")
    assert min(row["snr_db"] for row in rows[::2]) > 80


def test_a_dry_run_says_what_is_missing_and_writes_nothing(swept):
    cli = swept[0]
    before = sorted(cli.folder.glob("[emr]*/*"))
    (cli.folder / "night.toml").write_text('model = ["lenet5", "vgg16"]\nengine = "ort"\nbatch = 1')
    out = cli("sweep", "night.toml", "--dry-run", "--batch", 7, "--int8").out
    assert re.search(r"lenet5 +ort +cpu +int8 +7 +\d+ +ready", out)
    assert re.search(r"vgg16 +ort +cpu +int8 +7 +\d+ +to build", out)
    assert re.search(r"vgg16: export .* 1.1 GB", out)
    assert sorted(cli.folder.glob("[emr]*/*")) == before


def test_python_gets_the_rows_of_the_summary(in_folder, tiny):
    rows = infer_bench.sweep(tiny, engine=["torch", "ort"], int8=True, batch=2, blocks=1, out="run")
    assert rows == rows_of(in_folder / "run")
    assert [row["status"] for row in rows] == ["unsupported", "ok"]
    assert rows[1]["recipe"] == recipes.cpu_int8(tuple(FEATURES))
    assert rows[1]["gmacs"] == graphs.CLASSIFIER_MACS / 1e9


def test_python_is_told_the_nearest_keyword(in_folder, tiny):
    with pytest.raises(infer_bench.UsageError, match="Did you mean 'batch'"):
        infer_bench.sweep(tiny, batches=2)


def test_doctor_says_what_runs_and_the_fix_for_the_rest(cli):
    found = json.loads(cli("doctor", "--json", "--engine", "ort,ov,ort-acl").out)
    engines = {(each["engine"], each["device"]): each for each in found["engines"]}
    assert engines["ort", "cpu"]["precisions"] == ["fp32", "fp16", "int8"]
    assert engines["openvino", "cpu"]["version"].startswith("20")
    assert "scripts/get-ort-acl.sh" in engines["ort-acl", "cpu"]["reason"]


def test_no_runtime_opens_a_connection_or_keeps_a_telemetry_id(cli, tiny):
    (cli.folder / "spy").mkdir()
    (cli.folder / "spy/sitecustomize.py").write_text(
        "import os, sys\n"
        "def watch(event, arguments):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo', 'urllib.Request'):\n"
        "        open('connected', 'w')\n"
        "        raise OSError\n"
        "sys.addaudithook(watch)\n"
        "open('watched', 'w')"
    )
    home = cli.folder / "home"
    home.mkdir()
    cli.env = {k: v for k, v in cli.env.items() if k not in ("CI", "ORT_DISABLE_TELEMETRY")}
    environment = {"PYTHONPATH": "spy", "HOME": str(home)}
    cli.sweep("--model", tiny, "--engine", "ort,ov", "--fp32", "--batch", 1, env=environment)
    assert (cli.folder / "watched").exists()
    assert not (cli.folder / "connected").exists()
    assert not list(home.iterdir())


@pytest.mark.parametrize("shape", [(8, 16, 3, 3), (8, 64, 1, 1), (4, 1, 5)])
def test_balanced_rounding_stays_on_the_grid_and_cancels_its_errors(shape):
    weight = np.random.default_rng(0).standard_normal(shape)
    weight[0] = 0
    rounded = rounding.balanced(weight, 64)
    assert not rounded[0].any()
    step = np.abs(weight[1:]).reshape(len(weight) - 1, -1).max(1)[:, None, None] / 64
    exact, steps = (
        w[1:].reshape(len(w) - 1, -1, np.prod(shape[2:])) / step for w in (weight, rounded)
    )
    np.testing.assert_allclose(steps, steps.round(), atol=1e-9)
    np.testing.assert_allclose(np.abs(steps).max((1, 2)), 64)
    assert np.abs(steps - exact).max() < 1
    assert np.abs((steps - exact).sum(1 if shape[2] == 1 else 2)).max() <= 0.5
