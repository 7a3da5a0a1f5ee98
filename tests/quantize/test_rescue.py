"""The INT8 rescue, and the models that it leaves."""

import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_bench.commands.tune.rescue import aim_for, rescue
from infer_bench.config import request
from infer_bench.config.objective import Goal
from infer_bench.core.drift import Answers, snr_db
from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.core.records import Metric
from infer_bench.data.inputs import FINGERPRINTS_FILE, Inputs, write_inputs
from infer_bench.harness import planning
from infer_bench.harness.context import working_on
from infer_bench.harness.request import parse
from infer_bench.models import metadata, onnx_file, recipes
from infer_bench.models.histogram import Histogram
from infer_bench.models.ort_session import plain_session, session_options
from infer_bench.models.recipes import Int8Choices
from infer_bench.quantize import equalising, rescue_search
from infer_bench.quantize.rescue_aim import RescueJob, Trial, drop_per_flip, expected_flips
from infer_bench.quantize.rescue_items import Steering, unevaluated
from infer_bench.tasks.floors import TaskScore
from infer_bench.tasks.proportions import proportion
from tests import graphs, hostile
from tests.quantize.steps import convert


class Imported:
    """A hostile graph and its calibration items, for tasks that are called directly."""

    def __init__(self, folder, outliers=False, **options):
        self.folder, self.graph = folder, folder / GRAPH_FILE
        file = hostile.network(folder / "net.onnx", blind=outliers, **options)
        self.model = onnx_file.import_file(file, "net", {}, {}, folder)
        self.items = np.random.default_rng(0).standard_normal((64, 3, 12, 12), "f4")
        if outliers:
            self.items[0, 0, -1, -1] = 300
        named = (("", -1, {"image": item}) for item in self.items)
        write_inputs(folder, self.model.inputs, named)

    def converted(self, recipe, choices=None):
        target, graph = self.folder / f"{recipe}-{hash(choices)}", self.graph
        target.mkdir()
        if choices:
            graph = target / "rescued.onnx"
            metadata.save_rescued(self.graph, self.model, choices, False, graph)
        convert(graph, self.model, recipe, self.folder, target)
        return target / GRAPH_FILE

    def search(self, recipe=recipes.INT8_X86_NO_VNNI, budget_s=600):
        plain, scratch = self.converted(recipe), self.folder / "scratch"
        scratch.mkdir()
        native, aim = recipes.INT8[recipe].rounds_outputs, aim_for(Goal(), 10_000, 0)
        job = RescueJob(
            self.graph,
            self.model,
            plain,
            recipe,
            native,
            self.folder,
            Steering(tuple(range(64))),
            aim,
            1,
            budget_s,
            scratch,
        )
        return rescue_search.search(job)

    def snr_db(self, file, level="off"):
        feed = Inputs(self.folder, self.model.inputs).batch(0, 64)
        sessions = plain_session(self.graph), plain_session(file, session_options(level, 1))
        return snr_db(*(session.run(None, feed)[0] for session in sessions))


def test_a_rescued_model_is_swept_against_the_original_and_travels_in_a_bundle(in_folder, cli):
    model = hostile.network(in_folder / "net.onnx", factor=1000, activation="Abs (c)")
    data = hostile.inputs(in_folder / "inputs.npy")
    (in_folder / "net-rescued.onnx").write_text("mine")
    flags = {"model": model, "data": data, "engine": "ort", "mean": "0.25"}
    with working_on(parse(request.normalise(flags))) as context:
        planned = planning.plan(context, ["int8"])[0][0]
        found = rescue(context, planned, Goal(), in_folder, 600)
    assert (in_folder / "net-rescued.onnx").read_text() == "mine"
    assert not found.findings.plain.sound
    share = 2 * 144 * 16 * 16 / (144 * 16 * (27 + 16 + 16) + 25 * 16 * 144 + 4000)
    assert f"keeps second, third in float ({share:.0%} of" in found.summary
    assert "64 calibration items, none of them evaluated" in found.summary
    assert metadata.read(onnx.load(found.model)).preprocess.mean == (0.25,)

    assert cli("export", "--model", found.model, "--data", data, "--bundle", "b").status == 0
    rows = cli.sweep("--bundle", "b", "--engine", "ort,ov", "--int8", "--batch", 1, "--threads", 1)
    for row in rows:
        assert (row["status"], row["evaluated"]) == ("ok", 256)
        assert row["agreement"] > 0.9 and 20 < row["snr_db"] < 50
        assert row["precision_share"] == pytest.approx(1 - share, abs=0.01)


