"""`compare` on runs that kept each item's answer."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from infer_bench.commands.compare import report, workflow
from infer_bench.commands.compare.gate import FAIL, PASS, UNSURE, Gate
from infer_bench.commands.compare.shared_items import SharedItems
from infer_bench.config.objective import Goal
from infer_bench.core import records
from infer_bench.core.errors import UsageError
from infer_bench.core.items import Items, pack, pack_names
from infer_bench.core.manifest import Output
from infer_bench.core.task import Task, TaskKind
from infer_bench.data.inputs import FINGERPRINTS_FILE, Inputs, write_inputs, write_targets
from infer_bench.data.outputs import append_call
from infer_bench.harness.results import read
from infer_bench.reporting import terminal
from infer_bench.store.run import Run
from infer_bench.tasks import bootstrap, metric, scorers, tallies
from infer_bench.tasks.drift import AnswerLog, Comparison
from infer_bench.tasks.proportions import paired_difference
from tests import graphs, runs, scenes

CLASSES = ("ant", "bee", "cat")
CELL = runs.cell("ort")
ONE_POINT, NO_LIMIT = Gate(None, Goal(max_top1_drop=0.01)), Gate(None, Goal())
KEYS = np.arange(936)
LABELS = KEYS % 3
ANSWERS = np.where(KEYS < 78, (LABELS + 1) % 3, LABELS)  # the first 78 are wrong


def items_of(keys, labels, classes=CLASSES, prefix="item"):
    names = pack_names([f"{prefix}{key}" for key in keys])
    return Items(pack(np.array(keys, "u8")), names, pack(np.array(labels)), classes)


def checked(cell, outputs, labels, reference=None):
    comparison = Comparison([Output("y", "classes", outputs.shape[1])], True, True, AnswerLog())
    comparison.add([outputs if reference is None else reference], [outputs], labels)
    return replace(runs.check(cell), drift=comparison.result())


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A run of these checks, by cell. Each run has a model file and a data hash of its own."""
    monkeypatch.setattr("os.fsync", lambda file: None)
    monkeypatch.setattr(bootstrap, "_MOST_RESAMPLES", 100)

    def store(checks, items, task=None, **fields):
        name = f"run{len([*tmp_path.glob('run*')])}"
        run, cells = Run.create(tmp_path / name, {}, runs.MACHINE), tuple(checks)
        task = task or Task(TaskKind.CLASSIFICATION, ("y",), classes=CLASSES)
        data = records.Prepared("user", 1, 1, kind=task.kind)
        model = records.ModelRecord(cells[0].model_key, name, runs.MANIFEST, "", data, name)
        run.append(records.Plan(cells, {}))
        run.append(replace(model, task=task, items=items, **fields))
        for record in (*checks.values(), runs.block(0, {cell: [[1.0]] for cell in cells})):
            run.append(record)
        run.append(records.Quota({cells[0].group: 1}))
        return read(run)

    return store


@pytest.fixture
def classified(store):
    def classified(answers=ANSWERS, keys=KEYS, labels=LABELS, scale=1, cell=CELL, **naming):
        check = checked(cell, scale * np.eye(3, dtype="f4")[answers], labels)
        return store({cell: check}, items_of(keys, labels, **naming))

    return classified


def changed(base, new, limits=NO_LIMIT):
    (change,) = workflow.runs(base, new, limits).changes
    return change


def spoilt(count):
    """So many right answers become wrong."""
    return np.where(np.isin(KEYS, range(100, 100 + count)), (LABELS + 2) % 3, ANSWERS)


def test_another_file_with_the_same_outputs_passes_any_gate(classified):
    change = changed(classified(), classified(), Gate(None, Goal(max_top1_drop=0)))
    assert (change.verdict, change.accuracy.same_outputs) == (PASS, True)


def test_the_same_answers_from_other_outputs_keep_an_interval(classified):
    change = changed(classified(), classified(scale=2), ONE_POINT)
    assert change.verdict == PASS
    assert change.accuracy.top1.low == pytest.approx(paired_difference(0, 0, 936).low)


