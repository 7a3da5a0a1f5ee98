"""A workdir may be a clone of someone else's. Nothing in it is run unless this user made it."""

import json
import pickle
import subprocess
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

from infer_bench.core.serialization import file_hash, to_plain
from infer_bench.harness import exporting
from infer_bench.harness.request import parse
from infer_bench.pipeline.runner import Pipeline
from infer_bench.reporting.progress import Progress
from infer_bench.store.cache import ENGINES, MODELS, Cache, write_manifest
from tests import runs

NET = """
import torch
def make():
    torch.manual_seed(0)
    return torch.nn.Linear(4, 3), torch.zeros(2, 4)
"""


class Touch:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def forge(file, content):
    """With a manifest that fits."""
    file.write_bytes(content)
    manifest = json.loads((file.parent / "manifest.json").read_text())
    manifest["files"][file.name] = file_hash(file)
    write_manifest(file.parent, manifest)


@pytest.fixture
def become_another_user(tmp_path_factory, monkeypatch):
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


def maker(name, details=None):
    def make(folder):
        make.calls += 1
        (folder / name).write_text("made")
        return details

    make.calls = 0
    return make


def test_a_sweep_loads_no_pickle_that_it_did_not_make(cli):
    (cli.folder / "net.py").write_text(NET)
    flags = ("--model", "net.py:make", "--engine", "torch", "--fp32", "--batch", 1, "--threads", 1)
    assert cli("build", *flags).status == 0
    pickles, marker = list(cli.folder.glob("*/*/module.pt")), cli.folder / "marker"
    assert {file.parts[-3] for file in pickles} == {MODELS, ENGINES}
    for file in pickles:
        forge(file, pickle.dumps(Touch(marker)))
    (row,) = cli.sweep(*flags)
    assert (row["status"], marker.exists()) == ("ok", False)
    pickle.loads(pickle.dumps(Touch(marker)))
    assert marker.exists()


@pytest.mark.parametrize(
    ("file", "details", "opaque", "is_code"),
    [
        ("model.onnx", {"head": "yolox", "torch_file": None}, False, False),
        ("model.bin", None, False, False),
        ("model.bin", None, True, True),
        ("module.pt", None, False, True),
        ("int8.pt2", None, False, True),
        ("model.engine", None, False, True),
        ("pickled_0.py", None, False, True),
        ("model.onnx", {"torch_file": "model.onnx"}, False, True),
        ("model.onnx", {"import_paths": ["."]}, False, True),
        ("model.onnx", {"head": "theirs.py:head"}, False, True),
    ],
)
def test_code_is_made_again_by_each_user_and_data_is_not(
    tmp_path, become_another_user, file, details, opaque, is_code
):
    make = maker(file, details)
    for expected in (1, 1 + is_code):
        for _ in range(2):
            Cache(tmp_path).get(MODELS, "net", {}, make, opaque=opaque)
        assert make.calls == expected
        become_another_user()


def test_a_graph_that_embeds_a_plan_is_made_again(tmp_path):
    make = maker("model.onnx")
    file = Cache(tmp_path).get(ENGINES, "net", {}, make).folder / "model.onnx"
    forge(file, onnx.helper.make_node("EPContext", ["x"], ["y"]).SerializeToString())
    Cache(tmp_path).get(ENGINES, "net", {}, make)
    assert file.read_text() == "made"


def test_without_a_home_each_command_makes_its_own_code(tmp_path, monkeypatch):
    (tmp_path / "home").write_text("no folder")
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    make = maker("module.pt")
    for cache in (Cache(tmp_path), Cache(tmp_path)):
        for _ in range(2):
            assert (cache.get(MODELS, "net", {}, make).folder / "module.pt").exists()
    assert make.calls == 2


def test_a_pretrained_graph_serves_where_its_pickle_cannot_be_made_again(
    tmp_path, become_another_user, monkeypatch
):
    def export(limit_s, task, step, *arguments):
        for name in ("model.onnx", "module.pt"):
            (arguments[-1] / name).write_text(str(step.fields["pretrained"]))
        return to_plain(runs.MANIFEST) | {"torch_file": "module.pt"}

    def exported(weights):
        monkeypatch.setattr(exporting, "_fetch", lambda *_: weights)
        cache = Cache(tmp_path)
        pipeline = Pipeline(cache, SimpleNamespace(call_within=export), print, print, 1)
        context = SimpleNamespace(cache=cache, progress=Progress(), pipeline=pipeline)
        return exporting.export(
            context, parse({"model": ["resnet18"]}).models[0], {}, None, [], "net"
        )

    theirs = exported("trained")
    become_another_user()
    mine = exported(None)
    assert (mine.folder, list(mine.files)) == (theirs.folder, ["model.onnx"])
    assert mine.details["torch_file"] is None


def test_a_runtime_finds_only_the_keepsakes_that_it_left_for_this_user(tmp_path):
    cache = Cache(tmp_path)
    folder = cache.keepsakes("torch-compile")
    for name in ("kept.so", "altered.so"):
        (folder / name).write_text("compiled")
    cache.record_keepsakes()
    (folder / "altered.so").write_text("theirs")
    (folder / "added.pickle").write_text("theirs")
    assert [file.name for file in Cache(tmp_path).keepsakes("torch-compile").iterdir()] == [
        "kept.so"
    ]


@pytest.mark.parametrize("link", [".keepsakes", ".keepsakes/ort", ".keepsakes/ort/inner"])
def test_nothing_is_deleted_through_a_link_among_the_keepsakes(tmp_path, link):
    own = tmp_path / "documents/ort/thesis.txt"
    for file in (own, tmp_path / ENGINES / link):
        file.parent.mkdir(parents=True)
    own.write_text("mine")
    (tmp_path / ENGINES / link).symlink_to(tmp_path / "documents")
    assert list(Cache(tmp_path).keepsakes("ort").iterdir()) == []
    assert own.exists()


def test_git_sees_no_draft_and_no_entry_of_an_earlier_release_once_it_is_used(tmp_path):
    def untracked():
        return subprocess.check_output(["git", "add", "-n", "."], cwd=tmp_path, text=True)

    def make(folder):
        assert list(folder.iterdir()) == []
        (folder / "0.bin").write_text("pictures")
        assert untracked() == ""

    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    made = Cache(tmp_path).get(MODELS, "inputs", {}, make)
    (made.folder / ".gitignore").unlink()
    assert "0.bin" in untracked()
    assert Cache(tmp_path).find(MODELS, "inputs", {}) == made
    assert (untracked(), list(made.files)) == ("", ["0.bin"])