def test_equalising_rescues_an_outsize_channel_with_no_layer_in_float(tmp_path):
    found = Imported(tmp_path, factor=1000).search()
    assert (found.chosen.choices, found.met) == (Int8Choices(equalise=True), "safely")
    assert found.plain.snr_db < 5 < 25 < found.chosen.snr_db


def test_a_rare_outlier_is_cured_by_another_calibration(tmp_path):
    found = Imported(tmp_path, outliers=True).search()
    assert found.chosen.choices.method != recipes.MIN_MAX and not found.chosen.in_float


@pytest.mark.parametrize("recipe", [recipes.INT8_SYMMETRIC, recipes.INT8_FUSED])
def test_a_recipe_that_rounds_inputs_needs_only_the_reader_in_float(tmp_path, recipe):
    net = Imported(tmp_path, factor=1000, activation="Abs (c)")
    chosen = net.search(recipe).chosen
    assert chosen.in_float == ("third",)
    assert net.snr_db(net.converted(recipe, chosen.choices)) > 20


def test_no_time_means_no_rescue(tmp_path):
    assert Imported(tmp_path, factor=1000).search(budget_s=0) is None


def test_a_float_layer_between_int8_ones_is_not_quantised_by_the_runtime(tmp_path):
    net = Imported(tmp_path)
    options = session_options("extended", 1)
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    plain_session(net.converted(recipes.INT8_X86, Int8Choices(in_float=("e",))), options)
    operators = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    assert operators.count("QLinearConv") == 3


@pytest.mark.parametrize(
    ("body", "second", "moved"),
    [
        ("b = Relu (a) y = Conv (b, w2)", (4, 8, 1, 1), True),
        ("b = Relu (a) y = Conv <group = 8> (b, w2)", (16, 1, 3, 3), True),
        ("b = Flatten (a) y = Gemm <transB = 1> (b, w2)", (5, 128), True),
        ("b = Flatten (a) y = MatMul (b, w2)", (128, 5), True),
        ("b = Sigmoid (a) y = Conv (b, w2)", (4, 8, 1, 1), False),
        ("b = Conv (a, w2) y = Add (a, b)", (8, 8, 1, 1), False),
        ("b = Relu (a) y = MatMul (b, w2)", (4, 8), False),
    ],
)
def test_equalising_keeps_the_function(tmp_path, body, second, moved):
    weights = graphs.random_weights(w1=(8, 3, 1, 1), b1=(8,), w2=second)
    weights["w1"][2] *= 500
    text = f"g (float[2,3,4,4] x) => (float[] y) {{ a = Conv (x, w1, b1) {body} }}"
    before = graphs.save(tmp_path / "before.onnx", text, **weights)
    model = onnx.load(before)
    assert bool(equalising.equalise(model.graph)) == moved
    onnx.save(model, after := tmp_path / "after.onnx")
    feed = {"x": np.random.default_rng(0).standard_normal((2, 3, 4, 4), "f4")}
    assert snr_db(*(plain_session(file).run(None, feed)[0] for file in (before, after))) > 120


@pytest.fixture(scope="module")
def normal():
    values, histogram = np.random.default_rng(0).standard_normal(900_000, "f4"), Histogram()
    for part in np.split(values, 10):
        histogram.add(np.append(part, [np.nan, np.inf]))
    return values, histogram


def test_a_min_max_range_spans_the_finite_values(normal):
    values, histogram = normal
    assert histogram.range(recipes.MIN_MAX) == (values.min(), values.max())


def test_a_percentile_range_matches_numpy(normal):
    values, histogram = normal
    percentiles = np.percentile(values, [0.01, 99.99])
    assert histogram.range(recipes.PERCENTILE) == pytest.approx(percentiles, rel=0.01)