def test_the_interval_is_that_of_the_items_gained_and_lost(classified):
    answers = np.where(KEYS < 4, LABELS, spoilt(30))
    change = changed(classified(), classified(answers), ONE_POINT)
    assert vars(change.accuracy.top1) == pytest.approx(vars(paired_difference(4, 30, 936)))
    assert change.verdict == FAIL


def test_changed_items_are_listed_by_name_and_class_with_the_worse_first(classified):
    answers = np.where(KEYS == 0, 0, np.where(KEYS == 1, 0, spoilt(1)))
    found = workflow.runs(classified(), classified(answers, prefix="new"), NO_LIMIT)
    (cell,) = json.loads(report.as_json(found))["cells"]
    assert [list(item.values()) for item in cell["changed_items"]] == [
        ["new100", "item100", "bee", "bee", "ant", "worse"],
        ["new0", "item0", "ant", "bee", "ant", "better"],
        ["new1", "item1", "bee", "cat", "ant", "other"],
    ]
    assert "new100  bee    bee   ant  worse" in terminal.render(report.sections(found))


def test_order_and_names_do_not_matter(classified):
    order = np.random.default_rng(0).permutation(936)
    shuffled = classified(spoilt(30)[order], KEYS[order], LABELS[order], prefix="other")
    wanted = changed(classified(), classified(spoilt(30))).accuracy.top1
    assert changed(classified(), shuffled).accuracy.top1 == wanted


def test_classes_in_another_order_are_matched_by_name(classified):
    reverse = classified(2 - ANSWERS, labels=2 - LABELS, classes=CLASSES[::-1])
    accuracy = changed(classified(), reverse).accuracy
    assert (accuracy.top1.value, accuracy.changed, accuracy.items.relabelled) == (0, (), 0)


def test_the_same_outputs_under_a_wrong_class_order_are_a_loss(classified):
    misread = classified(labels=2 - LABELS, classes=CLASSES[::-1])
    assert changed(classified(), misread, ONE_POINT).verdict == FAIL


def test_relabelled_items_are_counted_and_left_out(classified):
    mended = np.where(KEYS < 78, ANSWERS, LABELS)  # the labels now follow the model
    accuracy = changed(classified(), classified(labels=mended)).accuracy
    assert (accuracy.top1.value, accuracy.items.relabelled, accuracy.items.labelled) == (0, 78, 858)


def test_a_set_without_its_hard_items_is_no_gain(classified):
    change = changed(classified(), classified(ANSWERS[78:], KEYS[78:], LABELS[78:]), ONE_POINT)
    assert (change.accuracy.top1.value, change.accuracy.items.shared) == (0, 858)
    assert change.verdict == PASS


@pytest.mark.parametrize(("lost", "wanted"), [(0, UNSURE), (50, FAIL)])
def test_a_small_overlap_can_fail_a_gate_but_not_pass_it(classified, lost, wanted):
    part = classified(spoilt(lost)[:400], KEYS[:400], LABELS[:400])
    assert changed(classified(), part, ONE_POINT).verdict == wanted


def test_sets_with_nothing_in_common_are_not_compared(classified):
    change = changed(classified(), classified(keys=KEYS + 1000), ONE_POINT)
    assert (change.verdict, change.accuracy) == (UNSURE, None)


def test_duplicates_do_not_narrow_the_interval(classified):
    def thrice(answers):
        return classified(*(np.tile(each, 3) for each in (answers, KEYS, LABELS)))

    once = changed(classified(), classified(spoilt(9))).accuracy.top1
    found = changed(thrice(ANSWERS), thrice(spoilt(9))).accuracy
    assert vars(found.top1) == pytest.approx(vars(once))
    assert found.items.repeated == 2 * 936


ITEMS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1, max_size=20)


