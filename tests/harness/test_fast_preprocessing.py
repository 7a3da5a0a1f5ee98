"""Fast preprocessing is scored on the user's data, and ships only within the budget."""

import json

import numpy as np
import pytest
from PIL import Image

import infer_bench
from tests import colours, graphs
from tests.commands.deploy.test_deploy import script
from tests.conftest import ON_A_FAKE_CLOCK, Cli, records_of

CELLS = ("--engine", "ort,openvino", "--fp32", "--batch", 1, "--threads", 1)


def swept(factory, striped):
    cli = Cli(factory.mktemp("colours"))
    colours.model(cli.folder)
    colours.write(cli.folder / "photos", striped=striped)
    cli.rows = cli.sweep(*colours.FLAGS, *CELLS, "--data", "photos", "--deploy", "out", blocks=2)
    cli.said = " ".join(cli.last.out.split())
    cli.chosen = next(row for row in cli.rows if row["chosen"])
    return cli


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return swept(tmp_path_factory, striped=0)


@pytest.fixture(scope="module")
def striped(tmp_path_factory):
    """Fast preprocessing reads every other row of a large picture, and so misses its colour."""
    return swept(tmp_path_factory, striped=12)


def deployment(folder):
    return json.loads((folder / "deployment.json").read_text())


def share_right(folder, photos):
    lines = [*map(json.loads, script(folder, photos, "--json").splitlines())]
    return sum(line["classes"][0]["name"] in line["item"] for line in lines) / len(lines)


def test_it_ships_where_it_keeps_the_budget(plain):
    assert (plain.chosen["preprocessing"], plain.chosen["fast_top1"]) == ("fast", 1)
    assert deployment(plain.folder / "out")["fast_preprocessing"]
    assert "With the fast preprocessing that ships, its top-1 is 100.0%" in plain.said
    assert share_right(plain.folder / "out", plain.folder / "photos") == 1


def test_the_verdict_has_the_time_from_a_raw_item(plain):
    row = plain.chosen
    assert 0 < row["answer_lo_ms"] <= row["answer_ms"] <= row["answer_hi_ms"]
    assert "From a picture file of about 128 × 96 to its answer, the deployed code" in plain.said
    assert {record["fast"] for record in records_of(plain.run, "pipeline")} == {True}


def test_cells_with_equal_outputs_are_scored_once(plain):
    (record,) = records_of(plain.run, "fast_score")
    assert sorted(record["cell_ids"]) == sorted(row["cell_id"] for row in plain.rows)


def test_the_makers_ships_where_it_misses_the_budget(striped):
    row = striped.chosen
    assert (row["preprocessing"], row["top1"], row["fast_top1"] < 0.95) == ("makers", 1, True)
    assert (row["status"], row["fit_to_ship"], row["snr_db"] > 90) == ("ok", True, True)
    assert "The fast kind is ruled out: top-1 changes by" in striped.said
    assert "opencv" not in (striped.folder / "out/requirements.txt").read_text()
    assert share_right(striped.folder / "out", striped.folder / "photos") == 1
    assert {record["fast"] for record in records_of(striped.run, "pipeline")} == {False}


def test_a_limit_that_accepts_the_loss_ships_it_and_the_score_was_that_code_s(striped, tmp_path):
    flags = ("--max-top1-drop", "30pt", "--deploy", tmp_path, "--format", "json")
    rows = json.loads(striped("report", striped.run, *flags).out)["cells"]
    assert {(row["preprocessing"], row["answer_ms"]) for row in rows} == {("fast", None)}
    assert share_right(tmp_path, striped.folder / "photos") == 0.9


def test_no_limit_lets_it_ruin_an_output_that_nothing_scores(cli):
    text = """
    two (float[N,3,16,16] image) => (float[N,3] logits, float[N,3,4,4] grain) {
        a = GlobalAveragePool (image)
        b = Flatten (a)
        logits = Gemm (b, w)
        c = MaxPool <kernel_shape = [4,4], strides = [4,4]> (image)
        grain = Sub (c, a)
    }"""
    graphs.save(cli.folder / "colours.onnx", text, w=np.eye(3, dtype="f4"))
    colours.write(cli.folder / "photos")
    flags = (*colours.FLAGS, "--engine", "ort", *CELLS[2:], "--data", "photos")
    (row,) = cli.sweep(*flags, "--max-top1-drop", "50pt")
    assert (row["fast_top1"], row["preprocessing"]) == (1, "makers")
    assert "ruled out: output 'grain' has an SNR" in " ".join(cli.last.out.split())


