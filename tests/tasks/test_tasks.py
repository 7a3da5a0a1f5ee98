"""Sweeps that score the user's task, from the label files to the rows."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

from tests import graphs, scenes
from tests.conftest import Cli, records_of

FP32 = ("--engine", "ort", "--fp32", "--batch", 4, "--threads", 1)
DETECTOR = ("--model", "detector.onnx", "--resize", "letterbox")
YAML = ("--data", "set/data.yaml")
PARTS = [("train", "good", 40, 20), ("test", "good", 200, 20), ("test", "defect", 12, 200)]
OWN = """
import numpy as np

def head(outputs):
    table = outputs["output0"].T
    corners = np.hstack([table[:, :2] - 4, table[:, :2] + 4])
    return np.column_stack([corners, table[:, 4:].max(1), table[:, 4:].argmax(1)])

def objects(outputs, items):
    assert all(open(item["path"], "rb").read(4) == b"\\x89PNG" for item in items[:2])
    assert {item["size"] for item in items} == {(128, 64)}
    return sum(len(item["labels"]) for item in items)
"""


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("tasks"))
    scenes.write(cli.folder / "set")
    scenes.detector(cli.folder / "detector.onnx")
    scenes.segmenter(cli.folder / "segmenter.onnx")
    (cli.folder / "own.py").write_text(OWN)
    return cli


@pytest.fixture(scope="module")
def detected(cli):
    """The run's folder, its rows, and what it printed."""
    rows = cli.sweep(*DETECTOR, *YAML, *FP32, "--max-metric-drop", 0.01)
    return cli.run, rows, cli.last.out


def test_a_perfect_detector_scores_one(detected):
    (row,) = detected[1]
    assert (row["metric_name"], row["labelled"]) == ("map", 24)
    assert (row["metric"], row["metric_ref"], row["map50"]) == pytest.approx((1, 1, 1))


def test_the_labels_metric_serves_the_limit(detected):
    assert detected[1][0]["chosen"]


def test_the_run_records_the_task(detected):
    task = records_of(detected[0], "model")[0]["task"]
    assert (task["head"], task["classes"], task["nms_iou"]) == ("yolov8", ["red", "green"], 0.65)


def test_every_form_of_report_names_the_metric(cli, detected):
    run, _, printed = detected
    texts = [printed, *(cli("report", run, "--format", form).out for form in ("markdown", "html"))]
    assert all("mAP (change)" in text for text in texts)


def test_compare_gates_on_the_labels_metric(cli, detected):
    finished = cli("compare", detected[0], detected[0], "--max-metric-drop", 0.01, "--json")
    assert (finished.status, json.loads(finished.out)["cells"][0]["metric_change"]) == (0, 0)


def test_compare_does_not_hold_ap50_against_map(cli, detected):
    cli.sweep(*DETECTOR, *YAML, *FP32, "--metric", "map50")
    finished = cli("compare", detected[0], cli.run, "--json")
    assert json.loads(finished.out)["cells"][0]["metric_change"] is None


def test_a_reference_that_finds_nothing_is_pointed_out(cli):
    (row,) = cli.sweep(*DETECTOR, *YAML, *FP32, "--scale", 0.1)
    assert (row["metric"], "too low to judge" in " ".join(cli.last.out.split())) == (0, True)


@pytest.fixture(scope="module")
def bundle(cli):
    coco = ("--data", "set/images/val", "--labels", "set/val.json")
    own = ("--head", "own:head", "--max-detections", 1)
    finished = cli("export", *DETECTOR, *coco, *own, "--fp32", "--bundle", "bundle")
    assert finished.status == 0, finished.err
    return ("--bundle", "bundle")


def test_a_bundle_carries_its_labels_and_settings(cli, bundle):
    (row,) = cli.sweep(*bundle, *FP32, "--head", "own:head")
    assert row["metric"] == pytest.approx(1 / 3, abs=0.03)  # one box of each picture's three


def test_a_bundle_s_head_function_is_not_run_unasked(cli, bundle):
    assert "--head own:head" in cli.refuses("sweep", *bundle, *FP32)


