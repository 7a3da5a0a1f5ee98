"""Numbers as labels: when they are quantities, and how their errors are judged."""

import json
from dataclasses import replace

import numpy as np
import pytest

import infer_bench
from infer_bench.commands.compare import gate
from infer_bench.commands.compare.accuracy_change import AccuracyChange
from infer_bench.config.objective import Goal
from infer_bench.core.errors import UsageError
from infer_bench.core.figures import Estimate
from infer_bench.core.manifest import Output
from infer_bench.data.classes import ClassMismatch
from infer_bench.data.collection import Quantities
from infer_bench.data.regression import targets_of
from infer_bench.harness import results
from infer_bench.store.run import Run
from tests import graphs, runs
from tests.conftest import Cli
from tests.store.test_stored_formats import run_script

ONE_THREAD = ("--engine", "ort", "--batch", 4, "--threads", 1)
NUMBER, SCORES = Output("y", form="logit"), Output("y", "classes", 10)
ERROR = 0.02  # of the forecast, on every item
OWN = """
import numpy as np

def r2(outputs, items):
    got = np.array([each["pressure"][0] for each in outputs], "f8")
    wanted = np.array([item["labels"][0] for item in items])
    return 1 - np.mean((got - wanted) ** 2) / wanted.var()
"""


def targets(labels, output=NUMBER, asked=False):
    model = replace(runs.MANIFEST, outputs=(output,))
    found = targets_of(labels, [f"{n}.png" for n in range(len(labels))], model, asked)
    rows = found and [found.read(n) for n in range(len(labels))]
    return rows and [None if row is None else row.tolist() for row in rows]


@pytest.mark.parametrize(
    ("labels", "wanted"),
    [
        (["1.5", "-2", "3e2"], [[1.5], [-2], [300]]),
        (["18", "40", "71"], [[18], [40], [71]]),
        (["1,5", "−2,25", "3,125"], [[1.5], [-2.25], [3.125]]),
        (["1.5", None, "nan", "2.5", "0"], [[1.5], None, None, [2.5], [0]]),
        ([Quantities((1, 2.5)), Quantities((3, 4))], [[1, 2.5], [3, 4]]),
        (["0", "1", "1.0"], None),
        (["-1", "1"], None),
        (["cat", "dog", "3"], None),
    ],
)
def test_numbers_for_one_output_are_quantities_unless_they_are_two_classes(labels, wanted):
    assert targets(labels) == wanted


def test_a_classifiers_numbers_stay_classes():
    assert targets(["0", "3", "7"], SCORES) is targets(["0.5", "1", "1.5"], SCORES) is None
    with pytest.raises(ClassMismatch, match="quantities"):
        targets([f"{n}.5" for n in range(30)], SCORES)
    with pytest.raises(UsageError, match="--metric mae"):
        targets([Quantities((0.9, 0.1))], SCORES)


def test_the_metric_may_be_asked_for():
    assert targets(["0", "1"], asked=True) == [[0], [1]]


@pytest.mark.parametrize(
    ("odd", "cause"),
    [("12 kg", "'12 kg'"), ("1,013.5", "thousands"), ("1,013", "decimals or"), (("1", "2"), "one")],
)
def test_a_label_that_is_not_plainly_a_number_is_named(odd, cause):
    with pytest.raises(UsageError, match=rf"3\.png.*{cause}"):
        targets(["1.5", "2.5", "3.5", odd])


def forecast(file, gain=1.0, outputs=1):
    """Its inputs lie near 1013, where INT8's steps are larger than what it predicts."""
    text = f"""
    forecast (float[N,16] x) => (float[N,{outputs}] pressure) {{
        a = Gemm (x, w1)
        b = Relu (a)
        pressure = Gemm (b, w2, b2)
    }}"""
    last = np.full((16, outputs), gain / 16, "f4")
    bias = np.full(outputs, 1013 * (1 - gain), "f4")
    return graphs.save(file, text, w1=np.eye(16, dtype="f4"), w2=last, b2=bias)


