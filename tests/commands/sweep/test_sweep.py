"""One sweep from end to end: a PyTorch module on each CPU engine, and the folder that ships."""

import subprocess
import sys

import numpy as np
import pytest

from tests.conftest import Cli, rows_of

pytestmark = pytest.mark.quick

# Its scores are its first three inputs.
MODULE = """
import torch

def net():
    layer = torch.nn.Linear(8, 3, bias=False)
    layer.weight.data = torch.eye(3, 8)
    return torch.nn.Sequential(layer).eval(), torch.zeros(1, 8)
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("sweep"))
    (cli.folder / "mine.py").write_text(MODULE)
    (cli.folder / "names.txt").write_text("red\ngreen\nblue\n")
    x = np.random.default_rng(0).standard_normal((50, 8), "f4")
    labels = x[:, :3].argmax(1)
    labels[:5] = (labels[:5] + 1) % 3
    np.savez(cli.folder / "val.npz", x=x, labels=labels)
    data = ("--data=val.npz", "--calib=val.npz", "--classes=names.txt")
    cells = ("--engine=torch,ort,openvino", "--device=cpu", "--fp32", "--batch=1", "--threads=1")
    cli.sweep("--model=mine.py:net", *data, *cells, "--deploy=shipped")
    return cli


def test_each_cpu_engine_is_checked_scored_and_timed(swept):
    rows = rows_of(swept.run)
    assert [(row["engine"], row["status"], row["top1"], row["blocks"]) for row in rows] == [
        (engine, "ok", 0.9, 1) for engine in ("torch", "ort", "openvino")
    ]


def test_the_deployed_folder_names_the_class(swept):
    np.save(swept.folder / "x.npy", np.eye(8, dtype="f4")[2])
    command = [sys.executable, "shipped/run.py", "x.npy"]
    assert subprocess.check_output(command, cwd=swept.folder, text=True).startswith("x.npy: blue")
