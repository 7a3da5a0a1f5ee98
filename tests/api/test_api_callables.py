"""Callables, as the modules that the Python API writes them to."""

import base64
import functools
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import transforms

from infer_bench import UsageError
from infer_bench.api import callables
from infer_bench.api.fingerprint import fingerprint
from infer_bench.store.cache import Cache
from infer_bench.workers import user_code, user_files

# As a notebook runs it: in __main__, under a file name that differs from kernel to kernel.
CELL = """
import numpy as np
from mine import doubled
SKIPPED = {"cat", "dog", "bird", "fish"}
class Score:
    weights = np.array([1.0, 2.0])
    def __call__(self, names):
        return sum(doubled(self.weights[1]) for name in names if name not in SKIPPED | {"a", "b"})
score = Score()
"""
KERNEL = """
import os, sys
from pathlib import Path
from infer_bench.api import callables
from infer_bench.store.cache import Cache
exec(compile(sys.argv[1], f"cell-{os.getpid()}", "exec"))
print(callables.write(score, "metric", Cache(Path(sys.argv[2]))))
"""


def python(folder, *arguments, seed="0"):
    environment = os.environ | {"PYTHONHASHSEED": seed}
    command = [sys.executable, "-B", "-c", *arguments]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def needs_of(reference):
    return user_files.imported_packages(Path(reference.rpartition(":")[0]))


def test_a_notebooks_callable_stands_alone_and_is_the_same_in_a_new_kernel(tmp_path):
    (tmp_path / "mine.py").write_text("def doubled(value):\n    return 2 * value\n")
    first = python(tmp_path, KERNEL, CELL, "one", seed="1")
    again = python(tmp_path, KERNEL, "\n\n" + CELL, "two", seed="2")
    assert user_files.source_hash(first) == user_files.source_hash(again)
    (tmp_path / "mine.py").write_text("def doubled(value):\n    return 3 * value\n")
    assert user_files.source_hash(python(tmp_path, KERNEL, CELL, "one")) != (
        user_files.source_hash(first)
    )
    (tmp_path / "mine.py").unlink()
    assert user_code.load(first)(["cat", "cow", "pig"]) == 8
    assert (user_code.shown_name(first), needs_of(first)) == (
        "python:Score",
        {"numpy", "cloudpickle"},
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda value: lambda x: x + value,
        lambda value: lambda x, scale=value: x * scale,
        lambda value: functools.partial(np.add, np.full(3, value)),
        lambda value: functools.partial(torch.add, torch.full((3,), value)),
        lambda value: functools.partial(max, {value, 7}),
        lambda value: transforms.Compose([transforms.ToTensor(), transforms.Normalize(value, 1)]),
        lambda value: eval(f"lambda x: [n + {value} for n in x]"),
        lambda value: eval("lambda x: x + LIMIT", {"LIMIT": value}),
        lambda value: type("Step", (), {"size": value, "__call__": lambda self: self.size})(),
    ],
)
def test_the_fingerprint_follows_each_value_that_a_callable_uses(make):
    one, same, other = make(1), make(1), make(2)
    assert fingerprint(one) == fingerprint(same) != fingerprint(other)


def test_what_it_imports_when_called_is_needed_too(tmp_path):
    def late(picture):
        import scipy.ndimage

        return scipy.ndimage.zoom(picture, 2)

    reference = callables.write(late, "preprocess", Cache(tmp_path))
    assert needs_of(reference) == {"scipy", "cloudpickle"}


def test_a_callable_holds_no_path_of_its_source(tmp_path, monkeypatch):
    (tmp_path / "sizes_of_mine.py").write_text("SIDE = 4\ndef twice(n):\n    return 2 * n\n")
    (tmp_path / "steps_of_mine.py").write_text(
        "import sizes_of_mine\ndef area():\n    return sizes_of_mine.twice(sizes_of_mine.SIDE)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    reference = callables.write(__import__("steps_of_mine").area, "head", Cache(tmp_path))
    pickled = base64.b64decode(Path(reference.rpartition(":")[0]).read_text().split('"""')[-2])
    assert b"twice" in pickled and tmp_path.name.encode() not in pickled
    assert user_code.load(reference)() == 8


def test_a_torchvision_transform_needs_neither_cloudpickle_nor_this_python(tmp_path):
    reference = callables.write(transforms.Resize(4), "preprocess", Cache(tmp_path))
    assert needs_of(reference) == {"torchvision"}
    assert "version_info" not in Path(reference.rpartition(":")[0]).read_text()


def test_bytecode_refuses_another_python(tmp_path, monkeypatch):
    reference = callables.write(lambda outputs: 41, "head", Cache(tmp_path))
    assert user_code.shown_name(reference) == "python:head"
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="bytecode for Python 3"):
        patch.setattr(sys, "version_info", (3, 99, 0))
        user_code.load(reference)


def test_what_cannot_be_sent_is_refused(tmp_path, monkeypatch):
    lock, large = threading.Lock(), bytes(2000)
    with pytest.raises(UsageError, match=r"metric=metric cannot be sent .*lock"):
        callables.write(lambda: lock, "metric", Cache(tmp_path))
    monkeypatch.setattr(callables, "MOST_BYTES", 1000)
    with pytest.raises(UsageError, match="Have it read them from a file"):
        callables.write(lambda: large, "metric", Cache(tmp_path))
