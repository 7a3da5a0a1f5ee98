"""Probes and checks serve again only while nothing that they depend on has changed."""

import os
import shutil

import numpy as np
import pytest

from infer_bench.harness.reuse import NOTE
from tests import graphs
from tests.conftest import ROOT, Cli, records_of

FLAGS = ("--model", "net.onnx", "--data", "items.npy", "--fp32", "--batch", 1, "--threads", 1)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("reuse"))
    no_sensors = cli.folder / "no-sensors"
    cli.env["INFER_BENCH_SYSROOT"] = str(no_sensors)
    # A copy of the package, which one test edits.
    shutil.copytree(ROOT / "infer_bench", cli.folder / "infer_bench")
    graphs.classifier(cli.folder / "net.onnx")
    write_items(cli.folder / "items.npy", seed=0)
    cli.sweep(*FLAGS, "--engine", "ort")
    return cli, records_of(cli.run, "check")


def write_items(file, seed):
    np.save(file, np.random.default_rng(seed).normal(size=(8, 3, 16, 16)).astype("float32"))


def is_reused(cli, *flags, engine="ort", env=None):
    cli.sweep(*FLAGS, "--engine", engine, *flags, env=env)
    reused = NOTE in [note["text"] for note in records_of(cli.run, "note")]
    assert reused is not ("checking 1 of 1" in cli.last.err)
    return reused


def test_the_same_sweep_has_the_same_checks_without_running_them(swept):
    cli, first = swept
    assert is_reused(cli)
    assert records_of(cli.run, "check") == first


def test_a_variable_that_may_steer_a_runtime_repeats_the_check(swept):
    assert not is_reused(swept[0], env={"ONEDNN_MAX_CPU_ISA": "AVX2"})


def test_an_engines_option_repeats_the_check(swept):
    assert not is_reused(swept[0], engine="ort:optimize=off")


def test_other_data_under_the_same_name_repeats_the_check(swept):
    write_items(swept[0].folder / "items.npy", seed=1)
    assert not is_reused(swept[0])


def test_other_weights_under_the_same_name_repeat_the_check(swept):
    graphs.classifier(swept[0].folder / "net.onnx", seed=1)
    assert not is_reused(swept[0])


def test_a_changed_package_repeats_the_check(swept):
    os.utime(swept[0].folder / "infer_bench/tasks/drift.py")
    assert not is_reused(swept[0])


def test_the_command_in_the_note_repeats_the_check(swept):
    assert swept[0](*NOTE.partition("infer-bench ")[2].split()).status == 0
    assert not is_reused(swept[0])


def test_a_users_metric_runs_every_time(swept):
    cli, _ = swept
    (cli.folder / "score.py").write_text("def one(outputs, items):\n    return 1.0\n")
    assert not any(is_reused(cli, "--metric", "score:one") for _ in range(2))


def test_no_variables_value_is_stored(swept):
    files = (file for file in (swept[0].folder / "engines").rglob("*") if file.is_file())
    assert not any(os.environ["PATH"].encode() in file.read_bytes() for file in files)
