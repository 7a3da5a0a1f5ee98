"""TensorRT 8 on JetPack 4, 5 and 6.0, and the standalone worker on those boards' own Python."""

import json
import sys

import numpy as np
import pytest
from test_trt_commands import assert_measured_at, simulating
from trt_support import (
    JETPACK_4,
    JETPACK_5,
    JETPACK_6_0,
    as_version_8_takes_it,
    build,
    convnet,
    convnet_by_numpy,
    fetched,
    images,
    load,
    target,
    told_to_builder,
)

from infer_bench.core.errors import InferBenchError
from infer_bench.engines.trt.engine import PYTHON_VARIABLE, TensorRt
from tests import boards
from tests.conftest import Cli, rows_of
from tests.test_board_script import Board

VERSIONS = pytest.mark.parametrize("version", [JETPACK_4, "8.4.1.5", JETPACK_5, JETPACK_6_0])


@VERSIONS
@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("int8", 0.15)])
def test_each_version_builds_and_runs_a_lowered_graph(
    simulate, tmp_path, version, precision, error
):
    simulate(version, "Xavier:7.2")
    session = load(as_version_8_takes_it(convnet(tmp_path, precision)), target(precision), batch=3)
    for seed in range(2):
        feed = images(3, seed)
        np.testing.assert_allclose(session({"image": feed})[0], convnet_by_numpy(feed), atol=error)
    assert precision in {work.precision for work in session.evidence({"image": feed}).work}


def test_the_stand_in_refuses_a_graph_that_was_not_lowered(simulate, tmp_path):
    simulate(JETPACK_5)
    with pytest.raises(InferBenchError, match=r"scale is not FP32.*opset 19 is later than 17"):
        build(convnet(tmp_path, "int8"), target("int8"))


@pytest.mark.parametrize(("asked", "mib"), [("auto", 1024), ("64", 64)])
def test_8_2_is_given_a_workspace_since_its_default_is_none(simulate, tmp_path, asked, mib):
    simulate(JETPACK_4)
    _, folder = build(as_version_8_takes_it(convnet(tmp_path)), target(workspace_mib=asked))
    assert told_to_builder(folder)["workspace"] == mib << 20


@pytest.mark.parametrize(
    ("version", "opsets"), [(JETPACK_4, (13,)), (JETPACK_5, (13, 17)), (JETPACK_6_0, (17,))]
)
def test_each_version_asks_for_the_opsets_that_it_reads(simulate, version, opsets):
    simulate(version)
    assert TensorRt().probe(target("int8")).opsets == opsets


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("desktop"))
    done = cli("export", "--model", convnet(cli.folder)[0], "--batch=2", "--bundle=bundle")
    assert done.status == 0, done.err
    return cli.folder / "bundle"


def test_a_graph_that_suits_both_opsets_is_in_the_bundle_once(bundle):
    (entry,) = json.loads((bundle / "bundle.json").read_text())["models"]
    old = [folder for role, folder in entry["folders"].items() if role.startswith("opset")]
    assert (len(old), len(set(old))) == (4, 2)


def sweep_on(board, python, bundle, *flags, **machine):
    """With the real Python of that JetPack as the board's own."""
    own = board.root / "usr/bin/python3"
    own.unlink()
    own.symlink_to(fetched(f"python{python}") / "bin/python")
    flags = ("--python", sys.executable, "--batch=2", "--blocks=1", "--out=run", *flags)
    assert board.run(*flags, bundle=bundle, **simulating(**machine)) == 0, board.said
    return rows_of(board.folder / "run")


def runtime_of(board):
    records = map(json.loads, (board.folder / "run/records.jsonl").read_text().splitlines())
    plan = next(record for record in records if "runtimes" in record)
    return plan["runtimes"]["trt cuda"]


def test_a_nano_is_swept_through_python_3_6(tmp_path, bundle):
    (tmp_path / "é").mkdir()
    board = Board(tmp_path / "é", boards.first_nano)
    machine = {"version": JETPACK_4, "gpus": "NVIDIA Tegra X1:5.3"}
    flags = ("--engine=trt", "--precision=fp32,fp16,int8")
    fp32, fp16, int8 = sweep_on(board, "3.6", bundle, *flags, **machine)
    assert runtime_of(board)["details"]["python"].startswith("3.6.")
    assert_measured_at(fp32, "fp32")
    assert_measured_at(fp16, "fp16")
    assert fp32["snr_db"] > 100
    assert (fp32["watts"], fp32["energy_source"]) == (4.5, "rails POM_5V_IN")
    assert (int8["status"], "has no INT8" in int8["reason"]) == ("unsupported", True)


def test_a_xavier_is_swept_through_python_3_8_with_requests_at_once(tmp_path, bundle):
    board = Board(tmp_path, boards.xavier_nx)
    flags = ("--engine=trt", "--int8", "--concurrency=2")
    (row,) = sweep_on(board, "3.8", bundle, *flags, version=JETPACK_5, gpus="Xavier:7.2")
    assert runtime_of(board)["details"]["python"].startswith("3.8.")
    assert_measured_at(row, "int8")
    assert row["snr_db"] > 25


def test_a_python_without_tensorrt_is_named_as_such(cli, bundle):
    cli.env[PYTHON_VARIABLE] = str(fetched("python3.6") / "bin/python")
    done = cli("build", "--bundle", bundle, "--engine=trt")
    assert done.status == 1 and "No module named 'tensorrt'" in done.err
