"""How `explain` tells and draws what changed in a detector's, segmenter's or tagger's answers."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from infer_bench.commands.explain import changed_items, errors_report
from infer_bench.commands.explain.errors_by_layer import explain_errors
from infer_bench.commands.explain.layer_errors import ClassChange, LayerErrors
from infer_bench.config import request
from infer_bench.core.manifest import Input, Manifest, Output, Preprocess
from infer_bench.core.precision import Precision
from infer_bench.core.task import Task, TaskKind
from infer_bench.data import worker_calls
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import append_call
from infer_bench.harness import planning
from infer_bench.harness.context import working_on
from infer_bench.harness.request import parse
from infer_bench.reporting import terminal
from infer_bench.standalone.task_runner import drawing
from infer_bench.tasks import answer_changes
from infer_bench.tasks.scorers import SUMMARIES_FILE, scorer_for
from tests import graphs, scenes
from tests.conftest import Cli, rows_of

NAMES = ("cat", "dog", "bird")
CAT = [0, 0, 10, 10, 0.9, 0]
RED, BLUE = (220, 30, 30), (0, 110, 255)


@pytest.mark.parametrize(
    ("expected", "actual", "text", "amount"),
    [
        ([CAT], [[0, 0, 10, 9, 0.8, 0]], "", 0),
        ([CAT], [], "lost cat", 0.9),
        ([CAT], [[0, 0, 10, 10, 0.2, 0]], "lost cat", 0.9),
        ([], [CAT, [20, 0, 30, 10, 0.5, 0]], "gained cat x2", 1.4),
        ([CAT], [[0, 0, 10, 10, 0.8, 1]], "changed cat", 0.9),
        ([CAT], [[0, 0, 10, 6, 0.9, 0]], "changed cat", 0.36),
        ([CAT], [[0, 0, 10, 10, 0.5, 0]], "changed cat", 0.4),
        ([CAT], [[20, 0, 30, 10, 0.5, 1]], "lost cat; gained dog", 1.4),
        ([[0, 0, 10, 10, 0.26, 0]], [[0, 0, 10, 10, 0.24, 0]], "", 0),
        ([[0, 0, 10, 10, 0.2, 0]], [], "", 0),
        ([CAT], [[0, 0, 10, 10, 0.6, 1], [0, 0, 10, 9, 0.9, 0]], "gained dog", 0.6),
    ],
)
def test_each_box_gets_its_fate(expected, actual, text, amount):
    pairs = answer_changes.pair_boxes(*(np.reshape(x, (-1, 6)) for x in (expected, actual)), 0.25)
    found = answer_changes.of_boxes(pairs, NAMES)
    assert (found.text, found.amount) == (text, pytest.approx(amount))


def test_a_mask_s_change_is_a_share_of_the_pixels_that_were_seen():
    found = answer_changes.of_masks(np.array([-1, 0, 0, 1, 1]), np.array([-1, 0, 2, 1, 1]), NAMES)
    assert (found.amount, found.text) == (0.25, "cat -> bird 25.0%")


def test_only_labels_that_cross_the_threshold_flip():
    found = answer_changes.of_labels(np.array([0.9, 0.4, 0.1]), np.array([0.3, 0.6, 0.4]), NAMES)
    assert (found.amount, found.text) == (pytest.approx(0.8), "lost cat; gained dog")


def test_an_embedding_s_change_is_one_less_the_cosine():
    found = answer_changes.of_embeddings(np.array([2, 0]), np.array([3, 4]))
    assert found.amount == pytest.approx(0.4)


def sources_for(folder, task, expected, actual):
    """Three grey pictures of 128 x 64, and each side's one output for them."""
    (folder / "photos").mkdir()
    for shade, name in enumerate(["a.png", "b.png", "c\n$(..\\x).png"]):
        Image.new("RGB", (128, 64), (100 + shade,) * 3).save(folder / "photos" / name)
    spec, steps = Input("x", "float32", (3, 64, 64)), Preprocess("letterbox")
    model = Manifest((spec,), (Output("y"),), 0, 0, "trained", steps)
    photos = str(folder / "photos")
    data = parse(request.normalise({"data": photos, "calib": photos})).data
    stored = worker_calls.prepare(folder, data, model, "evaluation", False).folder
    order = [name[0] for name in Inputs(stored, model.inputs).names()]
    for side, outputs in (("expected", expected), ("actual", actual)):
        (folder / side).mkdir()
        with (folder / side / "outputs.npy").open("wb") as stream:
            for initial in order:
                append_call(stream, [np.array([outputs["abc".index(initial)]], "f4")])
    files = folder / "expected/outputs.npy", folder / "actual/outputs.npy"
    return changed_items.Sources(model, task, stored, photos, *files)


