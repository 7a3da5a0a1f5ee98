"""The figures of drift, and the floors that turn them into `wrong`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_bench.core.drift import IDENTICAL_DB
from infer_bench.core.evidence import Work
from infer_bench.core.manifest import Output
from infer_bench.core.records import Metric
from infer_bench.core.task import Task, TaskKind
from infer_bench.tasks.drift import Comparison
from tests.judging import drift_of, judged

TENSOR, CLASSES = [Output("y")], [Output("y", "classes", 10)]
seeds = st.integers(0, 2**32 - 1)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype("f4")


def one(expected, actual):
    return [([expected], [actual])]


@given(seeds, st.floats(1e-3, 1), st.floats(0.01, 1e6))
def test_snr_is_that_of_the_relative_error_at_any_scale(seed, error, scale):
    expected = normal(seed, 4, 50).astype("f8") * scale
    (output,) = drift_of(TENSOR, one(expected, expected * (1 + error))).outputs
    assert output.snr_db == pytest.approx(-20 * np.log10(error), abs=1e-6)
    assert output.max_abs_err == pytest.approx(np.abs(expected).max() * error)


@given(seeds, st.integers(1, 12))
def test_drift_does_not_depend_on_the_batch_size_or_its_filler(seed, batch):
    expected = normal(seed, 11, 10)
    actual = expected + 0.5 * normal(seed + 1, 11, 10)
    comparison = Comparison(CLASSES, per_item=True, labelled=False)
    for start in range(0, 11, batch):
        wanted, got = (side[start : start + batch] for side in (expected, actual))
        filler = np.full((batch - len(got), 10), 99, "f4")
        padded = [np.vstack([wanted, filler])], [np.vstack([got, -filler])]
        comparison.add(*padded, np.full(len(got), -1))
    drift = comparison.result()
    whole = 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))
    assert drift.evaluated == 11
    assert drift.outputs[0].snr_db == pytest.approx(whole, abs=1e-3)
    assert drift.answers.agreed == np.sum(expected.argmax(1) == actual.argmax(1))


@given(seeds, st.sampled_from(["tensor", "selection"]), st.sampled_from(["f2", "f4", "i8", "?"]))
def test_identical_outputs_are_ok(seed, kind, dtype):
    values = (100 * normal(seed, 2, 1 + seed % 7, 1 + seed % 9)).astype(dtype)
    assert judged([Output("y", kind)], one(values, values.copy()), "fp32") == ("ok", None)


def test_a_small_output_is_not_hidden_by_a_large_one():
    large, small = 1000 * normal(0, 2, 100), normal(1, 2, 3)
    outputs, calls = [Output("large"), Output("small")], [([large, small], [large, 0 * small])]
    assert [each.snr_db for each in drift_of(outputs, calls).outputs] == [IDENTICAL_DB, 0]
    assert judged(outputs, calls)[1].startswith("output 'small' has an SNR of 0.0 dB")


@pytest.mark.parametrize(
    ("precision", "status"), [("fp32", "wrong"), ("fp16", "ok"), ("int8", "ok")]
)
def test_an_error_of_one_percent_is_judged_by_the_precision(precision, status):
    expected = normal(0, 2, 50)
    assert judged(TENSOR, one(expected, expected * 1.01), precision)[0] == status


def test_a_wrong_shape_is_wrong():
    expected = normal(0, 2, 5)
    assert "shape (2, 4), not (2, 5)" in judged(TENSOR, one(expected, expected[:, :4]))[1]


def test_a_nan_is_wrong():
    expected = normal(0, 2, 5)
    assert "NaN" in judged(TENSOR, one(expected, np.where(expected > 0, np.nan, expected)))[1]


def test_what_is_not_finite_in_the_reference_is_left_out():
    masked = np.array([[1, -np.inf]], "f4")
    assert drift_of(TENSOR, one(masked, masked * 1.1)).outputs[0].snr_db == pytest.approx(20, 1e-4)
    spoilt = np.full((1, 2), np.nan, "f4")
    assert drift_of(TENSOR, one(spoilt, spoilt)).outputs[0].snr_db is None


def test_rounding_on_an_output_that_is_all_but_zero_is_ok():
    nothing_found = np.full((8, 1, 64, 64), 1e-6, "f4")
    assert judged(TENSOR, one(nothing_found, nothing_found + 6e-8), "fp32")[0] == "ok"


def test_top1_is_counted_for_class_scores_only():
    scores = np.eye(10, dtype="f4")[:4]
    calls = one(scores, scores[[0, 1, 3, 3]])
    answers = drift_of(CLASSES, calls, labels=[0, 1, 2, 9]).answers
    assert (answers.agreed, answers.both_right, answers.only_reference_right) == (3, 2, 1)
    assert drift_of(TENSOR, calls).answers is None
    assert drift_of([Output("y", "vector", 10)], calls).answers is None


def test_any_of_the_reference_s_level_best_scores_agrees():
    level = np.full((30, 10), 0.1, "f4")
    assert drift_of(CLASSES, one(level, level + 1e-7 * normal(0, 30, 10))).answers.agreed == 30


def test_other_answers_are_wrong_despite_a_good_snr():
    expected, actual = 100 + normal(0, 40, 10), 100 + normal(1, 40, 10)
    assert "of its answers agree" in judged(CLASSES, one(expected, actual))[1]


def test_an_empty_mask_does_not_match_a_sparse_one():
    mask = np.zeros((1, 20, 20), bool)
    mask[0, :2, :2] = True
    assert "only 0% of the values" in judged(TENSOR, one(mask, np.zeros_like(mask)))[1]


def test_quantities_may_be_off_by_one_and_indices_may_not():
    values = np.arange(100, 200, dtype="u1").reshape(1, 10, 10)
    assert judged([Output("y", levels=True)], one(values, values - 1))[0] == "ok"
    assert judged(TENSOR, one(values, values - 1))[0] == "wrong"


def test_a_random_output_is_checked_only_for_nan():
    outputs, expected = [Output("y", "random")], normal(0, 1, 50)
    assert judged(outputs, one(expected, normal(1, 1, 60)), "fp32")[0] == "ok"
    assert judged(outputs, one(expected, np.full((1, 60), np.nan)), "fp32")[0] == "wrong"


def test_a_fallback_does_not_deny_the_kernels_that_were_used():
    work = (Work("cpu", "int8", 4, "Conv"), Work("cpu", "fp32", 6, "LSTM"))
    assert judged(TENSOR, one(*[normal(0, 1, 5)] * 2), work=work) == (
        "fallback",
        "60% of the arithmetic ran in FP32: few INT8 kernels were used here (LSTM in fp32)",
    )


DETECTION = Task(TaskKind.DETECTION, ("y",), "map")


def scored(value, reference=0.4, items=100):
    return {"task": DETECTION, "metric": Metric(value, reference, -1, 1, "map", items)}


@pytest.mark.parametrize(
    ("noise", "precision", "score", "status"),
    [
        (1, "int8", scored(0.39), "ok"),
        (0.01, "int8", scored(0.27), "wrong"),
        (0.01, "fp16", scored(0.35), "wrong"),
        (0.01, "fp32", scored(0.4), "wrong"),
        (1, "int8", scored(0.39, items=19), "wrong"),
        (1, "int8", scored(0.01, reference=0.01), "wrong"),
        (np.nan, "int8", scored(0.4), "wrong"),
    ],
)
def test_a_telling_metric_replaces_the_snr_floor_of_a_reduced_precision(
    noise, precision, score, status
):
    expected = normal(0, 2, 50)
    assert judged(TENSOR, one(expected, expected * (1 + noise)), precision, **score)[0] == status


def test_an_output_that_the_metric_does_not_read_keeps_its_floor():
    values = normal(0, 2, 50)
    calls = [([values, values], [values, 0 * values])]
    assert judged([Output("y"), Output("masks")], calls, **scored(0.4))[0] == "wrong"


@pytest.mark.parametrize(("late", "faulty"), [(0.0, False), (np.nan, True)])
def test_items_whose_reference_was_not_kept_are_checked_for_nan(late, faulty):
    comparison, values = Comparison(TENSOR, per_item=True, labelled=False), normal(0, 2, 5)
    comparison.add([values], [values], np.full(2, -1))
    comparison.add_alone([values + late], 2)
    assert bool(comparison.result().fault) == faulty