def test_pictures_from_python_are_timed_as_they_were_given(in_folder):
    colours.model(in_folder)
    data = [(Image.fromarray(colours.picture(n % 3, n)), n % 3) for n in range(30)]
    flags = {"engine": "ort", "precision": "fp32", "batch": 1, "blocks": 1, "out": "run"}
    infer_bench.sweep("colours.onnx", data=data, **flags)
    assert [each["data_kind"] for each in records_of(in_folder / "run", "pipeline")] == ["decoded"]


def test_a_cell_that_the_verdict_does_not_name_is_scored_where_that_is_cheap(plain):
    cli = Cli(plain.folder)
    cli._runs = 20
    (plain.folder / "other").mkdir()
    colours.model(plain.folder / "other", scale=2)
    flags = (*colours.FLAGS, "--engine", "ort", *CELLS[2:], "--data", "photos")
    rows = cli.sweep(*flags, "--variant", "a=other/colours.onnx", env=ON_A_FAKE_CLOCK)
    assert [row["preprocessing"] for row in rows] == ["fast", "fast"]
    assert [row["answer_ms"] is None for row in rows] == [False, True]


def test_a_resumed_run_measures_nothing_twice(plain):
    before = (plain.run / "records.jsonl").read_bytes()
    assert plain("sweep", "--out", plain.run, "--resume").status == 0
    added = (plain.run / "records.jsonl").read_bytes().removeprefix(before)
    assert {json.loads(line)["type"] for line in added.splitlines()} <= {"note"}


def test_without_opencv_the_makers_ships_and_is_timed(plain, tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError")
    flags = (*colours.FLAGS, "--engine", "ort", *CELLS[2:], "--data", "photos")
    cli = Cli(plain.folder)
    cli._runs = 10
    (row,) = cli.sweep(*flags, env={"PYTHONPATH": str(tmp_path)})
    assert (row["status"], row["preprocessing"], row["answer_ms"] > 0) == ("ok", "makers", True)
    assert "lacks opencv-python-headless" in " ".join(cli.last.out.split())


def test_a_reference_that_tells_nothing_apart_cannot_vouch_for_it(cli):
    colours.model(cli.folder)
    colours.write(cli.folder / "photos", 30)
    flags = (*colours.FLAGS, "--engine", "ort", *CELLS[2:], "--data", "photos/0-red")
    (row,) = cli.sweep(*flags)
    assert (row["preprocessing"], row["fast_agreement"]) == ("makers", None)


@pytest.mark.parametrize("by_id", [False, True])
def test_any_cell_can_be_shipped(plain, tmp_path, by_id):
    other = next(row for row in plain.rows if not row["chosen"])
    if by_id:
        infer_bench.report(plain.run, deploy=tmp_path, cell=other["cell_id"], workdir=plain.folder)
    else:
        name = f"{other['engine'].upper()},fp32"
        assert plain("report", plain.run, "--deploy", tmp_path, "--cell", name).status == 0
    assert deployment(tmp_path)["engine"] == other["engine"]
    assert share_right(tmp_path, plain.folder / "photos") == 1


def test_a_cell_that_is_ruled_out_ships_with_a_warning(plain, tmp_path):
    flags = ("--max-memory-mb", 1, "--deploy", tmp_path, "--cell", "ort fp32")
    assert "warning: the verdict rules it out: memory" in plain("report", plain.run, *flags).out
    assert deployment(tmp_path)["engine"] == "ort"


def test_an_unknown_cell_is_refused_with_the_ids(plain, tmp_path):
    said = plain.refuses("report", plain.run, "--deploy", tmp_path, "--cell", "trt")
    assert all(row["cell_id"] in said for row in plain.rows) and not any(tmp_path.iterdir())
    assert "Add --deploy" in plain.refuses("report", plain.run, "--cell", "ort,fp32")
