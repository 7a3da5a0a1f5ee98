"""A deployed model answers in its task's terms: boxes, a mask or classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from infer_bench import standalone
from infer_bench.standalone.task_runner import decoding, drawing
from infer_bench.standalone.task_runner.answers import Reader, Reading
from tests import graphs, scenes
from tests.commands.deploy.test_deploy import QUICK_TEST, script
from tests.conftest import Cli

FP32 = ("--engine", "ort", "--fp32", "--batch", 2, "--threads", 1)
DETECTOR = ("--model", "detector.onnx", "--resize", "letterbox")
PICTURE = "../set/images/val/0001.png"
SQUARES = sorted([scenes.CLASSES[label], *box] for *box, label in scenes.scene(1).tolist())


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("answers"))
    scenes.write(cli.folder / "set")
    scenes.detector(cli.folder / "detector.onnx")
    scenes.segmenter(cli.folder / "segmenter.onnx")
    (cli.folder / "colours.txt").write_text("red\ngreen\n")
    return cli


def deployed(cli, name, *flags):
    cli.sweep(*flags, *FP32, "--deploy", name)
    return cli.folder / name


def boxes_in(printed):
    lines = [line.split() for line in printed.splitlines() if line.startswith("  ")]
    return sorted([name, *map(int, corners)] for name, _, *corners in lines)


@pytest.fixture(scope="module")
def detector(cli):
    return deployed(cli, "detector", *DETECTOR, "--data", "set/data.yaml")


def test_boxes_are_named_and_in_the_picture_s_pixels(detector):
    assert boxes_in(script(detector, PICTURE)) == SQUARES


def test_a_turned_photo_s_boxes_are_on_the_upright_picture(detector, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(detector / PICTURE) as upright:
        upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    assert boxes_in(script(detector, tmp_path / "turned.png")) == SQUARES
    code = (
        f"from PIL import Image; image = Image.open({str(tmp_path / 'turned.png')!r});"
        "import json; answer = runpy.run_path('run.py')['Model']().answer(image);"
        "print(json.dumps([[box.name, *box.corners] for box in answer.boxes]))"
    )
    assert sorted(json.loads(script(detector, code=code))) == SQUARES


def test_the_package_that_scored_is_shipped_byte_for_byte(detector):
    def sources(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.py")}

    shipped = sources(detector)
    del shipped[Path("engine_runner.py")]
    assert shipped == sources(Path(standalone.__file__).parent)
    assert shipped[Path("task_runner/decoding.py")] == Path(decoding.__file__).read_bytes()


def test_python_gets_the_same_boxes(detector):
    code = (
        f"import json; answer = runpy.run_path('run.py')['Model']().answer('{PICTURE}');"
        "print(json.dumps([[box.name, *box.corners] for box in answer.boxes]))"
    )
    assert sorted(json.loads(script(detector, code=code))) == SQUARES


def test_boxes_are_drawn_in_their_class_s_colour(detector, tmp_path):
    script(detector, PICTURE, "../set/images/val/0007.png", "--draw", tmp_path / "drawn")
    marked, empty = (np.asarray(Image.open(tmp_path / f"drawn/000{n}.png")) for n in (1, 7))
    colours = {tuple(each) for each in marked.reshape(-1, 3).tolist()}
    assert {drawing.class_colour(label) for label in scenes.scene(1)[:, 4]} <= colours
    assert marked.shape == (scenes.HEIGHT, scenes.WIDTH, 3) and not empty.any()


@pytest.mark.parametrize(
    ("flags", "words"),
    [(("--draw", PICTURE), "exists"), (("--score-threshold", "50"), "from 0 to 1")],
)
def test_a_bad_flag_is_refused(detector, flags, words):
    assert words in script(detector, PICTURE, *flags, status=2)


def test_a_detector_swept_without_labels_is_still_one(cli):
    flags = ("--data", "set/images/val", "--classes", "colours.txt")
    assert boxes_in(script(deployed(cli, "guessed", *DETECTOR, *flags), PICTURE)) == SQUARES


def test_a_flag_changes_the_threshold(detector):
    assert boxes_in(script(detector, PICTURE, "--score-threshold", "1")) == []


def test_the_self_test_notices_broken_scores_beside_sound_boxes(detector, tmp_path):
    out = shutil.copytree(detector, tmp_path / "out")
    graph = onnx.load(out / "model.onnx")
    (bias,) = (each for each in graph.graph.initializer if each.name == "b")
    bias.CopyFrom(onnx.numpy_helper.from_array(np.full(2, -9, "f4"), "b"))
    onnx.save(graph, out / "model.onnx")
    assert "passed" in script(detector, *QUICK_TEST)
    assert "FAILED" in script(out, *QUICK_TEST, status=1)


def test_a_segmenter_gives_the_picture_s_mask(cli):
    (cli.folder / "set/masks.yaml").write_text("val: images/val\nnames: [black, red, green]\n")
    data = ("--data", "set/masks.yaml", "--labels", "set/masks/val", "--resize", "stretch")
    folder = deployed(cli, "segmenter", "--model", "segmenter.onnx", *data)
    code = (
        f"model = runpy.run_path('run.py')['Model'](); answer = model.answer('{PICTURE}');"
        f"model.draw('{PICTURE}', answer); print(answer.mask.tolist())"
    )
    mask = np.array(json.loads(script(folder, code=code)))
    assert np.mean(mask == scenes.mask_of(scenes.scene(1))) > 0.97
    assert script(folder, PICTURE).startswith(f"{PICTURE}: black 9")


VALUES = np.random.default_rng(0).standard_normal((40, 8)).astype("f4")


@pytest.mark.parametrize(
    ("output", "last", "labels", "answer"),
    [
        ("float[N,1] y", "Sigmoid (a)", (VALUES[:, 0] > 0).astype(int), "red (0.731)"),
        ("int64[N] y", "ArgMax <axis = 1, keepdims = 0> (a)", VALUES[:, :2].argmax(1), "green"),
        ("float[N,2] y", "Identity (a)", VALUES[:, :2] > 0, "green (0.599)"),
    ],
    ids=["sigmoid", "argmax", "multi-label"],
)
def test_each_form_of_classifier_names_its_class(cli, request, output, last, labels, answer):
    name, width = request.node.callspec.id, 1 if "Sigmoid" in last else 2
    text = f"m (float[N,8] x) => ({output}) {{ a = MatMul (x, w) \n y = {last} }}"
    graphs.save(cli.folder / f"{name}.onnx", text, w=np.eye(8, width, dtype="f4"))
    np.savez(cli.folder / f"{name}.npz", x=VALUES, labels=labels)
    flags = ("--model", f"{name}.onnx", "--data", f"{name}.npz", "--classes", "colours.txt")
    folder = deployed(cli, name, *flags)
    np.save(folder / "x.npy", np.array([-1, 0.4, 0, 0, 0, 0, 0, 0], "f4"))
    assert script(folder, "x.npy") == f"x.npy: {answer}\n"
    if name == "sigmoid":
        assert "takes no pictures" in script(folder, PICTURE, status=2)


def test_a_quantised_sigmoid_is_read_as_a_share_of_its_range():
    reader = Reader(Reading("labels", "y", 0.5), ["a", "b", "c"])
    answer = reader.read({"y": np.array([100, 255, 204], "u1")}, None, None)
    assert answer.text == "b (1), c (0.8)"