def test_a_bundle_s_settings_cannot_be_changed(cli, bundle):
    assert "--max-detections" in cli.refuses("sweep", *bundle, *FP32, "--max-detections", 5)


def test_a_user_s_metric_gets_paths_sizes_and_labels(cli):
    whole = ("--calib", "set/images/val", "--metric", "own:objects")
    (row,) = cli.sweep(*DETECTOR, *YAML, *FP32, *whole)
    assert (row["metric"], row["metric_name"]) == (3 * 25, "own:objects")


def test_a_metric_that_the_labels_do_not_serve_is_refused(cli):
    assert "masks" in cli.refuses("sweep", *DETECTOR, *YAML, *FP32, "--metric", "miou")


def test_a_limit_on_no_metric_is_refused(cli):
    flags = ("--data", "set/images/val", "--max-metric-drop", 0.01)
    assert "no metric" in cli.refuses("sweep", *DETECTOR, *FP32, *flags)


@pytest.mark.parametrize("ignored", [255, 0])
def test_miou_is_scikit_learn_s(cli, ignored):
    import torch
    from sklearn.metrics import jaccard_score

    folder, truths, answers = cli.folder / f"shifted{ignored}", [], []
    folder.mkdir()
    for seed in range(30):
        drawn = scenes.mask_of(scenes.scene(seed))
        seen = torch.from_numpy(np.stack([np.full(drawn.shape, 0.3), drawn == 1, drawn == 2]))
        logits = torch.nn.functional.avg_pool2d(seen[None], (2, 4))
        grown = torch.nn.functional.interpolate(logits, drawn.shape, mode="bilinear")
        answers.append(grown[0].argmax(0).numpy())
        truths.append(np.roll(drawn, 5, 1))
        truths[-1][:3] = ignored
        Image.fromarray(truths[-1]).save(folder / f"{seed:04}.png")
    data = ("--data", "set/images/val", "--calib", "set/images/val", "--labels", folder)
    flags = ("--resize", "stretch", "--interpolation", "nearest", "--ignore-class", ignored)
    (row,) = cli.sweep("--model", "segmenter.onnx", *data, *flags, *FP32)
    truth, answer = np.ravel(truths), np.ravel(answers)
    counted, classes = truth != ignored, sorted({0, 1, 2} - {ignored})
    wanted = jaccard_score(truth[counted], answer[counted], labels=classes, average="macro")
    assert (row["metric_name"], row["metric"]) == ("miou", pytest.approx(wanted, abs=1e-3))


def vector_model(cli, name, output, last, width):
    """Its scores are its first `width` inputs."""
    text = f"m (float[N,40] x) => ({output}) {{ a = MatMul (x, w) \n {last} }}"
    graphs.save(cli.folder / f"{name}.onnx", text, w=np.eye(40, width, dtype="f4"))
    return "--model", f"{name}.onnx", "--data", f"{name}.npz", "--calib", f"{name}.npz", *FP32


VALUES = np.random.default_rng(0).standard_normal((50, 40)).astype("f4")


@pytest.mark.parametrize(
    ("name", "output", "last", "width"),
    [
        ("sigmoid", "float[N,1] y", "y = Sigmoid (a)", 1),
        ("logit", "float[N,1] y", "y = Identity (a)", 1),
        ("index", "int64[N] y", "y = ArgMax <axis = 1, keepdims = 0> (a)", 3),
    ],
)
def test_one_number_an_item_gives_top1(cli, name, output, last, width):
    labels = VALUES[:, :3].argmax(1) if width == 3 else (VALUES[:, 0] > 0).astype(int)
    labels[:5] = (labels[:5] + 1) % 2
    np.savez(cli.folder / f"{name}.npz", x=VALUES, labels=labels)
    (row,) = cli.sweep(*vector_model(cli, name, output, last, width))
    assert (row["top1"], row["agreement"]) == (0.9, 1)


