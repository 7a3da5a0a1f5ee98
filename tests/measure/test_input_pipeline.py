import numpy as np
import pytest
from PIL import Image

from infer_bench.analysis.input_pipeline import add_fields
from infer_bench.core.records import Pipeline
from infer_bench.core.row import Row
from infer_bench.reporting.sections import input_pipeline
from tests import runs

SLOW = """import time, numpy
def prepare(image):
    time.sleep(0.02)
    return numpy.asarray(image.resize((16, 16)), "f4").transpose(2, 0, 1)"""


@pytest.mark.parametrize(
    ("decode_ms", "wait_ms", "words"),
    [(1, 0, "the engine sets"), (15, 0.2, "unless it is prefetched"), (90, 5, "even prefetched")],
)
def test_who_sets_the_pace(decode_ms, wait_ms, words):
    stages = {"read": 0.1, "decode": decode_ms, "preprocess": 0.5, "copy": 0.1, "engine": 10}
    stages |= {"wait-1": 99, "wait-2": wait_ms}
    rates = {"0": [40, 40], "1": [60, 60], "2": [80, 80]}
    row = Row.of(runs.cell("ort"))
    add_fields(row, Pipeline("id", {k: [ms] for k, ms in stages.items()}, rates))
    assert (row.prefetch_workers, row.fed_throughput) == (2, pytest.approx(40))
    assert words in input_pipeline.sentence(row) and "to decode" in input_pipeline.sentence(row)


@pytest.mark.parametrize("own", [False, True])
def test_a_sweep_is_fed_from_the_files(cli, tiny, own):
    (cli.folder / "photos").mkdir()
    for number in range(3):
        pixels = np.random.default_rng(number).integers(256, size=(40, 50, 3), dtype="uint8")
        Image.fromarray(pixels).save(cli.folder / f"photos/{number}.png")
    (cli.folder / "photos/broken.png").write_text("no picture")
    (cli.folder / "slow.py").write_text(SLOW)
    flags = ("--engine", "ort", "--fp32", "--batch", 2, "--threads", 1, "--data", "photos")
    if own:
        flags += ("--preprocess", "slow.py:prepare")
    (row,) = cli.sweep("--model", tiny, *flags, "--pipeline")
    assert all(
        row[f"{stage}_ms"] > 0 for stage in ("read", "decode", "preprocess", "copy", "engine")
    )
    assert "sets the pace" in cli.last.out
    if own:  # two pictures sleep for 20 ms each
        assert (row["preprocess_ms"] >= 40, row["fed_throughput"] <= 50) == (True, True)


def test_it_needs_image_files(cli, tiny):
    assert "--data" in cli.refuses("sweep", "--model", tiny, "--pipeline")


def test_pictures_are_decoded_at_the_given_bit_depth(cli, tiny):
    (cli.folder / "scans").mkdir()
    for number in range(3):
        Image.fromarray(np.full((20, 20), 2048 + number, "u2")).save(
            cli.folder / f"scans/{number}.png"
        )
    (cli.folder / "own.py").write_text(
        "import numpy\ndef prepare(image):\n"
        "    assert image.size != (20, 20) or image.getpixel((0, 0)) == (128, 128, 128)\n"
        "    return numpy.asarray(image.resize((16, 16)), 'f4').transpose(2, 0, 1)"
    )
    flags = ("--data", "scans", "--bit-depth", 12, "--preprocess", "own.py:prepare", "--pipeline")
    (row,) = cli.sweep("--model", tiny, "--engine", "ort", "--fp32", "--batch", 1, *flags)
    assert row["decode_ms"] > 0
