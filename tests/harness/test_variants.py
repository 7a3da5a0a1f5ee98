"""`--variant` from end to end, on one small classifier in several files."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import infer_bench
from infer_bench.store.run import Run
from tests import graphs
from tests.conftest import Cli, rows_of

ITEMS = 60
ONE_CELL = ("--fp32", "--batch=2", "--threads=1")
ORIGINAL = ("--model=float.onnx", "--data=val.npz")
WEIGHTS = np.eye(8, 4, dtype="f4") * 2


def linear(file, weights=WEIGHTS, x="x", y="logits", kind="float", batch="N"):
    text = f"m ({kind}[{batch},8] {x}) => ({kind}[{batch},4] {y}) {{ {y} = MatMul ({x}, w) }}"
    return graphs.save(file, text, w=weights)


def quantised(file, step):
    text = """m (float[N,8] x) => (float[N,4] logits) {
        q = QuantizeLinear (x, step, zero)
        d = DequantizeLinear (q, step, zero)
        w = DequantizeLinear (levels, scale, middle)
        logits = MatMul (d, w)
    }"""
    constants = {"step": np.float32(step), "zero": np.uint8(128), "scale": np.float32(0.04)}
    return graphs.save(
        file, text, levels=(WEIGHTS * 25).astype("i1"), middle=np.int8(0), **constants
    )


def write_files(folder):
    """The class is the largest of the first four values."""
    x = np.random.default_rng(0).standard_normal((ITEMS, 8)).astype("f4")
    np.savez(folder / "val.npz", x=x, labels=x[:, :4].argmax(1))
    linear(folder / "float.onnx")
    linear(folder / "retrained.onnx", WEIGHTS * 5, x="input", y="x", batch=1)
    quantised(folder / "good.onnx", 0.03)
    quantised(folder / "bad.onnx", 30)  # every input rounds to zero


def save_ir(graph, file, **options):
    import openvino

    openvino.save_model(openvino.Core().read_model(graph), file, **options)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("variants"))
    write_files(cli.folder)
    cli.flags = (*ORIGINAL, *ONE_CELL, "--engine=ort", "--variant=same=float.onnx")
    cli.flags += ("--variant=retrained=retrained.onnx,good=good.onnx", "--variant=bad=bad.onnx")
    cli.rows = {row["model_variant"]: row for row in cli.sweep(*cli.flags)}
    return cli


@pytest.fixture
def files(cli):
    write_files(cli.folder)
    return cli


def test_each_variant_runs_once_at_the_precision_that_it_holds(swept):
    assert [(row["model_variant"], row["precision"]) for row in rows_of(swept.run)] == [
        (None, "fp32"),
        ("same", "fp32"),
        ("retrained", "fp32"),
        ("good", "int8"),
        ("bad", "int8"),
    ]
    assert swept.rows["good"]["quantizer"] is None


def test_variants_are_timed_in_the_originals_rounds(swept):
    run = Run(swept.run)
    (block,) = run.blocks(run.plan.cells[0].group)
    assert {cell for part in block.parts for cell in part} == {c.id for c in run.plan.cells}


def test_a_badly_calibrated_file_is_judged_against_the_original(swept):
    bad = swept.rows["bad"]
    assert (bad["status"], bad["top1_ref"]) == ("wrong", 1)
    assert bad["labelled"] == swept.rows[None]["labelled"]
    assert bad["top1"] == bad["agreement"] < 0.5
    assert swept.rows["good"]["top1"] > 0.9


def test_a_retrained_file_is_not_wrong_for_giving_other_numbers(swept):
    row = swept.rows["retrained"]
    assert (row["status"], row["top1"]) == ("ok", 1)
    assert row["snr_db"] == pytest.approx(-20 * np.log10(4), abs=0.01)


def test_the_same_file_is_its_own_rival(swept):
    assert (swept.rows["same"]["status"], swept.rows["same"]["max_abs_err"]) == ("ok", 0)


def test_a_row_has_the_hash_of_its_own_file(swept):
    assert len({swept.rows[label]["model_hash"] for label in (None, "good", "bad")}) == 3


def test_a_changed_file_is_neither_resumed_nor_served_from_the_cache(swept, cli):
    shutil.copytree(swept.folder, cli.folder, dirs_exist_ok=True)
    quantised(cli.folder / "bad.onnx", 0.05)
    planned = cli("sweep", *swept.flags, "--dry-run").out.splitlines()
    assert [line.split()[5] for line in planned if line.endswith("to build")] == ["bad"]
    assert "--variant bad" in cli.refuses("sweep", "--resume", "--out", swept.run.name)


def test_explain_takes_a_variant_and_the_original(swept):
    flags = (*ORIGINAL, "--engine=ort", "--threads=1", "--variant=good=good.onnx", "--blocks=1")
    sides = json.loads(swept("explain", *flags, "--json").out)["cells"]
    assert [side["name"] for side in sides] == ["ort fp32", "ort int8 of good"]
    assert 30 < sides[1]["errors"]["snr_db"] < 50
    assert len(sides[1]["errors"]["stages"]) == 1


def test_an_ir_goes_through_a_bundle_and_is_what_is_deployed(files):
    linear(files.folder / "other.onnx", WEIGHTS * 5, x="pixels", y="scores")
    save_ir(files.folder / "other.onnx", files.folder / "ir.xml", compress_to_fp16=True)
    made = files("export", *ORIGINAL, "--fp32", "--variant=ir=ir.xml", "--bundle=bundle")
    assert made.status == 0, made.err
    (files.folder / "ir.bin").unlink()
    # OpenVINO has no TF32 for the original, which leaves the variant.
    flags = ("--precision=tf32", "--batch=2", "--threads=1", "--engine=openvino")
    files.sweep("--bundle=bundle", *flags, "--max-top1-drop=10pt", "--deploy=shipped")
    deployment = json.loads((files.folder / "shipped/deployment.json").read_text())
    assert deployment["model_variant"] == "ir"
    script = [sys.executable, "shipped/run.py", "val.npz", "--out", "out.npz"]
    subprocess.run(script, cwd=files.folder, check=True, capture_output=True)
    x = np.load(files.folder / "val.npz")["x"]
    assert np.load(files.folder / "out.npz")["0/logits"].ravel() == pytest.approx(x[0, :4] * 10)


def test_a_mismatch_stops_the_sweep_from_python(in_folder):
    write_files(in_folder)
    wide = "m (float[N,8] x) => (float[N,8] logits) { logits = Relu (x) }"
    graphs.save(in_folder / "wide.onnx", wide)
    with pytest.raises(infer_bench.UsageError, match=r"wide.onnx: its output 'logits' \(1x8"):
        infer_bench.sweep("float.onnx", variant={"wide": "wide.onnx"}, engine="ort", fp32=True)
    assert not list(in_folder.glob("runs/*"))


def test_a_weight_only_file_runs_at_fp32_and_is_not_called_int8(files):
    text = """m (float[N,64] x) => (float[N,16] y) {
        y = com.microsoft.MatMulNBits <K = 64, N = 16, bits = 4, block_size = 32> (x, w, scales)
    }"""
    levels = np.random.default_rng(0).integers(256, size=(16, 2, 16), dtype="u1")
    file = graphs.save(files.folder / "w4.onnx", text, w=levels, scales=np.full((16, 2), 0.1, "f4"))
    model = onnx.load(file)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, file)
    fp32, int8 = files.sweep("--model=w4.onnx", "--engine=openvino", *ONE_CELL, "--int8")
    assert (fp32["status"], fp32["ran_precision"], fp32["evidence"]) == ("ok", "fp32", "reported")
    assert fp32["snr_db"] > 90  # so the activations were not rounded
    assert int8["status"] == "fallback"
    assert "weight-only, 4-bit" in int8["reason"]
