"""Graphs of our own, with the entries and the layouts that Ultralytics' exporter writes."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from PIL import Image

from infer_bench import UsageError
from infer_bench.config.source import parse_models
from infer_bench.models.onnx_file import import_file
from infer_bench.standalone.picture_input import to_pixels
from tests import graphs, scenes
from tests.scoring import Scored

SEEDS = range(1, 7)
CORNERS = ((-4, -4), (4, 4))  # of a square on the input, from its centre


def described(file, task="detect", **entries):
    model = onnx.load(file)
    entries = {"names": {0: "red", 1: "green"}, "stride": 32, "imgsz": [64, 64]} | entries
    onnx.helper.set_model_props(model, {k: str(v) for k, v in (entries | {"task": task}).items()})
    onnx.save(model, file)
    return file


def segmenter(file):
    return scenes.detector(file, extra=lambda x, y: [x * 0 + 1, x * 0], prototypes=True)


def poser(file, numbers=3):
    def points(x, y):
        return [row for a, b in CORNERS for row in (x + a, y + b, x * 0 + 0.9)[:numbers]]

    return scenes.detector(file, extra=points)


def constant(file, rows):
    shape = ",".join(map(str, np.shape(rows)))
    text = f"""g (float[1,3,64,64] images) => (float[1,{shape}] output0) {{
        mean = ReduceMean <keepdims = 0> (images)
        nothing = Mul (mean, zero)
        output0 = Add (rows, nothing)
    }}"""
    return graphs.save(file, text, zero=np.float32(0), rows=np.array([rows], "f4"))


def relabel(data, form):
    """Rewrite each box of the labels as an outline, or give it its two corners as keypoints."""
    for file in (data / "labels" / "val").iterdir():
        lines = []
        for label, x, y, width, height in np.loadtxt(file, ndmin=2):
            x1, y1, x2, y2 = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            pose = [x, y, width, height, x1, y1, 2, x2, y2, 2]
            numbers = pose if form == "pose" else [x1, y1, x2, y1, x2, y2, x1, y2]
            lines.append(" ".join(map(str, [int(label), *numbers])))
        file.write_text("\n".join(lines))
    return data / "data.yaml"


@pytest.fixture
def data(tmp_path):
    return scenes.write(tmp_path / "set", SEEDS)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "best.onnx"


def manifest(file, **shapes):
    return import_file(file, file.name, shapes, [], file.parent)


def test_a_detector_needs_no_flag(file, data):
    (data / "data.yaml").write_text("val: images/val\nnames: [red, green]\nnc: null\n")
    found = Scored(described(scenes.detector(file)), data / "data.yaml")
    assert found.score() == pytest.approx(1)
    assert not found.model.guessed_preprocessing
    assert (found.task.nms_iou, found.task.max_detections) == (0.7, 300)
    boxes = {(*box.corners, box.name) for box in found.answer(0).boxes}
    assert boxes == {(*row[:4], scenes.CLASSES[row[4]]) for row in scenes.scene(1).tolist()}


def test_a_detector_s_pixels_are_opencv_s_on_grey(file):
    import cv2

    model = manifest(described(scenes.detector(file)))
    photo = np.random.default_rng(0).integers(256, size=(173, 301, 3), dtype="u1")
    wanted = np.full((64, 64, 3), 114, "u1")
    wanted[13:50] = cv2.resize(photo, (64, 37))
    pixels = to_pixels(Image.fromarray(photo), model.image_input, model.preprocess)
    assert np.array_equal(pixels.transpose(1, 2, 0), wanted)


def test_a_classifier_gets_a_whole_centre_crop_and_no_mean(file):
    names = dict(enumerate("abcdefghij"))
    model = manifest(described(graphs.classifier(file), "classify", names=names, imgsz=[16, 16]))
    how = model.preprocess
    assert (how.resize, how.crop, how.scale, how.mean, how.std) == ("crop", 1, 1, (0,), (1,))
    assert model.labels == tuple("abcdefghij")


def test_open_sizes_are_the_export_s_and_others_must_fit_its_stride(file):
    described(graphs.classifier(file, "N,3,H,W"), "depth", imgsz=[32, 64])
    assert manifest(file).inputs[0].shape == (3, 32, 64)
    with pytest.raises(UsageError, match=r"multiples of 32. Give --size 64x64"):
        manifest(file, image=(3, 50, 50))


@pytest.mark.parametrize(
    ("row", "entries"),
    [
        ([8, 24, 24, 40, 0.9, 1], {"end2end": True}),
        ([8, 24, 24, 40, 0.9, 1], {"args": {"nms": True, "batch": 1}}),
        ([0.25, 0.5, 0.25, 0.5, 0.9, 1], {"head": "RTDETRDecoder"}),
        ([0.25, 0.5, 0.25, 0.5, 0.1, 0.9], {"description": "Ultralytics rtdetr-l model"}),
    ],
)
def test_final_boxes_are_read_as_they_are_and_not_suppressed(file, data, row, entries):
    rows = [row, row, [0] * 6]
    answer = Scored(described(constant(file, rows), **entries), data / "data.yaml").answer(0)
    assert [(box.name, box.corners) for box in answer.boxes] == [("green", (16, 16, 48, 48))] * 2


def test_centres_and_sizes_are_told_from_corners_without_metadata(file, data):
    rows = [[0.25, 0.5, 0.25, 0.5, 0.9, 1], [0.8, 0.8, 0.1, 0.1, 0.2, 0]]
    (box,) = Scored(constant(file, rows), data / "data.yaml").answer(0).boxes
    assert box.corners == (16, 16, 48, 48)


def test_masks_are_in_the_answer_and_are_scored(file, data):
    found = Scored(described(segmenter(file), "segment"), relabel(data, "outlines"))
    assert (found.task.metric, found.score()) == ("mask-map", pytest.approx(1))
    drawn = sum(box.mask * (box.index + 1) for box in found.answer(0).boxes)
    assert np.array_equal(drawn, scenes.mask_of(scenes.scene(1)))


@pytest.mark.parametrize("numbers", [2, 3])
@pytest.mark.parametrize("has_entries", [True, False])
def test_keypoints_are_in_the_answer_and_are_scored(file, data, numbers, has_entries):
    poser(file, numbers)
    if has_entries:
        found = Scored(described(file, "pose", kpt_shape=[2, numbers]), relabel(data, "pose"))
    else:
        (data / "data.yaml").write_text("val: images/val\nnames: [a, b]\nkpt_shape: [2, 3]")
        settings = {"resize": "letterbox"}
        found = Scored(file, relabel(data, "pose"), settings=settings, metric="pose-map")
    assert (found.task.metric, found.score()) == ("pose-map", pytest.approx(1))
    boxes = found.answer(0).boxes
    assert len(boxes) == 3
    for box in boxes:
        assert box.keypoints[:, :2].ravel().tolist() == list(box.corners)
        assert box.keypoints[:, 2] == pytest.approx(0.9 if numbers == 3 else 1)


def test_labels_with_boxes_alone_score_the_boxes_and_say_so(file, data):
    found = Scored(described(segmenter(file), "segment"), data / "data.yaml")
    assert (found.task.metric, found.score()) == ("map", pytest.approx(1))
    assert "only its boxes are scored" in found.task.notes[0]
    with pytest.raises(UsageError, match=r"mask-map needs .* labels with outlines"):
        Scored(file, data / "data.yaml", metric="mask-map")


def test_labels_with_other_keypoints_are_refused(file, data):
    (data / "data.yaml").write_text("val: images/val\nnames: [red, green]\nkpt_shape: [1, 2]")
    for labels in (data / "labels" / "val").iterdir():
        labels.write_text(labels.read_text().replace("\n", " 0.5 0.5\n"))
    with pytest.raises(UsageError, match=r"1 keypoints for each object, and the model gives 2"):
        Scored(described(poser(file), "pose", kpt_shape=[2, 3]), data / "data.yaml")


def test_oriented_boxes_are_not_scored(file, data):
    described(scenes.detector(file, extra=lambda x, y: [x * 0 + 0.7]), "obb")
    found = Scored(file, relabel(data, "outlines"))
    assert found.task is None
    assert any("oriented boxes, which are not scored" in note for note in found.model.notes)
    with pytest.raises(UsageError, match=r"oriented boxes, which no built-in metric scores"):
        Scored(file, data / "data.yaml", metric="map")


@pytest.mark.parametrize(
    "entries", [{"names": "{0: 'a', 5: 'b'}"}, {"names": "open('x')"}, {"imgsz": "[0, 64]"}]
)
def test_damaged_entries_are_named(file, entries):
    with pytest.raises(UsageError, match=r"Ultralytics metadata cannot be read"):
        manifest(described(scenes.detector(file), **entries))


def test_a_checkpoint_is_refused_with_the_line_that_exports_it(in_folder):
    with zipfile.ZipFile("my best.pt", "w") as archive:
        archive.writestr("best/data.pkl", b"\x80\x02cultralytics.nn.tasks\nDetectionModel\n")
    with pytest.raises(UsageError, match=r"`yolo export model='my best.pt' format=onnx`"):
        parse_models("my best.pt")
    with pytest.raises(UsageError, match=r"model=yolo11n.pt format=onnx`.*--model yolo11n.onnx"):
        parse_models("yolo11n.pt")


def test_a_file_and_its_data_yaml_reach_a_deployed_folder(cli, tmp_path):
    data = relabel(scenes.write(tmp_path / "set", range(40)), "outlines")
    file = described(segmenter(tmp_path / "best.onnx"), "segment")
    flags = ["--engine", "ort", "--batch", "1", "--deploy", "shipped"]
    rows = cli.sweep("--model", file, "--data", data, *flags)
    assert {(row["metric_name"], round(row["metric"], 6)) for row in rows} == {("mask-map", 1)}
    picture, drawn = data.parent / "images" / "val" / "0001.png", tmp_path / "drawn.png"
    script = [sys.executable, tmp_path / "shipped" / "run.py", picture]
    lines = subprocess.check_output([*script, "--json", "--draw", drawn], text=True).splitlines()
    masks = [box["mask"] for box in json.loads(lines[0])["boxes"]]
    assert [(each["size"], sum(each["counts"][1::2])) for each in masks] == [([64, 128], 256)] * 3
    assert drawn.exists()
    assert "opencv" in (tmp_path / "shipped" / "requirements.txt").read_text()
