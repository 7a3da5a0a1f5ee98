"""Heads, geometry and metrics on arrays, against values known by other means."""

import contextlib
import io

import numpy as np
import pytest
from PIL import Image

from infer_bench import UsageError
from infer_bench.core.manifest import Input, Preprocess
from infer_bench.core.task import RESIZES
from infer_bench.standalone.picture_input import placement, to_pixels
from infer_bench.standalone.task_runner import decoding, masks
from infer_bench.tasks import heads
from infer_bench.tasks.precision_recall import BoxCurves, LabelCurves, box_tally

SIZE, CELLS = (96, 64), 96 + 24 + 6
BOX = [16, 8, 48, 24, 0.9, 2]  # of 3 classes


def dense(rows, values):
    table = np.zeros((rows, len(values)), "f4")
    table[:, :4], table[5] = (50, 30, 4, 4), values
    return table


def raw_yolox():
    table = np.zeros((CELLS, 8), "f4")
    table[:, :2] = -0.5
    table[96 + 6 + 1] = 1, 0, np.log(2), 0, 0.9, 0, 0, 1  # stride 16, row 1, column 1
    return {"output": table}


def detr(last):
    logits = np.full((10, 3 + len(last)), -30.0)
    logits[:, 3:], logits[4, 2] = last, np.log(9)
    return {"pred_boxes": np.tile([1 / 3, 1 / 4, 1 / 3, 1 / 4], (10, 1)), "logits": logits}


OUTPUTS = [
    ("yolov5", {"output0": dense(3 * CELLS, [32, 16, 32, 16, 0.9, 0, 0.1, 1])}),
    ("yolov5", {"decoded_yolox": dense(CELLS, [32, 16, 32, 16, 0.9, 0, 0.1, 1])}),
    ("yolov8", {"output0": dense(CELLS, [32, 16, 32, 16, 0, 0.1, 0.9]).T}),
    ("yolov8", {"transposed": dense(CELLS, [32, 16, 32, 16, 0, 0.1, 0.9])}),
    (
        "yolov8",
        {
            "output0": dense(CELLS, [32, 16, 32, 16, 0, 0.1, 0.9, 5, 5]).T,
            "prototypes": np.zeros((2, 16, 24)),
        },
    ),
    ("yolox", raw_yolox()),
    ("detr", detr([0])),
    ("detr", detr([])),
    ("boxes", {"output0": np.array([BOX, [0] * 6])}),
    ("boxes", {"labels": np.array([2]), "boxes": np.array([BOX[:4]]), "scores": np.array([0.9])}),
    ("boxes", {"dets": np.array([BOX[:5]]), "labels": np.array([2])}),
]


@pytest.mark.parametrize(("head", "outputs"), OUTPUTS)
def test_each_head_finds_the_box(head, outputs):
    count = heads.class_count(head, [outputs], SIZE, 3)
    found = decoding.select(decoding.HEADS[head](outputs, SIZE, count or 0, 0.01), 0.01, 0.65, 100)
    found = found[:, :6]
    np.testing.assert_allclose(found, [BOX], atol=1e-4)


@pytest.mark.parametrize(("head", "outputs"), OUTPUTS)
def test_each_head_is_guessed(head, outputs):
    assert heads.guess([outputs], SIZE, 3) == head


def test_outputs_that_fit_no_head_get_a_question():
    with pytest.raises(UsageError, match=r"y 50x11.*--head"):
        heads.guess([{"y": np.ones((50, 11))}], SIZE, 3)


def test_a_head_that_does_not_fit_is_refused():
    with pytest.raises(UsageError, match="--head yolox does not fit"):
        heads.class_count("yolox", [{"y": np.ones((50, 8))}], SIZE, 3)


def random_boxes(random, count):
    corners = random.uniform(0, 60, (count, 2))
    return np.hstack([corners, corners + random.uniform(10, 40, (count, 2))])


def test_nms_is_torchvision_s():
    import torch
    from torchvision.ops import batched_nms

    random = np.random.default_rng(0)
    rows = np.column_stack(
        [random_boxes(random, 400), random.random(400), random.integers(3, size=400)]
    )
    table = torch.from_numpy(rows)
    kept = batched_nms(table[:, :4], table[:, 4], table[:, 5], 0.4)[:100].numpy()
    assert np.array_equal(decoding.select(rows, 0, 0.4, 100), rows[kept])


