"""Boxes beside scores in one tensor, and detections that come in no fixed order or number."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from infer_bench.core.manifest import Output
from tests import graphs, scenes
from tests.judging import drift_of, judged

ROWS = [Output("detections", "selection")]
seeds = st.integers(0, 2**32 - 1)
layouts = pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)], ids=["BNC", "BCN"])


def candidates(side=640, classes=3, extra=0):
    """A detector's raw output: a box, its scores, and perhaps a mask's coefficients."""
    random = np.random.default_rng(0)
    boxes, scores = random.uniform(0, side, (2, 300, 4)), random.random((2, 300, classes)) ** 4
    return np.concatenate([boxes, scores, random.normal(0, 2, (2, 300, extra))], 2).astype("f4")


def calls(axes, expected, actual):
    return [([expected.transpose(axes)], [actual.transpose(axes)])]


@layouts
@pytest.mark.parametrize(
    ("side", "classes", "extra"), [(640, 3, 0), (640, 80, 0), (640, 1, 32), (160, 3, 0)]
)
def test_scores_flattened_by_the_boxes_scale_are_wrong(axes, side, classes, extra):
    expected, step = candidates(side, classes, extra), side / 255
    pair = calls(axes, expected, np.round(expected / step) * step)
    assert drift_of([Output("y")], pair).outputs[0].snr_db > 40
    status, reason = judged([Output("y")], pair)
    assert status == "wrong"
    assert "scores (0 to 1)" in reason


@layouts
def test_scores_with_a_scale_of_their_own_are_ok(axes):
    expected, steps = candidates(), np.array([640] * 4 + [1] * 3, "f4") / 255
    assert (
        judged([Output("y")], calls(axes, expected, np.round(expected / steps) * steps))[0] == "ok"
    )


def test_a_feature_map_s_quiet_channels_are_not_scores():
    peaks = np.geomspace(0.5, 30, 64)
    expected = (np.random.default_rng(0).random((2, 50, 64)) * peaks).astype("f4")
    (output,) = drift_of([Output("y")], [([expected], [np.round(expected)])]).outputs
    assert output.score_snr_db is None


def detections(seed, count=8):
    """Rows of corners, score and class, best first."""
    random = np.random.default_rng(seed)
    corner, size = random.uniform(0, 500, (count, 2)), random.uniform(40, 140, (count, 2))
    scores = np.sort(random.uniform(0.6, 1, count))[::-1]
    return np.column_stack([corner, corner + size, scores, random.integers(80, size=count)])


def in_one(rows):
    return [rows]


def batched(rows):
    return [rows[None]]


def twice_batched(rows):
    return [rows[None, None]]


def apart(rows):
    return [rows[:, :4], rows[:, 4], rows[:, 5].astype("i8")]


def apart_and_batched(rows):
    return [*(part[None] for part in apart(rows)), np.array([len(rows)])]


def normalised(rows):
    return [rows[:, :4] / 640, *apart(rows)[1:]]


FORMS = [in_one, batched, twice_batched, apart, apart_and_batched, normalised]
forms = pytest.mark.parametrize("form", FORMS)


def status(form, expected, actual, precision="int8"):
    names = ["boxes", "scores", "labels", "count"][: len(form(expected))]
    outputs = [Output(name, "selection") for name in names]
    return judged(outputs, [(form(expected), form(actual))], precision, per_item=False)[0]


@given(seeds, st.sampled_from(FORMS), st.integers(1, 12))
def test_the_same_detections_in_another_order_are_ok(seed, form, count):
    expected = detections(seed, count)
    assert status(form, expected, np.random.default_rng(seed).permutation(expected), "fp32") == "ok"


@given(seeds, st.sampled_from(FORMS), st.integers(0, 12))
def test_jitter_and_one_more_doubtful_detection_are_ok(seed, form, count):
    expected, doubtful = detections(seed, count), [[5, 5, 50.5, 50.5, 0.26, 1]]
    jitter = np.random.default_rng(seed).uniform(-1, 1, expected.shape) * [3, 3, 3, 3, 0.03, 0]
    actual = np.vstack([np.minimum(expected + jitter, [640] * 4 + [1, 80]), doubtful])
    assert status(form, expected, actual[::-1]) == "ok"


@forms
@pytest.mark.parametrize(
    "change",
    [[50, 0, 50, 0, 0, 0], [0, 0, 0, 0, 0, 1], [0, 0, 0, 0, -0.5, 0]],
    ids=["moved", "other class", "unsure"],
)
def test_other_detections_are_wrong(form, change):
    assert status(form, detections(0), detections(0) + change) == "wrong"


@forms
def test_lost_and_invented_detections_are_wrong(form):
    found = detections(0)
    assert status(form, found, found[:1]) == "wrong"
    assert status(form, found, found[:0]) == "wrong"
    assert status(form, found[:0], found) == "wrong"


def test_a_shift_that_int8_may_have_is_wrong_in_fp32():
    expected = detections(0) * [1, 1, 1.5, 1.5, 1, 1] + [0, 0, 60, 60, 0, 0]
    shifted = expected + np.array([20, 20, 20, 20, 0, 0])
    assert [status(in_one, expected, shifted, each) for each in ("int8", "fp32")] == ["ok", "wrong"]


def test_a_box_at_the_edge_does_not_loosen_its_class():
    expected = np.array([[0, 0, 300.5, 640, 0.9, 17]])
    assert status(in_one, expected, expected + np.array([0, 0, 0, 0, 0, 1])) == "wrong"


def test_selected_indices_must_be_equal():
    expected = np.array([[0, 0, 500], [0, 0, 900], [0, 1, 700]])
    assert status(in_one, expected, expected[::-1]) == "ok"
    assert status(in_one, expected, expected + np.array([0, 0, 3])) == "wrong"


def test_padding_after_the_detections_may_hold_anything():
    expected, actual = (np.vstack([detections(0), detections(seed, 20)]) for seed in (1, 2))
    expected[8:, 4] = actual[8:, 4] = 0
    assert judged(ROWS, [([expected[None]], [actual[None]])], "fp32")[0] == "ok"


def test_nothing_detected_on_either_side_gives_no_figure():
    none = detections(0, 0)
    (output,) = drift_of(ROWS, [([none], [none])], per_item=False).outputs
    assert (output.matched, output.snr_db) == (None, None)


def test_a_sweep_tells_flattened_scores_from_sound_ones_and_pairs_rows_after_nms(cli):
    mix = np.random.default_rng(0).dirichlet(np.ones(3 * 16) / 9, 6).reshape(6, 3, 4, 4)
    weights = {
        "both": (mix * np.reshape([640] * 4 + [1] * 2, (6, 1, 1, 1))).astype("f4"),
        "box": (640 * mix[:4]).astype("f4"),
        "score": mix[4:].astype("f4"),
        "rows": np.array([0, 6, -1]),
    }
    conv = "Conv <strides = [4,4]>"
    heads = f"b = {conv} (x, box) s = {conv} (x, score) a = Concat <axis = 1> (b, s)"
    nms = """r = Reshape (a, rows) t = Transpose <perm = [0,2,1]> (r)
        boxes = Slice (t, i0, i4, i2) scores = Slice (r, i4, i5, i1)
        kept = NonMaxSuppression <center_point_box = 1> (boxes, scores, i5, overlap, least)
        index = Gather <axis = 1> (kept, two) y = Gather <axis = 1> (t, index)"""
    weights |= {f"i{n}": np.array([n]) for n in (0, 1, 2, 4, 5)}
    weights |= {"overlap": np.float32([0.9]), "least": np.float32([0.4]), "two": np.int64(2)}
    bodies = {
        "flat.onnx": f"a = {conv} (x, both) y = Reshape (a, rows)",
        "sound.onnx": f"{heads} y = Reshape (a, rows)",
        "nms.onnx": f"{heads} {nms}",
    }
    for name, body in bodies.items():
        text = f"g (float[1,3,16,16] x) => (float[1,?,?] y) {{ {body} }}"
        graphs.save(cli.folder / name, text, **weights)
    flags = ("--engine", "ort,openvino", "--int8", "--batch", 1)
    rows = cli.sweep("--model", ",".join(bodies), *flags)
    # OpenVINO's recipe does not round the output, so there the scores survive.
    assert [row["status"] for row in rows] == ["wrong"] + ["ok"] * 5, cli.last.out
    assert rows[0]["snr_db"] > 30
    assert "scores" in rows[0]["reason"]
    assert all(row["matched"] > 0.7 for row in rows[4:])


def test_a_sweep_matches_boxes_and_masks_to_the_model_s_classes_by_name(cli):
    """The labels count green first, and the models red."""
    data = scenes.write(cli.folder / "set", range(1, 5))
    for file in (data / "labels/val").iterdir():
        boxes = np.loadtxt(file)
        np.savetxt(file, np.column_stack([1 - boxes[:, 0], boxes[:, 1:]]))
    for file in (data / "masks/val").iterdir():
        Image.fromarray(np.uint8([0, 2, 1])[np.asarray(Image.open(file))]).save(file)
    (cli.folder / "two.txt").write_text("red\ngreen\n")
    (cli.folder / "three.txt").write_text("background\nred\ngreen\n")
    flags = ("--data", "set/data.yaml", "--engine", "ort", "--fp32", "--batch", 1, "--threads", 1)
    detector = ("--model", scenes.detector(cli.folder / "detector.onnx"), "--classes", "two.txt")
    (data / "data.yaml").write_text("val: images/val\nnames: [gren, red]\n")
    assert "--classes lacks gren ('green'?)" in cli.refuses("sweep", *detector, *flags)
    (data / "data.yaml").write_text("val: images/val\nnames: [Green, red]\n")
    segmenter = ("--model", scenes.segmenter(cli.folder / "masks.onnx"), "--classes", "three.txt")
    (row,) = cli.sweep(*segmenter, *flags, "--labels", "set/masks", "--resize", "stretch")
    assert row["metric"] > 0.9
