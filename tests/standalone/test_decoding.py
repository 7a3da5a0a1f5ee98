"""The quick ways of reading outputs give what the plain ways do."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from infer_bench.standalone.task_runner import decoding, masks
from infer_bench.standalone.task_runner.answers import Frame, Reader, Reading

SEEDS = st.integers(0, 1000)


def plain_nms(rows, threshold, iou, most):
    kept = []
    for row in sorted(rows.tolist(), key=lambda row: -row[4]):

        def is_hidden_by(other, row=row):
            width = max(min(row[2], other[2]) - max(row[0], other[0]), 0)
            height = max(min(row[3], other[3]) - max(row[1], other[1]), 0)
            areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (row, other))
            return other[5] == row[5] and width * height / (areas - width * height) > iou

        if row[4] > threshold and not any(map(is_hidden_by, kept)):
            kept.append(row)
    return kept[:most]


@given(SEEDS, st.sampled_from([0, 5, 300]), st.sampled_from([3, 1000]))
def test_nms_keeps_what_a_plain_loop_keeps(seed, count, most):
    random = np.random.default_rng(seed)
    corners, sides = random.uniform(0, 40, (count, 2)), random.uniform(10, 30, (count, 2))
    scores, classes = random.random(count), random.integers(3, size=count)
    rows = np.column_stack([corners, corners + sides, scores, classes])
    assert decoding.select(rows, 0.1, 0.4, most).tolist() == plain_nms(rows, 0.1, 0.4, most)


@given(SEEDS, st.sampled_from(["yolov5", "yolov8", "yolox"]), st.sampled_from([1, 64]))
def test_a_threshold_before_decoding_loses_no_box(seed, head, scale):
    table = np.random.default_rng(seed).random((84, 8)).astype("f4")
    table[:, :4] *= 1 if head == "yolox" else scale
    outputs = {"y": table[:, :7].T if head == "yolov8" else table}
    early, late = (decoding.HEADS[head](outputs, (64, 64), 3, limit) for limit in (0.6, -1))
    assert len(early) < len(late) == 84
    assert np.array_equal(*(decoding.select(rows, 0.6, 0.5, 100) for rows in (early, late)))


def test_a_tiny_box_among_pixels_is_not_taken_for_shares():
    table = np.array([[1, 1, 1, 1, 0.9, 1], [30, 30, 8, 8, 0.1, 1]], "f4")
    assert decoding.yolov5({"y": table}, (64, 64), 1, 0.5)[0, :4].tolist() == [0.5, 0.5, 1.5, 1.5]


@given(SEEDS, st.sampled_from([(5, 4), (57, 43)]))
def test_a_mask_is_the_best_of_the_interpolated_scores(seed, picture):
    scores = np.random.default_rng(seed).standard_normal((4, 3, 5)).repeat(3, 1).repeat(2, 2)
    y, x = np.indices(picture[::-1]) + 0.5
    places = [y * 9 / picture[1] - 0.5, x * 10 / picture[0] - 0.5]
    wanted = np.argmax([map_coordinates(s, places, order=1, mode="nearest") for s in scores], 0)
    got = masks.mask_on_picture(scores, "chw", (20, 18), (0, 0, 20, 18), picture)
    assert np.array_equal(got, wanted)


def test_a_mask_s_shares_leave_out_what_was_cropped_away():
    reader = Reader(Reading("mask", "y", head="index", input_size=(2, 2)), ["a", "b"])
    answer = reader.read(
        {"y": np.array([[0, 1], [1, 1]])}, Frame((4, 2), "crop", (-1, 0, 4, 2), (2, 2)), None
    )
    assert answer.text == "b 37.5%, a 12.5%, cropped away 50.0%"


def test_the_best_classes_keep_their_order_among_ties_and_nan():
    scores = np.array([np.nan, 2, 5, 2, -np.inf], "f4")
    answer = Reader(Reading("scores", "y"), []).read({"y": scores}, None, None)
    assert [each.index for each in answer.classes] == [2, 1, 3]


@pytest.mark.parametrize(
    ("reading", "values", "field", "wanted"),
    [
        (Reading("embedding", "y"), [1, 2.5, np.nan], "vector", [1, 2.5, None]),
        (Reading("shapes", "y"), [1, 2.5], "vector", [1, 2.5]),
        (Reading("shapes"), [1, 2.5], "outputs", {"y": [1, 2.5]}),
        (Reading("number", "y"), [-1.5], "score", -1.5),
        (Reading("number", "y"), [np.inf], "score", None),
        (Reading("logit", "y", 0.5), [2], "score", 2),
    ],
)
def test_an_answer_s_values_are_in_its_fields_and_in_valid_json(reading, values, field, wanted):
    answer = Reader(reading, []).read({"y": np.array(values, "f4")}, None, None)
    assert json.loads(json.dumps(answer.as_dict(), allow_nan=False))[field] == wanted