def weather(count=200):
    random = np.random.default_rng(0)
    x = 1013 + 2 * random.standard_normal((count, 1)) + random.standard_normal((count, 16)) / 4
    return x.astype("f4"), x.mean(1) + ERROR * random.choice([-1, 1], count)


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("regression"))
    forecast(cli.folder / "net.onnx")
    forecast(cli.folder / "bad.onnx", gain=-0.45)
    x, labels = weather()
    np.savez(cli.folder / "val.npz", x=x, labels=labels)
    (cli.folder / "own.py").write_text(OWN)
    return cli


@pytest.fixture(scope="module")
def swept(cli):
    flags = ("--variant", "bad=bad.onnx", "--deploy", "shipped")
    rows = cli.sweep("--model", "net.onnx", "--data", "val.npz", *ONE_THREAD, *flags)
    return cli.run, {row["model_variant"] or row["precision"]: row for row in rows}, cli.last.out


def test_a_forecast_is_scored_by_its_mean_error_and_int8_that_loses_it_does_not_ship(swept):
    _, rows, printed = swept
    fp32, int8 = rows["fp32"], rows["int8"]
    assert (fp32["metric_name"], fp32["labelled"], fp32["top1"]) == ("mae", 160, None)
    assert fp32["metric"] == fp32["metric_ref"] == pytest.approx(ERROR, abs=2e-4)
    assert int8["metric_delta_lo"] > 10 * ERROR and not int8["fit_to_ship"]
    assert "ship ort fp32" in printed and "MAE (change)" in printed


def test_compare_takes_a_rise_in_the_error_for_the_loss(cli, swept):
    sides = ("--base", "original", "--new", "bad", "--max-metric-drop", 0.01, "--json")
    finished = cli("compare", swept[0], *sides)
    status, cell = finished.status, json.loads(finished.out)["cells"][0]
    assert (status, cell["changed_items"][0]["effect"]) == (1, "worse")
    assert cell["metric_change"] > 1
    row, goal = results.read(Run(swept[0])).rows[0], Goal(max_metric_drop=0.01)
    for change, verdicts in ((0.5, ["fail"]), (-0.5, [])):
        changed = AccuracyChange(metric=Estimate(change, change - 0.1, change + 0.1))
        assert [each.verdict for each in gate.of_accuracy(changed, row, row, goal, 1)] == verdicts


def test_its_deployed_answer_is_the_number(cli, swept):
    deployment = json.loads((cli.folder / "shipped/deployment.json").read_text())
    assert deployment["answer"]["kind"] == "number"
    assert not (cli.folder / "shipped/labels.txt").exists()
    run_script(cli.folder / "shipped", "--self-test", "--seconds", 0)


def test_a_users_metric_gets_the_numbers_and_guards_against_a_variant(cli):
    flags = ("--variant", "bad=bad.onnx", "--metric", "own:r2", "--fp32")
    original, variant = cli.sweep("--model", "net.onnx", "--data", "val.npz", *ONE_THREAD, *flags)
    assert (original["metric"], variant["metric"]) == pytest.approx((1, -1.1), abs=0.02)
    assert (original["fit_to_ship"], variant["fit_to_ship"]) == (True, False)
    assert "--max-metric-drop" in variant["ruled_out"]


def test_python_may_give_several_numbers_for_each_item(in_folder):
    x, labels = weather(50)
    data = [(row, np.array([label, label])) for row, label in zip(x, labels, strict=True)]
    model = forecast(in_folder / "net.onnx", outputs=2)
    flags = {"engine": "ort", "fp32": True, "batch": 1, "threads": 1, "blocks": 1}
    (row,) = infer_bench.sweep(model, data=data, **flags)
    assert (row["metric"], row["fit_to_ship"]) == (pytest.approx(ERROR, abs=2e-4), True)
