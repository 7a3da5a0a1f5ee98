"""A deployed folder takes items in the forms that a program has, and survives bad ones."""

import io
import itertools
import json
import pickle
import re
import runpy
import shutil
import socket
import struct
import subprocess
import sys
import threading
import urllib.error
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from tests import colours, graphs, scenes
from tests.commands.deploy.test_deploy import QUICK_TEST, script
from tests.conftest import HUNG_S, ROOT, Cli, wait_until

RED, GREEN, BLUE = map(colours.picture, range(3))


def encoded(pixels, form="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, form)
    return file.getvalue()


def huge_png():
    content, header = encoded(RED), b"IHDR" + struct.pack(">IIBBBBB", 20000, 20000, 8, 2, 0, 0, 0)
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("raw"))
    colours.model(cli.folder)
    colours.write(cli.folder / "photos")
    cells = ("--engine", "ort", "--fp32", "--batch", 2, "--threads", 1)
    cli.sweep(*colours.FLAGS, *cells, "--data", "photos", "--deploy", "shipped")
    return cli


@pytest.fixture(scope="module", params=["fast", "makers"])
def folder(request, cli):
    folder = shutil.copytree(cli.folder / "shipped", cli.folder / request.param)
    deployment = json.loads((folder / "deployment.json").read_text())
    assert deployment["fast_preprocessing"]
    deployment["fast_preprocessing"] = request.param == "fast"
    (folder / "deployment.json").write_text(json.dumps(deployment))
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that it is put back
    return runpy.run_path(str(folder / "run.py"))


@pytest.fixture
def model(run):
    return run["Model"]()


def best(answers):
    return [answer.classes[0].index for answer in answers]


def test_every_form_of_a_picture_gets_the_same_answer(model, tmp_path):
    file = tmp_path / "red.png"
    file.write_bytes(content := encoded(RED))
    wide = np.hstack([RED, BLUE])
    forms = [file, str(file), content, io.BytesIO(content), Image.open(file), RED, wide[:, :128]]
    answers = [*map(model.answer, forms), model.answer(RED[..., ::-1], bgr=True)]
    answers.append(model.answer(file, bgr=True))  # a file says its own order
    assert len({answer.text for answer in answers}) == 1
    assert answers[0].classes[0].name == "0-red"
    assert answers[0].classes[0].score == pytest.approx(RED[..., 0].mean() / 255, abs=0.01)
    assert best([model.answer(RED, bgr=True)]) == [2]


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (RED.astype("f4"), r"float32 array of shape \(96, 128, 3\): .* H × W × 3 and uint8"),
        (RED.transpose(2, 0, 1), r"\(3, 96, 128\): .* H × W × 3"),
        (RED[..., 0], "H × W × 3"),
        (RED[None], "H × W × 3"),
        (np.zeros((9, 9, 4), "u1"), "H × W × 3"),
        (np.zeros((3, 16, 16), "f4"), "H × W × 3"),
        (RED[:0], "no pixels"),
        (np.broadcast_to(RED[0, 0], (20000, 20000, 3)), "over 300,000,000 pixels"),
        (huge_png(), "over 300,000,000 pixels"),
        (b"", "the 0 bytes: it is not a picture"),
        (encoded(RED, "JPEG")[:900], "the 900 bytes: .*truncated"),
        ("absent.jpg", "absent.jpg: No such file"),
        (None, "OpenCV gives None"),
        (7, "the int: a picture is a path"),
        ({"image": np.zeros((16, 16, 3), "f4")}, "'image' takes"),
        ({"image": np.zeros((3, 16, 16), "u1")}, "it is uint8"),
    ],
    ids=itertools.count(),
)
def test_a_bad_item_raises_one_error_that_names_it(run, model, item, words):
    with pytest.raises(run["ItemError"], match=words):
        model.answer(item)
    assert best([model.answer(GREEN)]) == [1]


def test_an_item_s_error_crosses_between_processes(run):
    assert str(pickle.loads(pickle.dumps(run["ItemError"]("a.jpg", "cut off")))) == "a.jpg: cut off"


def test_slips_in_the_call_are_told_from_bad_items(model):
    with pytest.raises(TypeError, match="threshold="):
        model.answer(RED, 0.5)
    with pytest.raises(TypeError, match="call answer"):
        model.answers("red.png")
    with pytest.raises(TypeError, match="call answer"):
        model.answers(RED)
    with pytest.raises(TypeError, match="threshold is a number"):
        model.answer(RED, threshold="0.5")