@pytest.mark.parametrize("picture", [(300, 170), (170, 300)])
@pytest.mark.parametrize("resize", RESIZES)
def test_what_is_seen_on_the_input_goes_back_to_its_place(resize, picture):
    image, steps = Image.new("RGB", picture), Preprocess(resize)
    x, y = picture[0] // 2, picture[1] // 2
    box = (x - 30, y - 20, x + 10, y + 30)
    image.paste("red", box)
    pixels = to_pixels(image, Input("x", "uint8", (3, 256, 320)), steps)
    red, where = pixels[0].astype(int) - pixels[1] > 127, placement(picture, (320, 256), steps)
    down, across = np.nonzero(red)
    seen = np.array([across.min(), down.min(), across.max() + 1, down.max() + 1])
    found = decoding.on_picture(seen, resize, (320, 256), where, picture)
    assert found == pytest.approx(box, abs=1)
    mask = masks.mask_on_picture(red, "index", (320, 256), where, picture)
    assert np.sum((mask == 1) != (np.asarray(image)[..., 0] > 0)) < 100


def test_logits_are_interpolated_as_pytorch_does():
    import torch

    logits = np.random.default_rng(0).standard_normal((5, 8, 12)).astype("f4")
    grown = torch.nn.functional.interpolate(
        torch.from_numpy(logits)[None], (50, 70), mode="bilinear"
    )
    mask = masks.mask_on_picture(logits, "chw", SIZE, (0, 0, *SIZE), (70, 50))
    assert np.array_equal(mask, grown[0].argmax(0).numpy())


def noisy_detections(seed, pictures=40):
    """With crowds, empty pictures, level scores, and a class that has no objects."""
    random, found, truths = np.random.default_rng(seed), [], []
    for count in random.integers(6, size=pictures):
        boxes, classes = random_boxes(random, count), random.integers(4, size=count)
        truths.append(np.column_stack([boxes, classes, random.random(count) < 0.15]))
        near = np.vstack([boxes, boxes, random_boxes(random, 3)])
        near += random.normal(0, 1.5, near.shape)
        labels = np.concatenate([classes, classes, random.integers(5, size=3)])
        found.append(np.column_stack([near, random.random(len(near)).round(2), labels]))
    return found, truths


def by_pycocotools(found, truths):
    """mAP and AP50, by its usual calls."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def entries(tables, first, second):
        return [
            {
                "image_id": n,
                "bbox": [a, b, c - a, d - b],
                "area": (c - a) * (d - b),
                first: e,
                second: f,
            }
            for n, table in enumerate(tables)
            for a, b, c, d, e, f in table.tolist()
        ]

    objects = entries(truths, "category_id", "iscrowd")
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": n} for n in range(len(truths))],
            "categories": [{"id": n} for n in range(80)],
            "annotations": [each | {"id": n} for n, each in enumerate(objects, 1)],
        }
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(entries(found, "score", "category_id")), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[:2].tolist()


def curves_of(found, truths):
    return BoxCurves([*map(box_tally, found, truths)])


@pytest.mark.parametrize("seed", range(3))
def test_map_is_pycocotools(seed):
    found, truths = noisy_detections(seed)
    ours = curves_of(found, truths).average_precisions(np.ones(len(found), int))
    assert [ours.mean(), ours[0]] == pytest.approx(by_pycocotools(found, truths), abs=1e-9)


def test_a_resample_s_map_is_that_of_the_drawn_pictures():
    (found, truths), random = noisy_detections(0), np.random.default_rng(1)
    for rows in found:
        rows[:, 4] = random.random(len(rows))  # level scores would rank by the order of the draw
    drawn = random.integers(40, size=40)
    ours = curves_of(found, truths).average_precisions(np.bincount(drawn, minlength=40))
    theirs = by_pycocotools([found[n] for n in drawn], [truths[n] for n in drawn])
    assert [ours.mean(), ours[0]] == pytest.approx(theirs, abs=1e-9)


def test_finding_nothing_scores_zero():
    truths = noisy_detections(0)[1]
    curves = curves_of([np.zeros((0, 6))] * 40, truths)
    assert curves.average_precisions(np.ones(40, int)).tolist() == [0] * 10


def test_multi_label_map_is_scikit_learn_s():
    from sklearn.metrics import average_precision_score

    random = np.random.default_rng(0)
    truth, weights = random.random((60, 5)) < 0.3, random.integers(3, size=60)
    scores = (truth + random.normal(size=truth.shape)).round(1)
    wanted = average_precision_score(truth, scores, sample_weight=weights)
    assert LabelCurves(scores, truth).mean_average_precision(weights) == pytest.approx(wanted)
