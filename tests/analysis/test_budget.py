"""When the verdict says "ship": the default budget, and what must stand behind a cell."""

import re
from dataclasses import replace

import numpy as np
import pytest

from infer_bench.analysis import summary
from infer_bench.analysis.constraints import violations
from infer_bench.config.objective import Goal, parse_goal
from infer_bench.core.drift import OutputDrift
from infer_bench.core.findings import Unexamined
from infer_bench.core.items import ClassCount, Items, pack
from infer_bench.core.manifest import Input, Output, Preprocess
from infer_bench.core.records import Metric, ModelRecord, Prepared
from infer_bench.core.task import MATCHED, Task, TaskKind
from infer_bench.reporting import findings
from infer_bench.tasks.drift import AnswerLog, Comparison
from tests import runs
from tests.reporting.test_verdict import chosen, next_command, printed
from tests.verdict_runs import GUESSED, judge, made, write

pytestmark = pytest.mark.usefixtures("no_fsync")
CLASSES = ("good", "defect", "other")


def race(folder, labelled=True, items=1000, exact_metric=None, **int8):
    fp32 = made("a fp32", 10, items=items, metric=exact_metric)
    return write(folder, [fp32, made("a int8", 5, items=items, **int8)], labelled=labelled)


def row_of(outputs, expected, actual, labels=None, precision="int8", metric=None, **model):
    """The row of a cell that gave `actual` where the reference gave `expected`."""
    count, cell = len(expected[0]), runs.cell("a", precision)
    given = np.full(count, -1) if labels is None else np.asarray(labels)
    comparison = Comparison(outputs, True, labels is not None, AnswerLog())
    for start in range(0, count, 7):
        sides = ([output[start : start + 7] for output in side] for side in (expected, actual))
        comparison.add(*sides, given[start : start + 7])
    data = Prepared("user", count, int((given >= 0).sum()), classes=CLASSES)
    task = Task(TaskKind.CLASSIFICATION, (outputs[0].name,), classes=CLASSES)
    fields = {"task": None if labels is None else task, "evaluation": data} | model
    record = ModelRecord(
        cell.model_key,
        "h",
        replace(runs.MANIFEST, outputs=tuple(outputs)),
        "ort unoptimised",
        evaluation_hash="h",
        items=Items("", "", pack(given)),
        **fields,
    )
    check = replace(runs.check(cell), drift=comparison.result(), metric=metric)
    return findings.worded(summary.checked_row(cell, record, check))


def classifier_row(labels, expected, actual, **more):
    scores = [[np.eye(3, dtype="f4")[side] + 1] for side in (expected, actual)]
    return row_of([Output("y", "classes", 3)], *scores, labels, **more)


def reasons(row, **flags):
    goal = parse_goal({flag.replace("_", "-"): str(value) for flag, value in flags.items()})
    return findings.reasons(row, violations(row, goal))


@pytest.mark.parametrize(
    ("items", "lost", "gained", "wanted"),
    [
        (1000, 30, 15, "a fp32"),  # -1.5 pt (-2.9 to -0.2): shown, and 1.9% of 80%
        (1000, 30, 20, "a int8"),  # -1.0 pt (-2.5 to +0.4): over 1%, but not shown
        (10000, 100, 40, "a int8"),  # -0.6 pt (-0.8 to -0.4): shown, but 0.75%
        (1000, 60, 60, "a int8"),  # with labels, an agreement of 0.88 does not count
        (60, 0, 0, "a fp32"),  # 0 pt (-6.0 to +6.0): it could be 7.5%
        (100, 0, 0, "a int8"),  # 0 pt (-3.7 to +3.7): 4.6% at most
    ],
)
def test_with_labels_a_loss_must_be_shown_or_possible(tmp_path, items, lost, gained, wanted):
    result = judge(race(tmp_path, items=items, lost=lost, gained=gained))
    assert chosen(result) == [wanted] and f"ship {wanted}" in printed(result)
    assert "default budget on accuracy: a shown loss of at most 1%" in printed(result)


def test_the_faster_cell_has_its_price_and_a_flag_that_does_accept_it(tmp_path):
    run = race(tmp_path, items=125, lost=4)
    text = printed(judge(run))
    assert "Faster, but ruled out: a int8" in text and "-3.2 pt (-7.9 to -0.1)" in text
    limit = re.search(r"--max-top1-drop (\S+) accepts it", text)[1]
    assert (limit, chosen(judge(run, max_top1_drop=limit))) == ("8pt", ["a int8"])


