"""`--metric module:function`, and its paired interval."""

import sys

import numpy as np
import pytest

from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.core.manifest import Input, Manifest, Output
from infer_bench.core.records import Prepared
from infer_bench.data.inputs import write_inputs
from infer_bench.data.outputs import append_call
from infer_bench.tasks import bootstrap, metric
from infer_bench.tasks.proportions import paired_difference

MODEL = Manifest((Input("x", "float32", (1,)),), (Output("y"),), 0, 0, "trained")
METRICS = """
import numpy as np

def mean(outputs, items):
    return np.mean([each["y"] for each in outputs])

def accuracy(outputs, items):
    return np.mean([(o["y"][0] > 0) == item["label"] for o, item in zip(outputs, items)])

def doubled_in_place(outputs, items):
    for each in outputs:
        each["y"] *= 2
    return mean(outputs, items)

def broken(outputs, items):
    return outputs[0]["nothing"]
"""


@pytest.fixture
def score(tmp_path, monkeypatch):
    (tmp_path / "own_metrics.py").write_text(METRICS)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(bootstrap, "_MOST_RESAMPLES", 500)

    def scored(function, expected, actual, batch=1):
        items = ((f"i{n}", int(value > 0), {"x": [0]}) for n, value in enumerate(expected))
        write_inputs(tmp_path, MODEL.inputs, items)
        for name, values, size in (("reference", expected, 1), ("actual", actual, batch)):
            with (tmp_path / name).open("wb") as stream:
                for start in range(0, len(values), size):
                    call = np.full((size, 1), 99.0)
                    call[: len(values) - start, 0] = values[start : start + size]
                    append_call(stream, [call])
        reference = f"{tmp_path}/own_metrics.py:{function}"
        return metric.score(
            reference,
            MODEL,
            Prepared("user", len(expected), 0),
            tmp_path,
            tmp_path / "reference",
            tmp_path / "actual",
        )

    return scored


def normal(seed, count=100):
    return np.random.default_rng(seed).standard_normal(count)


def test_the_interval_is_that_of_the_paired_differences(score):
    expected, change = 100 * normal(0), 0.5 + normal(1)
    result = score("mean", expected, expected + change, batch=8)
    assert result.reference == pytest.approx(expected.mean())
    assert result.value == pytest.approx(expected.mean() + change.mean())
    half = 1.96 * change.std() / 10
    wanted = (change.mean() - half, change.mean() + half)
    assert (result.delta_lo, result.delta_hi) == pytest.approx(wanted, abs=0.03)


@pytest.mark.parametrize("count", [1, 50])
def test_a_score_that_no_item_moved_keeps_the_width_of_the_top1_interval(score, count):
    expected = normal(0, count)
    result, known = score("accuracy", expected, expected * 1.1), paired_difference(0, 0, count)
    assert (result.value, result.reference) == (1, 1)
    assert (result.delta_lo, result.delta_hi) == pytest.approx((known.low, known.high), abs=1e-3)


def test_identical_outputs_change_nothing(score):
    result = score("mean", normal(0), normal(0))
    assert (result.delta_lo, result.delta_hi) == (0, 0)


def test_a_metric_may_change_its_arguments(score):
    result = score("doubled_in_place", normal(0, 10), normal(0, 10) + 1 + 0.01 * normal(1, 10))
    assert (result.delta_lo, result.delta_hi) == pytest.approx((2, 2), abs=0.05)


def test_a_failing_metric_is_told_its_signature(score):
    with pytest.raises(UsageError, match=r"KeyError: 'nothing'.*\(outputs, items\)"):
        score("broken", normal(0), normal(0))


def test_nan_is_the_metric_s_fault_on_the_reference_and_else_the_cell_s(score):
    with pytest.raises(UsageError, match="finite"):
        score("mean", np.array([np.nan]), np.ones(1))
    with pytest.raises(InferBenchError, match="this cell") as caught:
        score("mean", np.ones(1), np.array([np.nan]))
    assert not isinstance(caught.value, UsageError)


def test_a_sweep_scores_the_user_s_data(cli, tiny):
    (cli.folder / "own.py").write_text(
        "def top(outputs, items):\n"
        "    assert outputs[0]['logits'].shape == (10,)\n"
        "    return sum(float(o['logits'].max()) for o in outputs) / len(items)\n"
    )
    np.save(cli.folder / "d.npy", np.random.default_rng(0).random((30, 3, 16, 16), "f4"))
    flags = ("--engine", "ort", "--fp32", "--int8", "--batch", 5, "--data", "d.npy")
    fp32, int8 = cli.sweep("--model", tiny, *flags, "--metric", "own:top")
    assert fp32["metric"] == pytest.approx(fp32["metric_ref"], rel=1e-5)
    assert int8["metric_delta_lo"] < int8["metric"] - int8["metric_ref"] < int8["metric_delta_hi"]
    assert (int8["evaluated"], int8["timing_only"]) == (24, False)


def test_chance_is_what_the_reference_scores_on_the_wrong_items(score):
    values = np.random.default_rng(0).standard_normal(200)
    assert 0.5 < score("accuracy", values, values).shuffled < 0.65
    assert score("mean", values, values).shuffled is None  # it needs no labels
