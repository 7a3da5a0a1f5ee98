import numpy as np
import pytest
from PIL import Image

from infer_bench.analysis.input_pipeline import add_times
from infer_bench.core.records import Pipeline
from infer_bench.core.row import Row
from infer_bench.reporting.raw_items import pace
from tests import colours, graphs, runs
from tests.conftest import ON_A_FAKE_CLOCK, rows_of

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
    add_times(row, Pipeline("id", {k: [ms] for k, ms in stages.items()}, rates))
    assert (row.prefetch_workers, row.fed_throughput) == (2, pytest.approx(40))
    assert words in pace(row) and "to decode" in pace(row)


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
    stages = ("read", "decode", "preprocess", "copy", "engine", "postprocess")
    assert all(row[f"{stage}_ms"] > 0 for stage in stages) and row["prefetched_throughput"] > 0
    assert "sets the pace" in cli.last.out
    if own:  # two pictures sleep for 20 ms each
        assert (row["preprocess_ms"] >= 40, row["fed_throughput"] <= 50) == (True, True)


ADVANCING = SLOW.replace("time.sleep(0.02)", "time.perf_counter_ns.advance(0.05)")


@pytest.fixture
def slow_input(cli):
    """The flags of a model whose preprocessing takes 50 ms, on the fake clock."""
    colours.model(cli.folder)
    colours.write(cli.folder / "photos", 9)
    (cli.folder / "slow.py").write_text(ADVANCING)
    model = ("--model", "colours.onnx", "--data", "photos", "--preprocess", "slow.py:prepare")
    return (*model, "--engine", "ort", "--fp32", "--batch", 1, "--threads", 1)


def test_by_default_the_answer_is_timed_with_the_user_s_preprocessing(cli, slow_input):
    (row,) = cli.sweep(*slow_input, env=ON_A_FAKE_CLOCK)
    assert (row["p50_ms"], row["answer_ms"], row["preprocess_ms"]) == (0.5, 50.5, 50.5)
    assert (row["fed_pace"], row["prefetched_pace"]) == ("input", None)
    assert "The input sets the pace, not the engine" in " ".join(cli.last.out.split())


def test_a_camera_gets_raw_items_and_then_misses_its_frames(cli, slow_input):
    (row,) = cli.sweep(*slow_input, "--rate", 30, "--pipeline", env=ON_A_FAKE_CLOCK)
    assert row["serves_raw_items"] and row["missed"] == row["frames"] and row["p50_ms"] > 50
    assert "from raw items to answers" in " ".join(cli.last.out.split())


def test_a_server_gets_raw_items_and_no_rate_holds_a_shorter_limit(cli, slow_input):
    flags = ("--scenario", "server", "--max-p99-ms", 40, "--pipeline", "--out", "run")
    assert cli("sweep", *slow_input, *flags, env=ON_A_FAKE_CLOCK).status == 1
    (row,) = rows_of(cli.folder / "run")
    assert row["max_rate"] is None and row["max_rate_hi"] == pytest.approx(19, abs=1)


def test_callers_at_once_get_raw_items_in_batches(cli, slow_input):
    flags = [*slow_input[:4], "--engine", "openvino", "--fp32", "--batch", 2, "--threads", 2]
    (row,) = cli.sweep(*flags, "--concurrency", 2, "--rate", 100, "--pipeline")
    assert (row["status"], row["serves_raw_items"], row["answer_ms"] > 0) == ("ok", True, True)


def test_arrays_are_raw_items_too(cli, tiny):
    np.save(cli.folder / "x.npy", graphs.varied_inputs(9))
    (row,) = cli.sweep(
        "--model", tiny, "--engine", "ort", "--fp32", "--batch", 2, "--data", "x.npy"
    )
    assert row["answer_ms"] > 0 and row["preprocessing"] is None
    assert "From an array to its answer" in " ".join(cli.last.out.split())


def test_it_needs_your_items(cli, tiny):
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