@given(ITEMS, ITEMS)
def test_each_item_is_paired_once_and_with_its_own_label_where_it_can_be(base, new):
    found = SharedItems(*(items_of(*zip(*side, strict=True)) for side in (base, new)), True)

    def in_common(ours, theirs):
        return sum(min(ours.count(each), theirs.count(each)) for each in set(ours))

    assert len(set(found.base)) == len(set(found.new)) == found.counts.shared
    assert [base[n][0] for n in found.base] == [new[n][0] for n in found.new]
    assert found.counts.shared == in_common(*([key for key, _ in side] for side in (base, new)))
    assert found.counts.labelled == in_common(base, new)


def test_a_run_without_answers_is_compared_by_its_counts(store):
    check = checked(CELL, np.eye(3)[ANSWERS], LABELS)
    old = store({CELL: replace(check, drift=replace(check.drift, by_item=None))}, None)
    new = store({CELL: check}, items_of(KEYS, LABELS), evaluation_hash="run0")
    change = changed(old, new, ONE_POINT)
    assert (change.verdict, change.accuracy.changed) == (UNSURE, None)


def test_damaged_answers_get_one_message(store):
    items = items_of(KEYS, LABELS)
    cut = store({CELL: checked(CELL, np.eye(3)[ANSWERS], LABELS)}, replace(items, keys="eJw="))
    with pytest.raises(UsageError, match="Copy the run again"):
        Run(cut.folder)


def test_a_quantised_file_cannot_vouch_for_its_own_agreement(store, classified):
    cell, manifest = runs.cell("ort", "int8", "q"), replace(runs.MANIFEST, stored_precision="int8")
    check = checked(cell, np.eye(3)[spoilt(300)], LABELS)
    quantised = store({cell: check}, items_of(KEYS, LABELS), manifest=manifest)
    assert changed(classified(), quantised, Gate(None, Goal(min_agreement=0.9))).verdict == UNSURE
    assert changed(classified(), quantised, ONE_POINT).verdict == FAIL


@pytest.fixture
def with_variants(store):
    """`good` runs on both engines, and `bad` on OpenVINO alone."""
    cells = [runs.cell(e, p) for e in ("torch", "ort", "openvino") for p in ("int8", "fp32")]
    cells += [replace(runs.cell(e, "int8"), model_variant="good") for e in ("ort", "openvino")]
    cells += [replace(runs.cell("openvino"), model_variant="bad")]
    reference, labels = np.eye(3)[ANSWERS], LABELS
    checks = {
        cell: checked(
            cell, np.eye(3)[spoilt(40 * (cell.model_variant == "bad"))], labels, reference
        )
        for cell in cells
    }
    return store(checks, items_of(KEYS, labels))


@pytest.mark.parametrize(
    ("base", "new", "wanted"),
    [
        ("original", "good", [f"{e} fp32: {e} int8 of good" for e in ("ort", "openvino")]),
        ("good", "bad", ["openvino int8 of good: openvino fp32 of bad"]),
        ("ort", "good", ["ort fp32: ort int8 of good"]),
        ("int8,ort", "good", ["ort int8: ort int8 of good"]),
        ("torch,original", "openvino,bad", ["torch fp32: openvino fp32 of bad"]),
        ("ort,good", "openvino,good", ["ort int8 of good: openvino int8 of good"]),
        ("ort,fp32", "int8", ["ort fp32: ort int8"]),
        ("openvino", "ort", [f"openvino {p}: ort {p}" for p in ("int8", "fp32", "int8 of good")]),
    ],
)
def test_base_and_new_take_variants_alone_or_with_other_names(with_variants, base, new, wanted):
    changes = workflow.within(with_variants, base, new, NO_LIMIT).changes
    assert [f"{each.base.rival_name}: {each.new.rival_name}" for each in changes] == wanted


@pytest.mark.parametrize(
    ("base", "new", "message"),
    [
        ("original", "god", "Did you mean 'good'"),
        ("good", "good", "both 'good'"),
        ("original", "good,bad", "two of one kind"),
        ("ort", "int8", "not of one kind"),
    ],
)
def test_names_that_select_no_two_sides_are_refused(with_variants, base, new, message):
    with pytest.raises(UsageError, match=message):
        workflow.within(with_variants, base, new, NO_LIMIT)