def test_a_least_squares_range_is_the_known_optimum(normal):
    _, histogram = normal
    # The best uniform quantiser of a normal distribution, at 8 bits, ends at 3.92 deviations.
    assert histogram.range(recipes.MSE) == pytest.approx((-3.92, 3.92), rel=0.08)


def test_flips_are_estimated_more_closely_than_by_counting():
    random = np.random.default_rng(0)
    scores = random.standard_normal((200, 64, 10))
    noisy = scores + 0.05 * random.standard_normal(scores.shape)
    counted = (scores.argmax(2) != noisy.argmax(2)).mean(1)
    estimated = np.array(list(map(expected_flips, scores, noisy)))
    assert estimated.mean() == pytest.approx(counted.mean(), rel=0.15)
    assert estimated.std() < 0.8 * counted.std()


@given(st.floats(0.8, 0.97), st.integers(400, 100_000))
def test_the_aim_leaves_room_for_the_sweeps_interval(limit, items):
    aim = aim_for(Goal(min_agreement=limit), items, 0)
    shares = np.linspace(0, 1 - limit, 50)
    most = max(flips for flips in shares if aim.met(Trial(Int8Choices(), True, 30, 30, flips)))
    assert proportion(1 - most, items).low >= limit
    assert most > (1 - limit) / 5


def detector_trial(change, reach):
    """With an SNR under every floor, and an mAP of 0.4 in FP32 on 25 pictures."""
    metric = Metric(0.4 + change, 0.4, change - reach, change + reach, "map", 25)
    score = TaskScore("mAP", metric.value, 0.4, 0)
    return Trial(Int8Choices(), True, 7, 7, None, metric=metric, score=score)


@pytest.mark.parametrize(
    ("limit", "change", "reach", "barely", "safely"),
    [
        (0.01, -0.002, 0.004, True, True),
        (0.01, +0.030, 0.040, True, False),  # a lucky score
        (0.01, -0.015, 0.001, False, False),
        (None, -0.003, 0.001, True, True),  # over 99% is kept
        (None, -0.003, 0.030, True, False),  # but 8% could be lost
        (None, -0.005, 0.001, False, False),
    ],
)
def test_the_aim_holds_the_metric_and_its_doubt_to_the_limit(limit, change, reach, barely, safely):
    aim, trial = aim_for(Goal(max_metric_drop=limit), 100, 100), detector_trial(change, reach)
    assert (aim.met(trial, safely=False), aim.met(trial)) == (barely, safely)


@pytest.mark.parametrize(("lost", "gained", "cost"), [(0, 0, 2 / 3), (300, 0, 1), (150, 150, 0)])
def test_labels_tell_what_a_flip_costs(lost, gained, cost):
    answers = Answers(1000, 1000 - lost - gained, 1000, 500, gained, lost)
    assert drop_per_flip(answers) == pytest.approx(cost, abs=0.02)


@pytest.mark.parametrize(("stored", "left"), [(6, (0, 1, 3, 4, 5)), (5, (0, 3, 4))])
def test_an_item_that_may_be_evaluated_is_left_out(tmp_path, stored, left):
    """With one picture unreadable, the third fingerprint is the second item's or the third's."""
    for part, fingerprints in (("calibration", range(6)), ("evaluation", [2, 9])):
        (tmp_path / part).mkdir()
        np.save(tmp_path / part / FINGERPRINTS_FILE, np.array(fingerprints, "u8"))
    assert unevaluated(tmp_path / "calibration", stored, tmp_path / "evaluation") == left


@pytest.mark.parametrize(
    "known",
    [
        "{",
        "[]",
        "[" * 100_000,
        json.dumps({"int8": {"method": "magic"}}),
        json.dumps({"int8": {"in_float": ["nowhere"]}}),
        json.dumps({"int8": {"equalise": "yes"}}),
        json.dumps({"preprocess": {"std": [0]}}),
        json.dumps({"preprocess": {"crop": 1e-9}}),
        json.dumps({"head": "os:getcwd"}),
    ],
    ids=range(9),
)
def test_bad_metadata_is_refused_with_a_message(tmp_path, known):
    model = onnx.load(hostile.network(tmp_path / "net.onnx"))
    onnx.helper.set_model_props(model, {metadata.KEY: known})
    with pytest.raises(UsageError, match="metadata cannot be used"):
        metadata.read(model)
