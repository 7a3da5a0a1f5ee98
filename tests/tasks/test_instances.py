"""Masks, keypoints, crowded pictures and missing classes, against pycocotools' usual calls."""

import contextlib
import io
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from infer_bench import UsageError
from infer_bench.commands.compare import differences
from infer_bench.core.task import BoxRules, Task, TaskKind
from infer_bench.standalone.task_runner import decoding
from infer_bench.standalone.task_runner.masks import run_lengths
from infer_bench.tasks.class_matching import match_classes
from tests import graphs, scenes
from tests.models.test_ultralytics import constant, described
from tests.scoring import Scored

IDS, SEEDS = (3, 7), range(1, 21)
LETTERBOX = {"resize": "letterbox"}


def by_pycocotools(file, found, kind, **settings):
    from pycocotools import mask
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    results = []
    for index, name in enumerate(found.items.names()):
        for box in found.answer(index, 0.01).boxes:
            entry = {"image_id": int(name[:4]), "category_id": IDS[box.index], "score": box.score}
            if kind == "segm":
                entry["segmentation"] = mask.encode(np.asfortranarray(box.mask, "u1"))
            elif kind == "keypoints":
                entry["keypoints"] = box.keypoints.ravel().tolist()
            else:
                entry["bbox"] = [*box.corners[:2], *np.subtract(box.corners[2:], box.corners[:2])]
            results.append(entry)
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(file)
        evaluation = COCOeval(coco, coco.loadRes(results), kind)
        vars(evaluation.params).update(settings)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


def labelled(folder, fields):
    data, random = scenes.write(folder / "set", SEEDS), np.random.default_rng(0)
    coco = json.loads((data / "val.json").read_text()) | {"info": {}}
    for each in coco["annotations"]:
        each |= {"area": 200, "iscrowd": 0} | fields(random, np.array(each["bbox"][:2]) + 8)
    (data / "val.json").write_text(json.dumps(coco))
    return data / "images" / "val", data / "val.json"


def test_mask_map_is_pycocotools(tmp_path):
    def outline(random, centre):
        if random.random() < 0.2:
            crowd = np.zeros((scenes.HEIGHT, scenes.WIDTH), bool)
            crowd[:, : centre[0] + 4] = True
            runs = {"size": crowd.shape, "counts": run_lengths(crowd).tolist()}
            return {"iscrowd": 1, "segmentation": runs}
        corners = centre + 8 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
        points = corners + random.normal(0, 2, (4, 2))
        halves = [points[:3], points[[2, 3, 0]]] if random.random() < 0.5 else [points]
        return {"segmentation": [each.ravel().tolist() for each in halves]}

    file = scenes.detector(tmp_path / "m.onnx", 84, lambda x, y: [x * 0 + 1, -x / 16], True)
    pictures, labels = labelled(tmp_path, outline)
    found = Scored(described(file, "segment"), pictures, labels)
    assert 0.2 < found.score() < 0.8
    assert found.score() == pytest.approx(by_pycocotools(labels, found, "segm"), abs=1e-9)


def test_pose_map_is_pycocotools(tmp_path):
    def keypoints(random, centre):
        seen = random.integers(3, size=(17, 1)) * (random.random() > 0.15)
        points = np.hstack([(centre + random.normal(0, 0.8, (17, 2))) * (seen > 0), seen])
        return {"keypoints": points.ravel().tolist(), "num_keypoints": int(np.sum(seen > 0))}

    file = scenes.detector(tmp_path / "m.onnx", extra=lambda x, y: [x, y, x * 0 + 1] * 17)
    pictures, labels = labelled(tmp_path, keypoints)
    found = Scored(described(file, "pose", kpt_shape=[17, 3]), pictures, labels)
    assert 0.2 < found.score() < 0.8
    assert found.score() == pytest.approx(by_pycocotools(labels, found, "keypoints"), abs=1e-9)


@pytest.mark.parametrize("outline", [[], [[1, 2]], [[1, 2, 3, 4, 5, 1e12]], {"size": [9, 9]}, 7])
def test_an_outline_that_cannot_be_drawn_is_named(tmp_path, outline):
    def fields(random, centre):
        return {"segmentation": outline if centre[0] > 60 else [[0, 0, 9, 0, 9, 9]]}

    file = scenes.detector(tmp_path / "m.onnx", 84, lambda x, y: [x, y], True)
    with pytest.raises(UsageError, match=r"entry \d+ of `annotations`.*`segmentation` is no list"):
        Scored(described(file, "segment"), *labelled(tmp_path, fields))