@pytest.fixture
def detector(tmp_path):
    """The cell keeps a's cat, gains a dog on b, and loses the last picture's cat."""
    cat, dog, none = [8, 24, 24, 40, 0.9, 0], [40, 24, 56, 40, 0.5, 1], [0] * 6
    task = Task(TaskKind.DETECTION, ("y",), classes=NAMES, head="boxes")
    return sources_for(tmp_path, task, [[cat], [none], [cat]], [[cat], [dog], [none]])


def ranked(sources, folder):
    found = changed_items.rank(sources, changed_items.Gallery(folder / "run", "pictures", "cell"))
    drawn = [Image.open(folder / "run" / item.picture).copy() for item in found.items]
    return found, drawn


def test_pictures_rank_by_the_score_that_changed(detector, tmp_path):
    found, _ = ranked(detector, tmp_path)
    assert [item.how for item in found.items] == ["lost cat", "gained dog"]
    assert found.changes.classes == (ClassChange("cat", 2, 1, 0, 0), ClassChange("dog", 0, 0, 1, 0))


def test_lost_and_gained_boxes_are_drawn_at_their_places(detector, tmp_path):
    _, (lost, gained) = ranked(detector, tmp_path)
    # An input's pixel is 10 of a panel's. Panels are 648 apart, under a title of 30.
    assert (lost.getpixel((81, 190)), gained.getpixel((648 + 401, 190))) == (RED, BLUE)


def test_a_file_s_name_cannot_lead_out_of_the_folder(detector, tmp_path):
    found, _ = ranked(detector, tmp_path)
    assert [item.picture for item in found.items] == ["pictures/1-c-..-x.png", "pictures/2-b.png"]


@pytest.mark.parametrize("replaced", [False, True])
def test_without_the_original_the_stored_input_is_drawn_on(detector, tmp_path, replaced):
    if replaced:
        Image.new("RGB", (128, 64), "green").save(tmp_path / "photos/b.png")
    else:
        shutil.rmtree(tmp_path / "photos")
    _, (_, gained) = ranked(detector, tmp_path)
    assert gained.getpixel((5, 35)) == gained.getpixel((635, 345)) == (101, 101, 101)


def test_boxes_are_compared_past_the_raw_outputs_that_were_kept(detector):
    whole = changed_items.rank(detector, None)
    inputs = Inputs(detector.inputs, detector.model.inputs)
    inputs.has_target = lambda index: True
    for file in (detector.expected, detector.actual):
        scorer = scorer_for(detector.task, detector.model, inputs)
        with file.open("rb") as stream:
            calls = [np.load(stream) for _ in range(3)]
        for index, call in enumerate(calls):
            scorer.add(index, [call])
        scorer.save(file.with_name(SUMMARIES_FILE))
        np.save(file, calls[0])
    cut = changed_items.rank(detector, None)
    assert (cut.changes, cut.items[1].snr_db) == (whole.changes, None)


def test_a_class_has_its_colour_on_both_sides(tmp_path):
    dogs, birds = np.ones((64, 64)), np.ones((64, 64))
    birds[:, 48:] = 2
    task = Task(TaskKind.SEGMENTATION, ("y",), classes=NAMES, head="index")
    sources = sources_for(tmp_path, task, [dogs] * 3, [birds, dogs, dogs])
    found, (drawn,) = ranked(sources, tmp_path)
    assert (found.items[0].name, found.items[0].how) == ("a.png", "dog -> bird 25.0%")
    for x, index in ((600, 1), (648 + 100, 1), (648 + 600, 2)):
        blended = 0.6 * np.array(drawing.mask_colour(index)) + 0.4 * 100
        assert drawn.getpixel((x, 100)) == pytest.approx(blended, abs=2)


def test_a_tagger_s_logits_flip_at_zero(tmp_path):
    task = Task(TaskKind.MULTI_LABEL, ("y",), classes=NAMES)
    before, after = [[3, -2, 0.9]] * 3, [[3, -2, 0.1], [-1, 2, 0.9], [3, -2, 0.9]]
    (item,) = changed_items.rank(sources_for(tmp_path, task, before, after), None).items
    assert (item.name, item.how) == ("b.png", "lost cat; gained dog")


