"""Where a file says nothing of its preprocessing, its graph or the labels decide."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from infer_bench.config.request import DataSpec
from infer_bench.core.artifact import ONNX, Artifact
from infer_bench.core.task import Scoring
from infer_bench.core.usual_inputs import overridden
from infer_bench.measure.preprocess_trial import settle
from infer_bench.models.onnx_file import import_file
from tests import graphs, scenes

ONE_CELL = "--engine ort --precision fp32 --batch 1"
COLOURS = np.array([(200, 60, 60), (60, 60, 200), (60, 60, 60), (130, 130, 130), (200, 200, 200)])


def nearest_colour(file, wanted, first="x = Identity (image)", **constants):
    """`wanted` is each class's colour as the model is to get it."""
    text = f"""g (float[N,3,16,16] image) => (float[N,5] logits) {{
        {first}
        pooled = GlobalAveragePool (x)
        flat = Flatten (pooled)
        logits = Gemm <transB = 1> (flat, w, b)
    }}"""
    weights = {"w": 2 * wanted, "b": -np.sum(wanted**2, 1)} | constants
    return graphs.save(file, text, **{k: np.asarray(v, "f4") for k, v in weights.items()})


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for number in range(150):
        (folder / str(number % 5)).mkdir(exist_ok=True)
        pixels = COLOURS[number % 5] + random.integers(-9, 9, (20, 20, 3))
        Image.fromarray(pixels.astype("u1")).save(folder / str(number % 5) / f"{number}.png")
    return folder


def tried(file, data, **flags):
    folder = Path(tempfile.mkdtemp(dir=file.parent))
    model = import_file(file, file.name, {}, [], folder)
    model = replace(model, preprocess=overridden(model.preprocess, flags))
    model, graph = (
        replace(model, preprocess_given=tuple(flags)),
        Artifact(folder, {}, {}, 0, None, ONNX),
    )
    return settle(folder, False, DataSpec(data), model, graph, Scoring(), 1)


@pytest.mark.parametrize(
    ("wanted", "flags"),
    [
        (COLOURS / 255, "--channels rgb --scale 1 --mean 0 --std 1"),
        (COLOURS[:, ::-1], "--channels bgr --scale 255 --mean 0 --std 1"),
        (COLOURS[:, ::-1] - (104, 117, 124), "--channels bgr --scale 255 --mean 103.939,"),
    ],
)
def test_a_clear_winner_is_taken_and_its_flags_are_printed(tmp_path, pictures, wanted, flags):
    outcome = tried(nearest_colour(tmp_path / "m.onnx", wanted), pictures)
    assert "30 calibration pictures. It gets the clear winner (top-1 1," in outcome.note
    assert f"--resize crop {flags}" in outcome.note
    assert outcome.winner.channels == flags.split()[1]


def test_a_flag_is_never_overridden(tmp_path, pictures):
    outcome = tried(nearest_colour(tmp_path / "m.onnx", COLOURS[:, ::-1]), pictures, channels="rgb")
    assert (outcome.winner.scale, outcome.winner.channels) == (255, "rgb")
    assert not tried(tmp_path / "m.onnx", pictures, scale=1, mean=(0,), std=(1,)).winner
    every = {"resize": "stretch", "channels": "rgb", "scale": 255}
    assert not tried(tmp_path / "m.onnx", pictures, **every).note


def test_a_useless_model_has_no_winner(tmp_path, pictures):
    outcome = tried(nearest_colour(tmp_path / "m.onnx", np.zeros((5, 3))), pictures)
    assert not outcome.winner
    assert "none is clearly better than chance" in outcome.note


def test_a_detector_gets_the_resizing_that_finds_its_boxes(tmp_path):
    data = scenes.write(tmp_path / "set", range(30)) / "data.yaml"
    assert tried(scenes.detector(tmp_path / "m.onnx"), data).winner.resize == "letterbox"


@pytest.mark.parametrize(
    ("first", "value", "white"),
    [
        ("x = Div (image, k)", 255, 255),
        ("a = Mul (k, image) x = Sub (a, one)", 1 / 127.5, 255),
        ("x = Sub (image, k)", np.reshape([104, 117, 124], (3, 1, 1)), 255),
        ("a = Sub (image, k) x = Div (a, k)", 0.5, 1),
        ("x = Mul (image, k)", 2, None),
    ],
)
def test_a_graph_that_normalises_gets_plain_pixels(tmp_path, first, value, white):
    file = nearest_colour(tmp_path / "m.onnx", COLOURS / 255, first, k=value, one=1)
    model = import_file(file, file.name, {}, [], tmp_path)
    how = model.preprocess
    assert ((how.scale, how.mean, how.std) == (white, (0,), (1,))) == bool(white)
    assert ("mean" in model.guessed_preprocessing) != bool(white)


def test_a_sweep_scores_and_ships_the_winner(cli, tmp_path, pictures):
    file = nearest_colour(tmp_path / "m.onnx", COLOURS[:, ::-1])
    (row,) = cli.sweep("--model", file, "--data", pictures, *ONE_CELL.split())
    said = " ".join(cli.last.out.split())
    assert row["top1"] == 1
    assert "--channels bgr --scale 255" in said
    assert "assumed preprocessing" not in said