@pytest.mark.parametrize(("variant", "wanted"), [("good", PASS), ("bad", FAIL)])
def test_a_variant_is_gated_on_its_answers(with_variants, variant, wanted):
    assert workflow.within(with_variants, "original", variant, ONE_POINT).verdict == wanted


def test_two_runs_pair_each_variant_with_itself(with_variants):
    changes = workflow.runs(with_variants, with_variants, ONE_POINT).changes
    assert [each.new.cell for each in changes] == [row.cell for row in with_variants.rows]
    assert all(each.base.cell == each.new.cell for each in changes)


OWN_METRIC = """
import numpy as np
def first(outputs, items):
    return np.mean([each["y"][0] for each in outputs])
"""
RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.random((80, 3)) < 0.4
SCORES = (TRUTH + RANDOM.normal(0, 0.4, (80, 3))).astype("f4")
NOISY = (SCORES + RANDOM.normal(0, 0.5, (80, 3))).astype("f4")


@pytest.fixture
def scored(store, tmp_path):
    """A run whose cell gave `outputs` where the reference gave SCORES, on some of the items."""

    def scored(name, outputs, taken=range(80)):
        taken, folder = list(taken), tmp_path / f"data{len([*tmp_path.glob('data*')])}"
        folder.mkdir()
        model = replace(runs.MANIFEST, outputs=(Output("y", "vector", 3),))
        write_inputs(folder, model.inputs, ((f"item{n}", -1, {"x": [0] * 4}) for n in taken))
        np.save(folder / FINGERPRINTS_FILE, np.array(taken, "u8"))
        write_targets(folder, (np.flatnonzero(TRUTH[n]) for n in taken))
        kind = TaskKind.EMBEDDING if name == "cosine" else TaskKind.MULTI_LABEL
        inputs, task = Inputs(folder, model.inputs), Task(kind, ("y",), name, CLASSES)
        files = folder / "reference", folder / "actual"
        for file, values in zip(files, (SCORES[taken], outputs[taken]), strict=True):
            if name == "own":
                with file.open("wb") as stream:
                    append_call(stream, [values])
            else:
                scorer = scorers.scorer_for(task, model, inputs)
                scorer.add(0, [values])
                scorer.save(file)
        if name == "own":
            (tmp_path / "paired_metric.py").write_text(OWN_METRIC)
            function, data = f"{tmp_path}/paired_metric.py:first", records.Prepared("user", 1, 1)
            found, task = (
                metric.score(function, model, data, folder, *files),
                replace(task, metric=None),
            )
        else:
            found = scorers.score_saved(task, model, folder, *files)
        check = replace(checked(CELL, outputs[taken], inputs.labels), metric=found)
        return store({CELL: check}, inputs.as_record(CLASSES), task, hash="one file")

    return scored


@pytest.mark.parametrize("name", ["map", "cosine", "own"])
def test_a_metric_is_paired_across_runs_as_a_sweep_pairs_it_with_the_reference(scored, name):
    (wanted,) = scored(name, NOISY).rows
    found = changed(scored(name, SCORES), scored(name, NOISY, reversed(range(80)))).accuracy.metric
    assert vars(found) == pytest.approx(vars(wanted.metric_change), abs=1e-6)
    assert found.low < found.value < found.high


@pytest.mark.parametrize("name", ["map", "cosine"])
def test_a_built_in_metric_is_taken_on_the_items_in_common(scored, name):
    (wanted,) = scored(name, NOISY, range(20, 60)).rows
    found = changed(scored(name, SCORES, range(60)), scored(name, NOISY, range(20, 80))).accuracy
    assert found.metric.value == pytest.approx(wanted.metric_change.value, abs=1e-6)


def test_a_function_of_the_whole_set_needs_the_whole_set(scored):
    limit = Gate(None, Goal(max_metric_drop=1))
    change = changed(scored("own", SCORES), scored("own", NOISY, range(70)), limit)
    assert (change.verdict, change.accuracy.metric) == (UNSURE, None)