def test_several_labels_an_item_give_map(cli):
    from sklearn.metrics import average_precision_score

    truth = VALUES[:, :4] + VALUES[:, 4:8] > 0.5
    np.savez(cli.folder / "tags.npz", x=VALUES, labels=truth)
    (row,) = cli.sweep(*vector_model(cli, "tags", "float[N,4] y", "y = Sigmoid (a)", 4))
    wanted = average_precision_score(truth, VALUES[:, :4])
    assert (row["metric_name"], row["metric"], row["top1"]) == ("map", pytest.approx(wanted), None)


def test_an_embedding_gets_cosine_and_neighbours(cli):
    np.savez(cli.folder / "embed.npz", x=VALUES)
    flags = vector_model(cli, "embed", "float[N,40] embedding", "embedding = Identity (a)", 40)
    fp32, int8 = cli.sweep(*flags, "--int8")
    assert (fp32["metric_name"], fp32["metric"], fp32["neighbour_agreement"]) == ("cosine", 1, 1)
    # Small errors at right angles to a vector turn it by the square root of their relative energy.
    assert 1 - int8["metric"] == pytest.approx(10 ** (-int8["snr_db"] / 10) / 2, rel=0.3)
    assert int8["metric_delta_lo"] < int8["metric"] - 1 < int8["metric_delta_hi"] < 0


def test_yolox_nano_scores_what_pycocotools_gives_it(cli, shared_data):
    model, coco = shared_data / "models/yolox_nano.onnx", shared_data / "coco"
    data = ("--data", coco / "data.yaml", "--calib", coco / "images/val")
    pixels = ("--resize", "letterbox-corner", "--channels", "bgr", "--scale", 255)
    (row,) = cli.sweep("--model", model, *data, *pixels, *FP32)
    assert (row["metric"], row["map50"]) == pytest.approx((0.331, 0.493), abs=0.001)


def test_each_classs_objects_are_counted(detected):
    counts = records_of(detected[0], "check")[0]["metric"]["by_class"]
    assert [each["index"] for each in counts] == [0, 1]
    assert all(each["right"] == each["reference_right"] >= each["items"] > 9 for each in counts)


def test_without_labels_a_detector_is_held_to_the_references_boxes(cli):
    model = onnx.load(cli.folder / "detector.onnx")
    (bias,) = (each for each in model.graph.initializer if each.name == "b")
    bias.CopyFrom(onnx.numpy_helper.from_array(np.array([-10, -30], "f4"), "b"))
    onnx.save(model, cli.folder / "no-green.onnx")
    flags = ("--data", "set/images/val", "--scale", 1, "--variant", "red=no-green.onnx")
    original, variant = cli.sweep(*DETECTOR, *FP32, *flags)
    assert (original["matched"], original["metric"], original["fit_to_ship"]) == (1, None, True)
    assert 0.5 < variant["matched"] < 0.8 and not variant["fit_to_ship"]


def test_int8_that_loses_the_class_that_calibration_lacked_is_ruled_out(cli):
    """Its range ends at the brightest good part, so a defect is clipped to look like one."""
    for part, kind, count, level in PARTS:
        (folder := cli.folder / "parts" / part / kind).mkdir(parents=True)
        for n in range(count):
            Image.new("L", (8, 8), level + n % 40).save(folder / f"{n}.png")
    text = """
    inspector (float[N,1,8,8] image) => (float[N,2] logits) {
        flat = Flatten (image)
        logits = Gemm (flat, w, b)
    }"""
    weights = np.tile(np.array([1, -1], "f4") / 64, (64, 1))
    graphs.save(cli.folder / "inspector.onnx", text, w=weights, b=np.array([-0.5, 0.5], "f4"))
    flags = ("--data", "parts", "--engine", "ort", "--int8", "--batch", 8, "--threads", 1)
    (row,) = cli.sweep("--model", "inspector.onnx", *flags, status=1)
    assert row["status"] == "wrong" and row["reason"].endswith(
        "in the class 'defect' it keeps 0 of the reference's 12 right answers, and calibration "
        "had no item of that class (add some with --calib)"
    )
