"""From a sweep whose INT8 loses the task, through its printed command, to a rescued model."""

import html
import json
import re
import shlex
import shutil

import numpy as np
import onnx
import pytest

from infer_bench.commands.tune.rescue import TooFewItems, rescue
from infer_bench.config import request
from infer_bench.config.objective import Goal
from infer_bench.harness import planning
from infer_bench.harness.context import working_on
from infer_bench.harness.request import parse
from infer_bench.models import metadata
from tests import hostile, scenes
from tests.conftest import Cli, rows_of

MODEL = "Bob's $net.onnx"
DETECTOR = ("--model", MODEL, "--resize", "letterbox", "--head", "yolov8")
DATA = ("--data", "my set/data.yaml")
CELLS = ("--engine", "ort:optimize=all", "--batch", 1, "--threads", 1)
UNSEEN = [seed for seed in range(100, 130) if seed % 7][:24]  # empty pictures are all alike


def commands(text, name):
    return [line.strip() for line in text.splitlines() if f"infer-bench {name} " in line]


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("rescue"))
    folder = scenes.write(cli.folder / "my set")
    scenes.write(folder, UNSEEN, "train")
    with (folder / "data.yaml").open("a") as described:
        described.write("train: images/train\n")
    hostile.before(cli.folder / MODEL, scenes.detector(cli.folder / "sound.onnx"))
    return cli


@pytest.fixture(scope="module")
def swept(cli):
    """The run's folder, and the one command that it printed."""
    rows = cli.sweep(*DETECTOR, *DATA, *CELLS, "--max-metric-drop", 0.02)
    assert [row["status"] for row in rows] == ["ok", "wrong"]
    (command,) = commands(cli.last.out, "tune")
    return cli.run, command


@pytest.fixture(scope="module")
def tuned(cli, swept):
    finished = cli(*shlex.split(swept[1])[1:], "--threads", 1, "--out", "tuned")
    assert finished.status == 0, finished.err
    return finished


def test_the_printed_command_mends_int8_within_the_sweeps_limit(cli, tuned):
    (int8,) = (row for row in rows_of(cli.folder / "tuned") if row["precision"] == "int8")
    assert (int8["status"], int8["metric"]) == ("ok", pytest.approx(1, abs=0.02))
    header = json.loads((cli.folder / "tuned" / "run.json").read_text())
    assert header["request"]["max-metric-drop"] == "0.02"


def test_the_rescue_reports_the_metric_that_it_steered_by(tuned):
    assert "to 1.000 (FP32's is 1.000)" in " ".join(tuned.out.split())


def test_the_rescued_file_holds_what_its_task_needs(cli, tuned):
    (file,) = (cli.folder / "tuned").glob("*.onnx")
    stated = metadata.read(onnx.load(file))
    assert (stated.head, stated.labels) == ("yolov8", scenes.CLASSES)
    assert stated.preprocess.resize == "letterbox"


def test_the_command_that_repeats_the_pick_scores_alike(cli, tuned):
    (command,) = commands(tuned.out, "sweep")
    (row,) = cli.sweep(*shlex.split(command)[2:])
    assert row["metric"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_each_report_gives_the_command_once(cli, swept, form):
    text = re.sub("</?span>", "", cli("report", swept[0], "--format", form).out)
    assert html.unescape(text).count(swept[1]) == 1


def test_a_reports_own_limits_go_into_the_command(cli, swept):
    (command,) = commands(cli("report", swept[0], "--max-metric-drop", 0.3).out, "tune")
    assert "--max-metric-drop=0.3" in shlex.split(command)


@pytest.mark.parametrize(
    ("file", "stored", "changed"),
    [
        ("run.json", '"sweep"', '"tune"'),
        ("run.json", '"head"', '"bundle"'),
        ("records.jsonl", '"rescued":false', '"rescued":true'),
        ("records.jsonl", '"origin":"user"', '"origin":"sample photos"'),
        ("records.jsonl", '"seen_twice":0', '"seen_twice":20'),
    ],
)
def test_no_command_is_given_where_no_rescue_applies(cli, swept, tmp_path, file, stored, changed):
    run = shutil.copytree(swept[0], tmp_path / "run")
    (run / file).write_text((run / file).read_text().replace('": ', '":').replace(stored, changed))
    printed = cli("report", run).out
    assert ("wrong" in printed, commands(printed, "tune")) == (True, [])


def rescued(folder, **flags):
    with working_on(parse(request.normalise({"engine": "ort"} | flags))) as context:
        return rescue(context, planning.plan(context, ["int8"])[0][0], Goal(), folder, 600)


def test_evaluated_items_never_steer(in_folder):
    """The evaluated pictures' labels are all wrong, so any one of them would lower FP32's score."""
    evaluated = [seed for seed in range(30) if seed % 7]
    data = scenes.write(in_folder / "data", evaluated)
    calibration = scenes.write(in_folder / "calibration", [*evaluated, *UNSEEN])
    for seed in evaluated:
        (calibration / "labels" / "val" / f"{seed:04}.txt").write_text("0 0.5 0.5 0.9 0.9\n")
    model = hostile.before(in_folder / "net.onnx", scenes.detector(in_folder / "sound.onnx"))
    files = {"data": data / "data.yaml", "calib": calibration / "data.yaml"}
    findings = rescued(in_folder, model=model, resize="letterbox", **files).findings
    assert (findings.items, findings.chosen.metric.reference) == (24, pytest.approx(1))


def test_a_segmenter_is_rescued_by_its_miou(in_folder):
    data = scenes.write(in_folder / "data", range(150))
    model = hostile.before(in_folder / "net.onnx", scenes.segmenter(in_folder / "sound.onnx"))
    files = {"data": data / "images" / "val", "labels": data / "masks" / "val"}
    found = rescued(in_folder, model=model, resize="stretch", **files).findings
    assert (found.chosen.metric.name, found.met) == ("miou", "safely")
    assert found.plain.metric.value < 0.5 < 0.9 < found.chosen.metric.value


def test_nothing_is_tried_when_nearly_every_calibration_item_is_evaluated(in_folder):
    model = hostile.network(in_folder / "net.onnx", factor=1000)
    calibration = hostile.inputs(in_folder / "calibration.npy", 40)
    np.save(in_folder / "data.npy", np.load(calibration)[3:])
    with pytest.raises(TooFewItems, match="37 of the 40"):
        rescued(in_folder, model=model, data="data.npy", calib=calibration)