def test_a_multi_label_item_is_listed_with_its_best_classes(scored):
    index = next(n for n, row in enumerate(TRUTH) if row.tolist() == [True, False, False])
    before, after = SCORES.copy(), SCORES.copy()
    before[index], after[index] = (1, 0, 0), (0, 0, 1)
    (item,) = changed(scored("map", before), scored("map", after)).accuracy.changed
    assert (item.name, item.label, item.new, item.effect) == (f"item{index}", "ant", "cat", "worse")


def test_miou_is_paired_from_each_picture_s_pixel_counts(store):
    def segmented(shared):
        counts = {0: np.array([[0, 90, 90], [1, 10, 10]]), 1: np.array([[2, shared, 100]])}
        score = records.Metric(1, 1, 0, 0, "miou", 2, by_item=tallies.packed(counts, 2))
        check = replace(
            checked(CELL, np.full((2, 1), shared / 1), np.array([-1, -1])), metric=score
        )
        task = Task(TaskKind.SEGMENTATION, ("y",), "miou", CLASSES)
        return store({CELL: check}, items_of([0, 1], [7, 8]), task)

    accuracy = changed(segmented(100), segmented(40)).accuracy
    assert accuracy.metric.value == pytest.approx(-0.6 / 3)
    assert [(i.name, i.label, i.new) for i in accuracy.changed] == [("item1", "cat", "IoU 0.40")]


QUICK = ("--engine", "ort", "--fp32", "--batch", 4, "--threads", 1)


def test_a_doc_string_and_renamed_pictures_pass_a_gate_from_a_copy_of_the_records(cli):
    model = onnx.load(graphs.classifier(cli.folder / "first.onnx"))
    model.doc_string = "the same weights"
    onnx.save(model, cli.folder / "second.onnx")
    pixels = np.random.default_rng(0).integers(256, size=(30, 16, 16, 3), dtype="u1")
    for n, picture in enumerate(pixels):
        for file in (f"a/{n % 10}/{n:02}.png", f"b/{n % 10}/{99 - n}.png"):
            (cli.folder / file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(cli.folder / file)
    (cli.folder / "b/0/00.png").write_text("no picture")
    cli.sweep("--model", "first.onnx", "--data", "a", "--calib", "a", *QUICK)
    base = cli.run
    cli.sweep("--model", "second.onnx", "--data", "b", "--calib", "a", *QUICK)
    (copy := cli.folder / "copy").mkdir()
    for name in ("run.json", "records.jsonl"):  # all that comes back from a board
        shutil.copy(cli.run / name, copy)
    finished = cli("compare", base, copy, "--max-top1-drop", "1pt", "--json")
    (cell,) = json.loads(finished.out)["cells"]
    assert (finished.status, cell["changed_items"], cell["items"]["labelled"]) == (0, [], 30)


def test_a_detector_that_lost_a_class_is_paired_with_its_original(cli):
    scenes.write(cli.folder / "set", [n for n in range(30) if n % 7])  # empty ones are duplicates
    model = onnx.load(scenes.detector(cli.folder / "detector.onnx"))
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "b")
    bias.CopyFrom(onnx.numpy_helper.from_array(np.array([-10, -99], "f4"), "b"))
    onnx.save(model, cli.folder / "blind.onnx")
    data = ("--data", "set/data.yaml", "--resize", "letterbox")
    _, blind = cli.sweep("--model", "detector.onnx", "--variant", "blind=blind.onnx", *data, *QUICK)
    found = workflow.within(read(Run(cli.run)), "original", "blind", NO_LIMIT).changes[0].accuracy
    wanted = (-0.5, blind["metric_delta_lo"], blind["metric_delta_hi"])
    assert tuple(vars(found.metric).values()) == pytest.approx(wanted)
    assert {(i.label, i.base, i.new) for i in found.changed} == {("green", "AP 1.00", "AP 0.00")}
