"""Boxes and masks, from the files that users have to the stored targets."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from infer_bench import UsageError
from infer_bench.config.request import DataSpec
from infer_bench.core.manifest import Input, Manifest, Output, Preprocess
from infer_bench.data.inputs import Inputs
from infer_bench.data.prepare import prepare
from infer_bench.data.spec import CALIBRATION, EVALUATION
from tests import scenes

INPUTS = (Input("image", "float32", (3, 64, 64)),)
MODEL = Manifest(INPUTS, (Output("y"),), 1, 1, "trained", Preprocess("letterbox"))


@pytest.fixture
def data(tmp_path):
    """Too few pictures to hold any out. The first is empty."""
    return scenes.write(tmp_path / "set", range(4))


def prepared(data, /, part=EVALUATION, **spec):
    paths = {name: data / path for name, path in ({"data": "data.yaml"} | spec).items()}
    artifact = prepare(data.parent / "work", DataSpec(**paths), MODEL, part)
    return Inputs(artifact.folder, INPUTS), artifact.details


def boxes_of(inputs):
    return [inputs.target(index)[:, :5].round(3).tolist() for index in range(inputs.count)]


def edit_json(data, change):
    coco = json.loads((data / "val.json").read_text())
    change(coco)
    (data / "val.json").write_text(json.dumps(coco))


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"data": "images/val", "labels": "labels/val"},
        {"data": "images/val", "labels": "labels"},
        {"data": ".", "labels": "labels"},
        {"data": "images", "labels": "val.json"},
        {"labels": "val.json"},
    ],
)
def test_every_format_gives_the_boxes_in_pixels(data, spec):
    assert boxes_of(prepared(data, **spec)[0]) == [scenes.scene(n).tolist() for n in range(4)]


@pytest.mark.parametrize(
    "text",
    [
        "val: [images/val]\nnames:\n  1: green\n  0: red\n",
        "path: ../datasets/gone\nval: images/val  # 4 pictures\nnc: 2\nnames: ['red', 'green']\n",
        "path: ../set\ntrain: images/val\nval: images\\val\ntest:\nnames: [red, green]\n",
        "train: ../images/gone\nval: ../images/val\nnames: [red, green]\n",
        "val: val.txt\nnames: [red, green]\n",
    ],
)
def test_data_yaml_is_read_as_people_write_it(data, text):
    (data / "val.txt").write_text("".join(f"./images/val/{n:04}.png\r\n" for n in range(4)))
    (data / "data.yaml").write_text(text)
    inputs, details = prepared(data)
    assert (len(boxes_of(inputs)), details.classes) == (4, scenes.CLASSES)


def test_a_class_called_no_keeps_its_name(data):
    (data / "data.yaml").write_text("val: images/val\nnames: [yes, no]\n")
    assert prepared(data)[1].classes == ("yes", "no")


def test_train_calibrates_with_its_own_labels(data):
    scenes.write(data, range(10, 13), "train")
    (data / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [red, green]\n")
    inputs = prepared(data, CALIBRATION)[0]
    assert boxes_of(inputs) == [scenes.scene(n).tolist() for n in range(10, 13)]
    assert (inputs.size(0), inputs.placement(0)) == ((128, 64), (0, 16, 64, 32))


def test_a_picture_never_takes_the_labels_of_its_namesake_in_train(data):
    (data / "labels/train").mkdir()
    (data / "labels/train/0000.txt").write_text("0 0.5 0.5 0.1 0.1")
    assert boxes_of(prepared(data, data="images/val", labels="labels")[0])[0] == []


def test_a_polygon_gives_the_box_around_it(data):
    (data / "labels/val/0000.txt").write_text("1 0.25 0.5 0.5 0.25 0.75 1\n")
    assert boxes_of(prepared(data)[0])[0] == [[32, 16, 96, 64, 1]]


def test_changed_labels_are_not_served_from_the_cache(data):
    prepared(data)
    (data / "labels/val/0001.txt").write_text("")
    assert boxes_of(prepared(data)[0])[1] == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 0.5 0.5 0.1", "4 numbers"),
        ("red 0.5 0.5 0.1 0.1", "'red' is not a number"),
        ("2 0.5 0.5 0.1 0.1", "no class 2"),
        ("0 64 32 16 16", "64 is not between 0 and 1"),
        ("0 0.5 nan 0.1 0.1", "nan is not between"),
    ],
)
def test_a_malformed_box_is_refused_with_its_file_and_line(data, line, words):
    (data / "labels/val/0002.txt").write_text(f"0 0.5 0.5 0.1 0.1\n\n{line}\n")
    with pytest.raises(UsageError, match=rf"0002\.txt, line 3: .*{words}"):
        prepared(data)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("val: images/val\nnames: [red\nnc: 2", "line 3"),
        ("names: [red]", "val: images/val"),
        ("val: images/gone", "gone, which does not exist"),
        ("val: images/val\nnc: 3\nnames: [red, green]", "`nc` is 3"),
    ],
)
def test_a_malformed_data_yaml_names_the_cause(data, text, words):
    (data / "data.yaml").write_text(text)
    with pytest.raises(UsageError, match=words):
        prepared(data)


def test_a_data_set_with_no_label_file_at_all_is_refused(data):
    shutil.rmtree(data / "labels")
    with pytest.raises(UsageError, match="no picture has a label file"):
        prepared(data)


def test_coco_keeps_its_category_ids_and_its_crowds(data):
    edit_json(data, lambda coco: coco["annotations"][0].update(iscrowd=1))
    inputs, details = prepared(data, labels="val.json")
    assert (details.class_ids, inputs.target(1)[:, 5].tolist()) == ((3, 7), [1, 0, 0])


def test_a_picture_that_coco_does_not_list_has_no_labels(data):
    edit_json(data, lambda coco: coco["images"].pop(0))
    assert prepared(data, labels="val.json")[0].with_targets() == [1, 2, 3]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda coco: coco["annotations"][1].update(bbox=[1, 2, 3]), r"\(id 2\): its bbox"),
        (lambda coco: coco["annotations"][1].update(category_id=4), "category_id, 4, is not"),
        (lambda coco: coco["images"][1].update(width=64), "64x64, but .*0001.png is 128x64"),
        (lambda coco: coco.pop("categories"), "no list `categories`"),
    ],
)
def test_malformed_coco_names_the_entry(data, change, words):
    edit_json(data, change)
    with pytest.raises(UsageError, match=words):
        prepared(data, labels="val.json")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_drawn_on_a_sideways_photo_are_turned_with_it(data, orientation):
    file, exif = data / "images/val/0001.png", Image.Exif()
    exif[0x0112] = orientation
    Image.open(file).copy().save(file, exif=exif)
    masks, coco = (prepared(data, labels=name)[0] for name in ("masks", "val.json"))
    seen = masks.batch(1, 1)["image"][0, :2, :, 16:48].max(0) > 1  # upright, at half the size
    assert np.array_equal(masks.target(1)[4::8, 4::8] > 0, seen[2::4, 2::4])
    for x1, y1, x2, y2, label, _ in coco.target(1).round().astype(int):
        assert (masks.target(1)[y1:y2, x1:x2] == label + 1).all() and x2 - x1 == y2 - y1 == 16


def test_a_palette_mask_gives_its_indices(data):
    wanted = scenes.mask_of(scenes.scene(1))
    image = Image.fromarray(wanted).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(data / "masks/val/0001.png")
    assert np.array_equal(prepared(data, labels="masks")[0].target(1), wanted)


def test_a_mask_in_rgb_colours_is_refused(data):
    shutil.copy(data / "images/val/0001.png", data / "masks/val/0001.png")
    with pytest.raises(UsageError, match=r"0001\.png is in RGB"):
        prepared(data, labels="masks")


def test_masks_in_their_own_folder_are_not_evaluated_as_photos(data):
    inputs, details = prepared(data, data=".")
    assert (inputs.names(), details.labelled) == ([f"images/val/{n:04}.png" for n in range(4)], 0)


def test_masks_among_the_pictures_are_labels_and_not_photos(data):
    for mask in (data / "masks/val").iterdir():
        mask.rename(data / "images/val" / f"{mask.stem}_mask.png")
    inputs = prepared(data, data="images/val", labels="images/val")[0]
    assert (inputs.count, inputs.with_targets()) == (4, [0, 1, 2, 3])


def test_photos_of_a_class_called_mask_are_photos(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(16, 16), dtype="u1")
    for name in ("mask", "no_mask"):
        (tmp_path / "faces" / name).mkdir(parents=True)
        Image.fromarray(noise).save(tmp_path / "faces" / name / "1.png")
    assert prepared(tmp_path / "faces", data=".")[0].count == 2
