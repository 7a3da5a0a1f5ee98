"""Typed calls into workers, and what the coordinator keeps clear of."""

import subprocess
import sys

import psutil
import pytest

from infer_bench.core.errors import UsageError
from infer_bench.core.serialization import file_hash
from infer_bench.store.cache import ENGINES, Artifact, Cache, read_artifact
from infer_bench.store.files import slug
from infer_bench.store.run import Run
from infer_bench.workers import fork
from infer_bench.workers.worker import Worker, WorkerFailure

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def worker():
    with Worker.spawn() as started:
        yield started


def test_arguments_and_results_keep_their_annotated_types(worker, tmp_path):
    made = Cache(tmp_path).get(ENGINES, "net", {"n": 1}, lambda folder: None)
    found = worker.call(read_artifact, made.folder)
    assert (type(found), found) == (Artifact, made)


def test_tasks_that_are_sent_ahead_each_get_their_own_result(worker):
    sent = [worker.send(slug, text) for text in ("a b", "c/d")]
    assert [each.result() for each in sent] == ["a-b", "c-d"]


def test_a_failed_task_leaves_the_next_one_its_own_result(worker, tmp_path):
    failing, sound = worker.send(file_hash, tmp_path / "missing"), worker.send(slug, text="a b")
    with pytest.raises(WorkerFailure, match="FileNotFoundError"):
        failing.result()
    assert sound.result() == "a-b"


def test_a_held_instance_keeps_its_state_between_calls(worker, tmp_path):
    cache = worker.create(Cache, tmp_path, look_only=True)
    assert cache.call(Cache.keepsakes, "ort") == tmp_path / ENGINES / ".keepsakes" / "ort"
    assert not (tmp_path / ENGINES).exists()


def test_an_instance_that_cannot_be_made_fails_the_first_call_on_it(tmp_path):
    with Worker.spawn() as own, pytest.raises(UsageError, match="is not a run"):
        own.create(Run, tmp_path).call(Run.blocks, "group")


def test_the_coordinator_of_every_command_imports_no_runtime():
    code = """
import importlib, pathlib, pkgutil, sys
import infer_bench.cli, infer_bench.commands
(folder,) = map(pathlib.Path, infer_bench.commands.__path__)
names = [f"commands.{file.parent.name}.workflow" for file in folder.glob("*/workflow.py")]
names += [f"cli.{module.name}" for module in pkgutil.iter_modules(infer_bench.cli.__path__)]
for name in [*names, "commands.build", "commands.doctor", "commands.ops.gap_suite",
             "commands.sweep.dry_run"]:
    importlib.import_module(f"infer_bench.{name}")
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "infer_bench.commands.explain.layer_drift" in loaded
    heavy = {"torch", "onnx", "onnxruntime", "openvino", "tensorrt", "PIL", "huggingface_hub"}
    assert not heavy & loaded


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_the_process_that_is_watched_is_python_and_not_its_launcher(tmp_path):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\n{sys.executable} "$@"\nexit $?\n')
    launcher.chmod(0o755)
    with Worker.spawn(str(launcher)) as worker:
        worker.call(fork.preload, ())
        python = psutil.Process(worker.pid)
        assert python.cmdline()[0] == sys.executable
