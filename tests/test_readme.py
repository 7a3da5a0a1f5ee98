"""The README's commands, in order, on a small model. Only their length is cut."""

import re
import shlex
import subprocess
import sys

import numpy as np
from PIL import Image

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
    "ops": (("--blocks", 1, "--threads", 1), "1760x128x1760"),
}


def test_every_command_runs(cli):
    graphs.classifier(cli.folder / "mine.onnx")
    for number in range(30):
        file = cli.folder / f"photos/{number % 10}/{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(20, 20, 3), dtype="uint8")
        Image.fromarray(pixels).save(file)
    lines = re.findall(r"^infer-bench (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    commands = [shlex.split(line, comments=True) for line in lines]
    assert {words[0] for words in commands} == set(COMMANDS)
    for words in commands:
        shorter, expected = COMMANDS[words[0]]
        finished = cli(*words, *shorter)
        assert (finished.status, expected in finished.out) == (0, True), (words, finished)
    subprocess.run([sys.executable, cli.folder / "shipped/run.py", "--self-test"], check=True)


def test_every_link_in_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in anchors, (page.name, target, anchor)
