"""The README's commands, in order, on a small model. Only their length is cut."""

import re
import shlex
import subprocess
import sys

import numpy as np
import onnxruntime
from PIL import Image

from infer_bench.core.manifest import IMAGENET_MEAN, IMAGENET_STD
from tests import graphs
from tests.conftest import ROOT

# By command: flags that shorten it, and words of its answer.
COMMANDS = {
    "doctor": ((), "openvino"),
    "sweep": (("--blocks", 1, "--threads", 1, "--engine", "ort"), "mine.onnx: ship"),
    "report": ((), "Deployed mine.onnx"),
    "explain": (("--blocks", 1, "--threads", 1), "layout conversions"),
    "tune": (("--fp32", "--threads", 1, "--engine", "ort", "--budget", "1s"), "To repeat the pick"),
    "compare": ((), "PASS"),
    "ops": (("--blocks", 1, "--threads", 1, "--budget", "1h"), "1760x128x1760"),
}


def test_every_command_runs(cli):
    model = onnxruntime.InferenceSession(graphs.classifier(cli.folder / "mine.onnx"))
    for number, colour in enumerate(np.random.default_rng(0).integers(256, size=(30, 3))):
        sample = np.tile((colour / 255 - IMAGENET_MEAN) / IMAGENET_STD, (1, 16, 16, 1))
        (scores,) = model.run(None, {"image": sample.transpose(0, 3, 1, 2).astype("f4")})
        file = cli.folder / f"photos/{scores.argmax()}/{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20), tuple(colour)).save(file)
    lines = re.findall(r"^infer-bench (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    commands = [shlex.split(line, comments=True) for line in lines]
    assert {words[0] for words in commands} == set(COMMANDS)
    for words in commands:
        shorter, expected = COMMANDS[words[0]]
        finished = cli(*words, *shorter)
        assert (finished.status, expected in finished.out) == (0, True), (words, finished)
    subprocess.run([sys.executable, cli.folder / "shipped/run.py", "--self-test"], check=True)


def test_every_link_in_the_docs_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in anchors, (page.name, target, anchor)