def test_a_16_bit_image_is_scaled_as_its_file_is(model):
    content = encoded(np.full((20, 20), 20000, "u2"))
    assert model.answer(Image.open(io.BytesIO(content))) == model.answer(content)
    assert model.answer(content).classes[0].score == pytest.approx(20000 / 2**16, abs=0.002)


def test_a_dead_engine_is_not_blamed_on_the_item(model):
    def dead(feeds):
        raise RuntimeError("out of memory")

    model.answer(RED)
    model.call = dead
    with pytest.raises(RuntimeError, match="out of memory"):
        list(model.answers([GREEN], return_errors=True))


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_stream_that_breaks_gets_its_answers_first(model, prefetch):
    def camera():
        yield from (RED, GREEN, BLUE)
        raise OSError("unplugged")

    answers = model.answers(camera(), prefetch=prefetch)
    assert best(itertools.islice(answers, 3)) == [0, 1, 2]
    with pytest.raises(OSError, match="unplugged"):
        next(answers)


def test_one_unloaded_image_may_stand_twice_in_a_list(model):
    content = encoded(np.tile(GREEN, (10, 10, 1)), "JPEG")
    images = [each for _ in range(5) for each in [Image.open(io.BytesIO(content))] * 2]
    assert best(model.answers(images, prefetch=2)) == [1] * 10


def test_outputs_that_mix_a_batch_are_each_item_s_own_and_arrays_are_fed_as_swept(cli):
    text = """
    mix (uint8[N,16,16,3] image) => (float[3] y) {
        a = Cast <to = 1> (image)
        b = MatMul (a, w)
        y = ReduceMean <axes = [0,1,2], keepdims = 0> (b)
    }"""
    graphs.save(cli.folder / "mix.onnx", text, w=np.eye(3, dtype="f4"))
    np.save(cli.folder / "x.npy", arrays := np.stack([RED, GREEN, BLUE])[:, :16, :16])
    flags = ("--model", "mix.onnx", "--data", "x.npy", "--engine", "ort", "--fp32", "--batch", 2)
    cli.sweep(*flags, "--deploy", "mix")
    code = (
        "import numpy; model = runpy.run_path('run.py')['Model']();"
        "print([each.outputs['y'].tolist() for each in model.answers(numpy.load('../x.npy'))])"
    )
    got = np.array(json.loads(script(cli.folder / "mix", code=code)))
    assert got == pytest.approx(arrays.mean((1, 2)))


def test_many_items_run_in_whole_batches_and_keep_their_order(model):
    calls, call = [], model.call
    model.call = lambda feeds: calls.append(feeds) or call(feeds)
    items = [RED, encoded(BLUE), Image.fromarray(GREEN), GREEN, RED]
    assert best(model.answers(items)) == best(model.answers(iter(items))) == [0, 2, 1, 1, 0]
    assert len(calls) == 6
    assert list(model.answers([])) == []


def test_a_stream_is_read_no_further_than_its_batch(model):
    numbers = itertools.count()
    answers = model.answers(RED for _ in numbers)
    assert best(itertools.islice(answers, 3)) == [0, 0, 0]
    assert next(numbers) == 4


@pytest.mark.parametrize("prefetch", [None, 2])
def test_a_camera_may_reuse_its_array(model, prefetch):
    def camera():
        frame = np.empty_like(RED)
        for pixels in (RED, GREEN, BLUE) * 5:
            frame[:] = pixels
            yield frame

    assert best(model.answers(camera(), prefetch=prefetch)) == [0, 1, 2] * 5


def test_a_list_is_decoded_while_the_engine_runs_and_not_far_ahead(model):
    decoded, decode, call = [], model.raw_items.decode, model.call
    model.raw_items.decode = lambda *arguments: decoded.append(1) or decode(*arguments)
    model.call = lambda feeds: wait_until(lambda: len(decoded) > 2) or call(feeds)
    answers = model.answers([encoded(RED)] * 1000, prefetch=2)
    assert best([next(answers)]) == [0]
    assert len(decoded) <= 10


def test_a_bad_item_among_many_costs_only_its_own_answer(run, model):
    items = [RED, GREEN, BLUE, b"broken", RED]
    answers = model.answers(items)
    assert best(itertools.islice(answers, 3)) == [0, 1, 2]
    with pytest.raises(run["ItemError"], match=r"the 6 bytes \(item 3\)"):
        next(answers)
    found = list(model.answers(items, return_errors=True))
    assert isinstance(found.pop(3), run["ItemError"]) and best(found) == [0, 1, 2, 0]