def test_a_crowded_picture_keeps_100_boxes_of_each_class(tmp_path):
    cells = np.indices((16, 15)).reshape(2, -1).T * 4
    classes = np.arange(240) % 3 == 0  # 160 of one, and 80 of the other
    rows = np.column_stack([cells, cells + 4, np.linspace(0.9, 0.3, 240), classes])
    pictures, labels = labelled(tmp_path, lambda *_: {})
    coco = json.loads(labels.read_text())
    coco["annotations"] = [
        {"id": 1000 * seed + n, "image_id": seed, "category_id": IDS[int(label)]}
        | {"bbox": [2 * x, y, 8, 4], "area": 32, "iscrowd": 0}
        for seed in SEEDS[:2]
        for n, (x, y, _, _, _, label) in enumerate(rows.tolist())
    ]
    labels.write_text(json.dumps(coco | {"images": coco["images"][:2]}))
    for picture in sorted(pictures.iterdir())[2:]:
        picture.unlink()
    found = Scored(constant(tmp_path / "m.onnx", rows), pictures, labels, head="boxes")
    assert found.score() == pytest.approx(by_pycocotools(labels, found, "bbox"))
    assert found.score() == pytest.approx((63 / 101 + 1) / 2)
    capped = Scored(tmp_path / "m.onnx", pictures, labels, head="boxes", max_detections=100)
    assert len(capped.answer(0).boxes) == 100
    assert capped.task.scoring_rules != found.task.scoring_rules


@pytest.mark.parametrize("seed", range(3))
def test_the_limit_for_a_class_applies_after_nms(seed):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 200, (900, 2))
    rows = np.column_stack(
        [corners, corners + 20, random.random(900), random.integers(3, size=900)]
    )
    survivors = decoding.select(rows, 0, 0.3, 900)
    wanted = [row for n, row in enumerate(survivors) if np.sum(survivors[:n, 5] == row[5]) < 40]
    assert np.array_equal(decoding.select(rows, 0, 0.3, 900, 40), wanted)


def test_sigmoid_logits_give_the_best_pairs_of_box_and_class():
    outputs = {"logits": np.array([[2.0, 1, 9], [-5, -6, 9]]), "boxes": np.full((2, 4), 0.5)}
    rows = decoding.HEADS["detr-sigmoid"](outputs, (8, 8), 2, 0)
    assert rows[:, 4:].ravel() == pytest.approx([0.8808, 0, 0.7311, 1], abs=1e-4)


def test_a_model_is_scored_on_the_classes_that_it_has(tmp_path):
    data = scenes.write(tmp_path / "set", SEEDS)
    (data / "data.yaml").write_text("val: images/val\nnames: [red, person, bus]")
    found = Scored(described(scenes.detector(tmp_path / "m.onnx")), data / "data.yaml")
    assert found.score() == pytest.approx(1)
    assert "on 1 of the labels' 2 classes (red), since it has none called person" in str(found.task)


@pytest.mark.parametrize(
    ("labels", "names"),
    [(["cat", "bicycle", "bus"], ["cat", "bicylce"]), (["cat", "puppy"], ["dog", "cat"])],
)
def test_a_class_that_may_have_another_name_is_not_left_out(labels, names):
    with pytest.raises(UsageError, match="no class called"):
        match_classes(labels, range(len(labels)), names, listed=False, may_lack=True)


@pytest.mark.parametrize(
    ("labels", "names", "numbering"),
    [("aba", "aba", [0, 1, 2]), ("aab", "baa", [1, 2, 0]), ("aab", "ab", [0, 0, 1])],
)
def test_repeated_names_stay_separate_classes(labels, names, numbering):
    assert match_classes([*labels], range(3), [*names], listed=False).numbering == numbering


def test_a_model_that_reduces_its_labels_is_scored_on_masks_shifted_by_one(tmp_path):
    text = """g (float[N,3,64,64] image) => (float[N,3,64,64] out) { out = Identity (image) }"""
    file = graphs.save(tmp_path / "m.onnx", text)
    model = graphs.onnx.load(file)
    model.metadata_props.add(key="infer_bench", value='{"reduces_labels": true}')
    graphs.onnx.save(model, file)
    data = scenes.write(tmp_path / "set", SEEDS[:4])
    assert Scored(file, data / "images" / "val", data / "masks" / "val").score() == 1


def test_compare_names_the_boxes_that_two_runs_kept():
    old = Task(TaskKind.DETECTION, ("y",), "map")  # as earlier releases stored it
    tasks = old, replace(old, **vars(BoxRules()))
    rows = [SimpleNamespace(task=t, metric_title="mAP", model="m", fast=None) for t in tasks]
    assert [*map(str, differences.of_rows(*rows))] == [
        "m boxes kept: 100 a picture -> 100 of each class, and 1,000 a picture"
    ]