def test_too_few_items_are_told_how_many_would_do(tmp_path):
    needed = int(re.search(r"about (\d+) items", printed(judge(race(tmp_path / "a", items=40))))[1])
    assert chosen(judge(race(tmp_path / "b", items=needed))) == ["a int8"]
    assert chosen(judge(race(tmp_path / "c", items=needed * 4 // 5))) == ["a fp32"]


@pytest.mark.parametrize("limit", [{"max_p50_ms": 99}, {"max_memory_mb": 99}, {"min_snr": 5}])
def test_only_a_limit_on_the_tasks_accuracy_replaces_it(tmp_path, limit):
    assert chosen(judge(race(tmp_path, lost=45), **limit)) == ["a fp32"]


@pytest.mark.parametrize("snr_db", [130, 70])
def test_the_model_as_it_is_keeps_it_on_however_few_items(tmp_path, snr_db):
    result = judge(write(tmp_path, [made("a fp32", 10, items=20, snr_db=snr_db)]))
    assert result.rows[0].fit_to_ship


@pytest.mark.parametrize(("lost", "wanted"), [(50, "a int8"), (51, "a fp32")])
def test_without_labels_the_estimated_agreement_must_reach_095(tmp_path, lost, wanted):
    assert chosen(judge(race(tmp_path, labelled=False, lost=lost))) == [wanted]


@pytest.mark.parametrize(
    ("name", "reference", "value", "wanted"),
    [
        ("m:r2", 1.0, -1.1, "a fp32"),
        ("m:loss", -2.0, -2.03, "a fp32"),
        ("m:loss", -2.0, -2.01, "a int8"),
        ("m:loss", -2.0, -1.0, "a int8"),
        ("mae", 2.0, 2.03, "a fp32"),
        ("mae", 2.0, 1.9, "a int8"),
    ],
)
def test_it_covers_any_metric_whichever_way_is_better(tmp_path, name, reference, value, wanted):
    def metric(value):
        change = value - reference
        return Metric(value, reference, change - 0.005, change + 0.005, name, 1000)

    run = race(tmp_path, False, exact_metric=metric(reference), metric=metric(value))
    assert chosen(judge(run)) == [wanted]
    assert chosen(judge(run, max_metric_drop=2.2)) == ["a int8"]
    assert chosen(judge(run, max_metric_drop=0.02)) == [wanted]


@pytest.mark.parametrize(("neighbours", "kept"), [(0.96, True), (0.9, False)])
def test_an_embedder_is_held_to_its_neighbours(neighbours, kept):
    vectors = np.random.default_rng(0).standard_normal((50, 32))
    row = row_of(
        [Output("v", "vector", 32, form="embedding")],
        [vectors],
        [vectors * 1.01],
        metric=Metric(0.999, 1, -0.002, 0, "cosine", 50, same_neighbours=neighbours),
        task=Task(TaskKind.EMBEDDING, ("v",), "cosine"),
    )
    assert ("nearest neighbours is 0.900" not in reasons(row)) is kept is (not reasons(row))


@pytest.mark.parametrize(
    ("items", "lost", "ruled_out"), [(12, 11, True), (12, 8, False), (9, 9, False)]
)
def test_a_class_that_is_shown_to_lose_over_half_rules_it_out(items, lost, ruled_out):
    labels = np.array([1] * items + [0] * 2000)
    row = classifier_row(labels, labels, np.where(np.arange(len(labels)) < lost, 0, labels))
    for flags in ({}, {"max_top1_drop": "5pt"}, {"min_agreement": 0.9}):
        assert bool(reasons(row, **flags)) is ruled_out
    assert not reasons(row, max_top1_drop="100pt")


@pytest.mark.parametrize(
    ("seen", "said"), [(("Good",), True), (CLASSES, False), (None, False), (("train",), False)]
)
def test_it_says_if_calibration_is_known_to_have_lacked_that_class(seen, said):
    labels = np.array([1] * 12 + [0] * 288)
    calibration = Prepared("user", 100, 0, labels_seen=seen)
    text = reasons(classifier_row(labels, labels, 0 * labels, calibration=calibration))
    assert "'defect' it keeps 0 of the reference's 12" in text and "accepts it" not in text
    assert ("calibration had no item of that class" in text) is said


def test_a_detector_that_loses_a_class_is_ruled_out_too():
    outputs = [np.random.default_rng(0).standard_normal((500, 6, 6))]
    counts = (ClassCount(0, 480, 900, 900), ClassCount(1, 15, 20, 1))
    row = row_of(
        [Output("y")],
        outputs,
        [outputs[0] * 1.01],
        metric=Metric(0.5, 0.5, -0.01, 0.01, "map", 500, by_class=counts),
        task=Task(TaskKind.DETECTION, ("y",), "map", CLASSES),
        evaluation=Prepared("user", 500, 500, kind=TaskKind.DETECTION),
    )
    assert reasons(row) == "in the class 'defect' it keeps 1 of the reference's 20 right answers"


@pytest.mark.parametrize(
    ("precision", "varies", "wanted_db"),
    [("int8", 1, 20), ("fp16", 1, 20), ("fp32", 1, 80), ("int8", 0, 80)],
)
def test_an_offset_is_no_signal_to_a_reduced_precision(precision, varies, wanted_db):
    expected = 1000 + varies * np.tile([[-1.0, 3], [1, 1]], (20, 1))
    row = row_of([Output("y")], [expected], [expected + 0.1], precision=precision)
    assert row.snr_db == pytest.approx(wanted_db, abs=0.05)


def test_a_cell_that_gives_only_the_offset_is_wrong():
    expected = 1013 + np.random.default_rng(0).standard_normal((40, 1))
    row = row_of([Output("y", form="logit")], [expected], [np.full_like(expected, 1013)])
    assert row.status == "wrong" and "as large as all that varies" in row.reason


def test_outputs_that_nothing_scores_keep_fp32_until_a_floor_is_set(tmp_path):
    run = race(tmp_path, labelled=False)
    for check in list(run.checks.values()):
        run.append(replace(check, drift=replace(check.drift, answers=None)))
    text = printed(judge(run))
    assert "ship a fp32" in text and "Faster, but not scored: a int8" in text
    assert "--metric" in text and "--min-snr" in text
    assert "ship a int8" in printed(judge(run, min_snr="30dB"))
    assert "under the floor of 31 dB" in printed(judge(run, min_snr=31))


def test_letters_that_mostly_match_are_no_score():
    letters = np.random.default_rng(0).integers(1, 30, (40, 25))
    changed = letters.copy()
    changed[:8, 0] = 0
    row = row_of([Output("letters")], [letters], [changed])
    assert row.matched == 0.992 and reasons(row).startswith("not scored: 0.8% of output 'letters'")


def test_the_best_few_classes_are_no_detections():
    scores = -np.sort(-np.random.default_rng(0).uniform(0, 1, (40, 5)))
    row = row_of([Output("top", "selection")], [scores], [scores * 0.99])
    assert row.matched == 1 and reasons(row).startswith("not scored")


def test_a_second_output_that_no_label_scores_is_named():
    labels, ages = np.arange(300) % 3, np.random.default_rng(0).uniform(20, 60, (300, 1))
    outputs, scores = [Output("y", "classes", 3), Output("age")], np.eye(3)[labels]
    row = row_of(outputs, [scores, ages], [scores * 1.1, ages + 2], labels)
    assert reasons(row).startswith("not scored: output 'age' has an SNR of 15 dB")
    assert not reasons(row, min_snr=14) and "'age'" in reasons(row, min_snr=18)


def test_one_probability_is_a_class_without_labels_too():
    odds = np.linspace(0, 1, 100)[:, None]
    row = row_of([Output("p", form="probability")], [odds], [odds + 0.1])
    assert row.agreement == 0.9 and "agreement is 0.900" in reasons(row)


THIRDS, RARE = np.arange(300) % 3, np.array([1] * 10 + [0] * 990)


@pytest.mark.parametrize(
    ("labels", "answers", "doubt"),
    [
        (THIRDS, THIRDS, None),
        (THIRDS, (THIRDS + 1) % 3, "scores 0.0%, near chance (33.3%)"),
        (THIRDS, np.random.default_rng(0).permutation(THIRDS), "near chance"),
        (RARE, 0 * RARE, "scores 99.0%, or 50.0% in the mean over the classes, near chance"),
        (RARE, np.array([1] * 30 + [0] * 970), None),  # it finds all ten, with false alarms
        (THIRDS[:3], np.array([0, 1, 1]), "too few items"),
        (0 * THIRDS, 0 * THIRDS, "of one class"),
        (None, THIRDS, None),
        (None, 0 * THIRDS, "gives all 300 items the same answer"),
    ],
)
def test_the_reference_must_beat_chance_or_at_least_vary(labels, answers, doubt):
    row = classifier_row(labels, answers, answers, precision="fp32")
    assert [doubt in findings.gap_text(row, gap) for gap in row.gaps] == ([True] if doubt else [])


@pytest.mark.parametrize(
    ("metric", "doubt"),
    [
        (Metric(1, 1, 0, 0, MATCHED, 0), "finds nothing"),
        (Metric(1, 1, 0, 0, MATCHED, 9), None),
        (Metric(0, 0, 0, 0, "m:right"), "score as much on the wrong items"),
        (Metric(0.3, 0.3, 0, 0, "m:right", shuffled=0.4), "score as much on the wrong items"),
        (Metric(0, 0, 0, 0, "m:loss", shuffled=-0.9), None),
    ],
)
def test_so_must_a_detector_without_labels_and_a_users_metric(metric, doubt):
    outputs = [np.random.default_rng(0).standard_normal((40, 6, 6))]
    row = row_of([Output("y")], outputs, outputs, precision="fp32", metric=metric)
    assert [doubt in findings.gap_text(row, gap) for gap in row.gaps] == ([True] if doubt else [])


def test_a_reference_that_scores_nothing_gets_no_ship_and_no_command_to_deploy(tmp_path):
    text = printed(judge(write(tmp_path, [made("a fp32", 10, right=0)])))
    assert "fastest is a fp32" in text and "ship" not in text and "near chance" in text


def test_outputs_that_never_change_do_not_vary():
    row = row_of([Output("y")], [np.ones((30, 4, 4))], [np.ones((30, 4, 4))], precision="fp32")
    assert "the same answer" in findings.gap_text(row, row.gaps[0])


@pytest.mark.parametrize(
    ("flags", "guessed"),
    [
        ({}, ["resize", "mean", "std"]),
        ({"interpolation": "bicubic", "channels": "bgr"}, ["resize", "mean", "std"]),
        ({"resize": "stretch"}, ["mean", "std"]),
        ({"crop": "0.9", "mean": ["0.5"]}, ["std"]),
        ({"resize": "stretch", "scale": "1"}, ["mean", "std"]),
        ({"resize": "stretch", "mean": ["0.5"], "std": ["0.25"]}, []),
        ({"preprocess": "mine:prepare"}, []),
    ],
)
def test_without_labels_each_part_that_is_still_a_guess_bars_ship(tmp_path, flags, guessed):
    cells, request = [made("a fp32", 10)], {"data": "photos"} | flags
    run = write(tmp_path / "a", cells, labelled=False, request=request, **GUESSED)
    result = judge(runs.as_format_1(run))  # whose flags alone say what was given
    assert [gap.flag for gap in result.rows[0].gaps] == guessed
    assert ("fastest is" in printed(result)) is bool(guessed)
    if guessed:
        assert next_command(result)[-1] == "--std=YOUR_STD"
    assert "ship a fp32" in printed(judge(write(tmp_path / "b", cells, request=request, **GUESSED)))


def test_a_scale_alone_settles_the_mean_and_a_made_up_input_is_a_guess():
    plain = Preprocess("stretch", scale=255, mean=(0,), std=(1,))
    given = {"preprocess": plain, "preprocess_given": ("resize", "scale")}
    model = replace(runs.MANIFEST, **GUESSED | given)
    assert model.guessed_preprocessing == {}
    model = replace(model, inputs=(*model.inputs, Input("zoom", "float32", (1,))))
    assert model.guessed_preprocessing == {"preprocess": "the value of 'zoom'"}


def test_a_bit_depth_that_does_not_fit_is_a_guess():
    data = Prepared("user", 300, 0, guesses={"bit-depth": "the bit depth (16)"})
    (gap,) = classifier_row(None, THIRDS, THIRDS, precision="fp32", evaluation=data).gaps
    assert gap.flag == "bit-depth"


def test_a_column_of_text_that_was_not_read_bars_ship():
    data = Prepared("user", 300, 300, unread_texts=("query",))
    row = classifier_row(THIRDS, THIRDS, THIRDS, precision="fp32", evaluation=data)
    assert row.gaps == (Unexamined("texts", ("query",)),)
    assert "'query'" in findings.gap_text(row, row.gaps[0])


@pytest.mark.parametrize(
    ("device", "own_mb", "all_mb", "miss"),
    [
        ("cpu", None, None, None),
        ("cuda", 400, 9000, None),
        ("cuda", 900, 900, "memory peaks at 950 MB, 900 on the GPU, past the limit of 500 MB"),
        ("cuda", None, 300, None),
        ("cuda", None, 9000, "cannot be checked"),
        ("npu", None, None, "cannot be checked"),
    ],
)
def test_a_limit_on_memory_counts_the_devices_too(device, own_mb, all_mb, miss):
    row = classifier_row(THIRDS, THIRDS, THIRDS, precision="fp32")
    row = replace(row, device=device, gpu_memory_mb=own_mb, gpu_memory_all_mb=all_mb)
    found = [miss in findings.reasons(row, [v]) for v in violations(row, Goal(max_memory_mb=500))]
    assert found == ([True] if miss else [])


def test_an_older_runs_snr_is_kept():
    drift = runs.check(runs.cell("a", "int8"), 60).drift
    assert drift.on_what_varies().outputs == (OutputDrift("y", 60, 0.01),)