def test_long_names_fit_the_terminal(detector):
    task = replace(detector.task, classes=("\x1b[2J" + "cat " * 50, "dog"))
    found = changed_items.rank(replace(detector, task=task), None)
    items = tuple(replace(item, name="x" * 200) for item in found.items)
    errors = LayerErrors(Precision.INT8, 3, 10, None, None, items, changes=found.changes)
    text = terminal.render(errors_report.sections(errors, "net"))
    assert text.replace("\n", "").isprintable() and max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("output", "last"),
    [
        ("float[N,1] y", "b = MatMul (a, d) \n y = Sigmoid (b)"),
        ("int64[N] y", "y = ArgMax <axis = 1, keepdims = 0> (a)"),
    ],
    ids=["sigmoid", "argmax"],
)
def test_one_number_s_flips_are_named(in_folder, output, last):
    """INT8 is calibrated on positive numbers, so it reads the deciding negative ones as zero."""
    text = f"m (float[N,8] x) => ({output}) {{ a = Gemm (x, w, c) \n {last} }}"
    weights = {"w": np.eye(8, 2, dtype="f4"), "c": np.array([0.5, 0], "f4")}
    if "Sigmoid" in last:
        weights["d"] = np.array([[-1], [1]], "f4")
    graphs.save(in_folder / "m.onnx", text, **weights)
    values = np.zeros((30, 8), "f4")
    values[:4, 0] = -3
    np.savez("x.npz", x=values, labels=(values[:, 0] < 0).astype(int))
    np.save("calib.npy", np.random.default_rng(0).random((30, 8), "f4"))
    (in_folder / "names.txt").write_text("sound\ncracked\n")
    flags = {"model": "m.onnx", "data": "x.npz", "calib": "calib.npy", "classes": "names.txt"}
    given = request.normalise(flags | {"engine": "ort", "batch": 1, "threads": 1})
    with working_on(parse(given)) as context:
        found = explain_errors(context, planning.plan(context, ["int8"])[0][0])
    flips = [(item.label, item.reference, item.answer) for item in found.items]
    assert (found.flipped, flips) == (4, [("cracked", "cracked", "sound")] * 4)


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    """A detector whose INT8 is calibrated on dim pictures, and so loses every box."""
    cli = Cli(tmp_path_factory.mktemp("explained"))
    scenes.write(cli.folder / "set", range(10))
    scenes.detector(cli.folder / "detector.onnx")
    (cli.folder / "dim").mkdir()
    for n in range(3):
        Image.new("RGB", (64, 64), (10 + n, 0, 0)).save(cli.folder / "dim" / f"{n}.png")
    data = "--data set/data.yaml --calib dim --resize letterbox --metric map50"
    flags = f"--model detector.onnx {data} --engine ort --threads 1 --blocks 1 --out run"
    finished = cli("explain", *flags.split())
    assert finished.status == 0, finished.err
    cell = json.loads((cli.folder / "run/explain.json").read_text())["cells"][1]
    return cli.folder, finished.out, cell


def test_explain_gives_the_sweep_s_metric_and_interval(explained):
    folder, printed, cell = explained
    row = next(row for row in rows_of(folder / "run") if row["precision"] == "int8")
    change = {"value": -1, "low": row["metric_delta_lo"], "high": row["metric_delta_hi"]}
    assert cell["scores"] == [{"name": "map50", "value": 0, "reference": 1, "change": change}]
    assert "AP50 is 0.000 against the reference's 1.000" in " ".join(printed.split())


def test_explain_counts_lost_boxes_by_the_data_s_class_names(explained):
    labels = np.concatenate([scenes.scene(seed)[:, 4] for seed in range(10)])
    lost = {each["name"]: each["lost"] for each in explained[2]["errors"]["changes"]["classes"]}
    assert lost == dict(zip(scenes.CLASSES, np.bincount(labels), strict=True))


def test_explain_prints_the_pictures_that_it_drew(explained):
    folder, printed, _ = explained
    files = sorted(str(file.relative_to(folder)) for file in folder.glob("run/pictures/*/*"))
    assert len(files) == 4 and printed.split()[-4:] == files