def test_an_item_that_the_engine_refuses_does_not_take_its_batch_along(model):
    call = model.call

    def refusing_red(feeds):
        if (feeds[0]["image"][:, 0].mean((1, 2)) > 0.5).any():
            raise RuntimeError("out of range")
        return call(feeds)

    model.call = refusing_red
    refused, green = model.answers([RED, GREEN], return_errors=True)
    assert "RuntimeError: out of range" in str(refused) and best([green]) == [1]


def test_the_script_goes_on_after_a_bad_file_and_says_so(folder, tmp_path):
    contents = {"a": encoded(RED), "b": b"text", "c": huge_png(), "d": encoded(BLUE)}
    for name, content in contents.items():
        (tmp_path / f"{name}.png").write_bytes(content)
    command = [sys.executable, folder / "run.py", ".", "absent.png", "--json", "--out", "out.npz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    lines = [*map(json.loads, done.stdout.splitlines())]
    assert [line["item"] for line in lines] == ["a.png", "b.png", "c.png", "d.png", "absent.png"]
    assert [line["classes"][0]["name"] for line in lines if "error" not in line] == [
        "0-red",
        "2-blue",
    ]
    assert done.returncode == 2 and done.stderr.startswith("b.png: it is not a picture")
    assert done.stderr.splitlines()[3:] == ["3 of 5 items failed"]
    saved = np.load(tmp_path / "out.npz")
    assert {key: saved[key].argmax() for key in saved} == {"0/logits": 0, "3/logits": 2}


def test_the_self_test_notices_broken_fast_preprocessing(cli, tmp_path):
    out = shutil.copytree(cli.folder / "shipped", tmp_path / "out")
    assert "opencv-python-headless==" in (out / "requirements.txt").read_text()
    assert "fast preprocessing: SNR" in script(out, *QUICK_TEST)
    code = out / "fast_pictures.py"
    code.write_text(code.read_text().replace("if bgr == (", "if bgr != ("))
    assert "FAILED" in script(out, *QUICK_TEST, status=1)


def example(heading):
    page = (ROOT / "docs/deploy.md").read_text(encoding="utf-8")
    return re.search(rf"### {heading}\n+```python\n(.*?)```", page, re.S)[1]


def test_the_docs_camera_loop_finds_each_frame_s_boxes(cli, tmp_path):
    scenes.write(cli.folder / "set")
    scenes.detector(cli.folder / "detector.onnx")
    flags = ("--model", "detector.onnx", "--resize", "letterbox", "--data", "set/data.yaml")
    cli.sweep(*flags, "--engine", "ort", "--fp32", "--batch", 1, "--deploy", tmp_path / "shipped")
    size = scenes.WIDTH, scenes.HEIGHT
    video = cv2.VideoWriter(str(tmp_path / "camera.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 30, size)
    for seed in (1, 2, 3):
        video.write(cv2.imread(str(cli.folder / f"set/images/val/{seed:04}.png")))
    video.release()
    code = example("A camera").replace("VideoCapture(0)", "VideoCapture('camera.avi')")
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    boxes = (box for seed in (1, 2, 3) for box in scenes.scene(seed).tolist())
    wanted = [f"{scenes.CLASSES[label]} {tuple(map(float, box))}" for *box, label in boxes]
    assert sorted(printed.splitlines()) == sorted(wanted)


def test_the_docs_service_gives_concurrent_requests_their_own_answers(cli):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener, together = (
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
        threading.Barrier(8),
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def post(number):
        content = encoded(colours.picture(number % 3, number), "JPEG") if number % 10 else b"no"
        together.wait(HUNG_S)
        try:
            with opener.open(f"http://127.0.0.1:{port}", content, HUNG_S) as reply:
                return json.load(reply)["classes"][0]["index"]
        except urllib.error.HTTPError as error:
            return error.code, "not a picture" in json.load(error)["error"]

    command = [sys.executable, "-c", example("An HTTP service").replace("8000", str(port))]
    with subprocess.Popen(command, cwd=cli.folder, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(listens, server)
            with ThreadPoolExecutor(8) as pool:
                replies = list(pool.map(post, range(80)))
        finally:
            server.kill()
    assert replies == [n % 3 if n % 10 else (400, True) for n in range(80)]
