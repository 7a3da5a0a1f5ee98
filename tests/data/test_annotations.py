"""Boxes and masks, from the files that users have to the stored targets."""

import json
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from infer_bench import UsageError
from infer_bench.config.request import DataSpec
from infer_bench.core.manifest import Input, Manifest, Output, Preprocess
from infer_bench.data.inputs import CALIBRATION, EVALUATION, Inputs
from infer_bench.data.prepare import prepare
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
        (lambda coco: coco["categories"][0].update(id=3), "two categories have the same id"),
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


WANTED = [scenes.scene(n).tolist() for n in range(4)]
SPELLINGS = [str.upper, lambda name: unicodedata.normalize("NFD", name), lambda n: f"{n}.png"]


def rename(folder, change):
    for file in sorted(folder.iterdir()):
        file.rename(file.with_name(change(file.stem) + file.suffix))


@pytest.mark.parametrize("spelling", SPELLINGS, ids=["case", "accents", "suffix"])
def test_labels_are_found_however_their_names_are_spelt(data, spelling):
    rename(data / "images/val", lambda stem: f"café{stem}")
    for kind in ("labels", "masks"):
        rename(data / kind / "val", lambda stem: spelling(f"café{stem}"))
    (data / "labels/val").rename(data / "labels/Val")
    (data / "labels").rename(data / "LABELS")
    for spec in ({}, {"data": "images/val", "labels": "LABELS"}):
        assert boxes_of(prepared(data, **spec)[0]) == WANTED
    masks = prepared(data, data="images/val", labels="masks")[0]
    assert np.array_equal(masks.target(2), scenes.mask_of(scenes.scene(2)))
    assert prepared(data, data=".")[0].count == 4  # no mask is taken for a photo


def test_coco_s_file_names_are_found_however_they_are_spelt(data):
    rename(data / "images/val", lambda stem: f"café{stem}")
    file = data / "val.json"
    file.write_text(file.read_text().replace('"000', '"CAFE\\u0301000').replace(".png", ".PNG"))
    assert boxes_of(prepared(data, labels="val.json")[0]) == WANTED


def test_a_picture_does_not_take_the_labels_of_one_in_another_case(data):
    for old, new in (("0000", "a"), ("0001", "A")):
        (data / f"images/val/{old}.png").rename(data / f"images/val/{new}.png")
    (data / "labels/val/0001.txt").rename(data / "labels/val/A.txt")
    assert boxes_of(prepared(data)[0]) == [*WANTED[2:], WANTED[1], []]


def test_label_files_and_pictures_without_a_partner_are_counted(data):
    (data / "labels/val/0001.txt").rename(data / "labels/val/other.txt")
    (data / "masks/val/0001.png").rename(data / "masks/val/other.png")
    spare, bare = prepared(data)[1].notes
    assert spare == "1 label files in labels/val belong to no picture (other.txt)"
    assert bare.startswith("2 pictures have no label file")
    assert "1 masks in masks/val belong to no" in prepared(data, labels="masks")[1].notes[0]


@pytest.fixture
def thirty(tmp_path):
    return scenes.write(tmp_path / "set")


def test_many_label_files_that_miss_their_pictures_are_refused(thirty):
    rename(thirty / "labels/val", lambda stem: stem if stem < "0020" else f"{stem} copy")
    with pytest.raises(UsageError, match=r"8 label files .* while 13 pictures have no label file"):
        prepared(thirty)


def test_the_labels_of_pictures_that_a_list_leaves_out_are_not_spare(thirty):
    (thirty / "val.txt").write_text("images/val/0001.png\n")
    (thirty / "data.yaml").write_text("val: val.txt\nnames: [red, green]\n")
    assert prepared(thirty)[1].notes == ()


@pytest.mark.parametrize(
    ("form", "words"),
    [
        (lambda x, y, w, h: [x / 128, y / 64, w / 128, h / 64], "in shares .* not in pixels"),
        (lambda x, y, w, h: [x, y, x + w, y + h], "would fit as x1, y1, x2, y2"),
        (lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], "would fit as centre x"),
        (lambda x, y, w, h: [3 * x, 3 * y, 3 * w, 3 * h], "lie outside their pictures"),
    ],
)
def test_coco_boxes_in_another_form_are_refused(thirty, form, words):
    def change(coco):
        for each in coco["annotations"]:
            each["bbox"] = form(*each["bbox"])

    edit_json(thirty, change)
    with pytest.raises(UsageError, match=words):
        prepared(thirty, labels="val.json")


def test_a_box_past_the_edge_is_kept_and_counted(thirty):
    edit_json(thirty, lambda coco: coco["annotations"][0].update(bbox=[120, -8, 16, 16]))
    assert "1 of 75 boxes reach out" in prepared(thirty, labels="val.json")[1].notes[0]


@pytest.mark.parametrize(("size", "words"), [(0, "x1, y1, x2, y2"), (1, "left, top, width")])
def test_yolo_boxes_in_another_form_are_refused(thirty, size, words):
    for seed in (seed for seed in range(30) if seed % 7):
        shares = scenes.scene(seed)[:, :4] / [128, 64, 128, 64]
        shares[:, 2:] -= size * shares[:, :2]
        np.savetxt(thirty / f"labels/val/{seed:04}.txt", np.insert(shares, 0, 0, axis=1))
    with pytest.raises(UsageError, match=f"would fit as {words}"):
        prepared(thirty)


def test_a_bad_label_file_among_the_training_pictures_does_not_stop_calibration(data):
    scenes.write(data, range(10, 14), "train")
    (data / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [red, green]")
    (data / "labels" / "train" / "0011.txt").write_text("9 0.5 0.5 300 what")
    _, found = prepared(data, CALIBRATION)
    assert (found.count, found.labelled) == (4, 3)


def test_a_repeated_row_of_a_label_file_counts_once(data):
    wanted, file = boxes_of(prepared(data)[0]), data / "labels" / "val" / "0001.txt"
    file.write_text(file.read_text() * 2)
    assert boxes_of(prepared(data)[0]) == wanted


def test_repeated_images_and_unknown_sizes_go_as_in_pycocotools(data):
    wanted = boxes_of(prepared(data)[0])

    def change(coco):
        coco["images"][1] |= {"width": None, "height": None}
        coco["images"][2] |= {"width": 0, "height": 0}
        coco["images"].append(coco["images"][3])

    edit_json(data, change)
    assert boxes_of(prepared(data, data="images/val", labels="val.json")[0]) == wanted
