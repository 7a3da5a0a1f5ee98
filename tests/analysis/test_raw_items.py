"""The verdict, where the way from raw items matters."""

from dataclasses import replace

import pytest

from infer_bench.commands.report.named_cell import named_cell
from infer_bench.core.drift import Answers
from infer_bench.core.errors import UsageError
from infer_bench.core.records import FastScore, Pipeline, Prepared
from infer_bench.harness.results import read
from infer_bench.reporting import decision
from tests import runs

pytestmark = pytest.mark.usefixtures("no_fsync")
FP32, INT8 = runs.cell("ort"), runs.cell("ort", "int8")


def timed(cell, answer_ms, fast, **stages):
    stages = {
        "read": 0,
        "decode": 1,
        "preprocess": 0,
        "copy": 0,
        "engine": 4,
        "postprocess": 0,
    } | stages
    blocks = [[round(answer_ms * 1e6 * each)] for each in (0.99, 1, 1.01)]
    by_block = {name: [ms] for name, ms in stages.items()}
    return Pipeline(cell.id, by_block, {"0": [1e3 / answer_ms]}, blocks, fast, "images", (640, 480))


def scored(cell, agreed):
    return FastScore((cell.id,), runs.check(cell, 25, answers=Answers(100, agreed)).drift)


def run_with(folder, *records, cells=(FP32, INT8), request=None):
    blocks = runs.steady(dict(zip(cells, (8, 4), strict=False)))
    run = runs.write(folder, cells, blocks, request=request)
    data = Prepared("user", 100, 0, folder="photos", preprocessed_by="flags")
    for record in (replace(run.models[cells[0].model_key], evaluation=data), *records):
        run.append(record)
    return run


def verdict(result):
    said = decision.statement(result.choices[0])
    return " ".join([said.text, *said.details])


@pytest.mark.parametrize(("int8_ms", "chosen"), [(30, FP32), (10.5, INT8)])
def test_a_quick_call_loses_to_a_quicker_answer(tmp_path, int8_ms, chosen):
    records = scored(FP32, 99), scored(INT8, 90), timed(FP32, 10, True), timed(INT8, int8_ms, False)
    result = read(run := run_with(tmp_path, *records))
    assert result.choices[0].best.cell == chosen
    assert ("to its answer it takes 30" in verdict(result)) == (chosen == FP32)
    assert read(run, {"min-agreement": "0.8"}).choices[0].best.cell == INT8


@pytest.mark.parametrize(
    ("stages", "pace", "words"),
    [
        ({}, "engine", "The engine sets the pace; the input takes 20%"),
        ({"decode": 12}, "input", "The input sets the pace, not the engine: it takes 75%"),
        ({"postprocess": 5}, "output", "Reading the outputs sets the pace, not the engine"),
    ],
)
def test_the_verdict_has_both_times_and_what_sets_the_pace(tmp_path, stages, pace, words):
    result = read(run_with(tmp_path, timed(FP32, 20, False), timed(INT8, 16, False, **stages)))
    assert (result.rows[1].answer_ms, result.rows[1].fed_pace) == (16, pace)
    said = verdict(result)
    assert "takes 16.0 ms (15.6 to 16.4), where the call alone takes 4.00 ms" in said
    assert "On ort fp32 it takes 20.0 ms" in said and words in said


def test_a_rate_on_tensors_says_that_raw_items_would_not_keep_up(tmp_path):
    camera = replace(FP32, rate=30.0)
    said = verdict(read(run_with(tmp_path, timed(camera, 50, False), cells=[camera])))
    assert "From raw items it manages only 20.0 a second" in said and "add --pipeline" in said


def test_times_that_had_fast_preprocessing_do_not_hold_without_it(tmp_path):
    camera = replace(FP32, rate=30.0)
    run = run_with(tmp_path, scored(camera, 96), cells=[camera], request={"pipeline": True})
    assert (read(run).rows[0].preprocessing, read(run).rows[0].chosen) == ("fast", True)
    (row,) = read(run, {"min-agreement": "0.95"}).rows
    assert not row.chosen and "timed with fast preprocessing, where agreement" in row.ruled_out


def test_a_name_must_fit_one_cell_that_works(tmp_path):
    cells = [FP32, replace(FP32, batch=8), INT8]
    blocks = [*runs.steady({FP32: 8, INT8: 4}), *runs.steady({cells[1]: 9})]
    result = read(runs.write(tmp_path, cells, blocks, [runs.check(INT8, snr_db=-5)]))
    assert named_cell([result], cells[1].id)[1].batch == 8
    with pytest.raises(UsageError, match=f"names 2 cells(.|\n)*{cells[1].id}"):
        named_cell([result], "ort fp32")
    with pytest.raises(UsageError, match="cannot ship, since it is wrong"):
        named_cell([result], "ort,int8")
    with pytest.raises(UsageError, match="Give one run"):
        named_cell([result, result], FP32.id)
