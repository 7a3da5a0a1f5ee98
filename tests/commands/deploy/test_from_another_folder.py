"""A sweep's relative paths start from its own folder, wherever `report --deploy` is run."""

import json
import shutil
from pathlib import Path

import pytest

from infer_bench.commands.deploy.workflow import deploy
from infer_bench.core.errors import InferBenchError
from tests import graphs
from tests.commands.deploy.test_deploy import QUICK_TEST, choosing, picture, script
from tests.conftest import Cli

MINE = """
import numpy as np
def prepare(image):
    return np.asarray(image.resize((16, 16)), "f4").transpose(2, 0, 1) / 255
"""
CLASSES = "".join(f"{letter}\n" for letter in "abcdefghij")
INPUTS = ("--model=tiny.onnx", "--data=photos", "--classes=names.txt", "--fp32")
INPUTS += ("--preprocess=lib/mine.py:prepare",)
CELL = ("--engine=ort", "--fp32", "--batch=1", "--threads=1")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """run1 is of the files. run2 is of their bundle, and has the --workdir `cache`."""
    cli = Cli(tmp_path_factory.mktemp("project"))
    graphs.classifier(cli.folder / "tiny.onnx")
    for name in ("photos", "lib"):
        (cli.folder / name).mkdir()
    for n in range(4):
        picture(n).save(cli.folder / f"photos/{n}.png")
    (cli.folder / "lib/mine.py").write_text(MINE)
    (cli.folder / "names.txt").write_text(CLASSES)
    cli.sweep(*INPUTS, *CELL)
    assert cli("export", *INPUTS, "--bundle=bundle").status == 0
    cli.sweep("--bundle=bundle", "--workdir=cache", *CELL)
    return cli.folder


@pytest.fixture(params=["as stored", "without its start", "moved"])
def project(request, swept, tmp_path, monkeypatch):
    """A copy. The current folder is another project, whose files have the same names."""
    project, other = shutil.copytree(swept, tmp_path / "project"), tmp_path / "other"
    for run in project.glob("run?"):
        header = json.loads((run / "run.json").read_text())
        if request.param != "as stored":
            header["started_in"] = "../../gone" if request.param == "moved" else None
        (run / "run.json").write_text(json.dumps(header))
    (other / "lib").mkdir(parents=True)
    (other / "lib/mine.py").write_text("prepare = print\n")
    (other / "names.txt").write_text(CLASSES.upper())
    monkeypatch.chdir(other)
    return project


def without_records_of_files(run):
    """As the first release stored it."""
    records = [json.loads(line) for line in (run / "records.jsonl").read_text().splitlines()]
    kept = (each for each in records if "flag" not in each)
    lines = (json.dumps({k: v for k, v in each.items() if k != "items"}) for each in kept)
    (run / "records.jsonl").write_text("".join(line + "\n" for line in lines))


@pytest.mark.parametrize("recorded", [True, False])
def test_the_sweep_s_cache_code_and_classes_are_found(project, recorded):
    if not recorded:
        without_records_of_files(project / "run1")
    said = deploy([choosing(project / "run1")], Path("out"), Path())
    assert ("does not say which files" not in " ".join(said.split())) == recorded
    assert Path("out/code/mine.py").read_text() == MINE
    assert Path("out/labels.txt").read_text() == CLASSES


@pytest.mark.parametrize("workdir", ["cache", "../project/cache"])
def test_the_sweep_s_bundle_and_workdir_are_found(project, workdir):
    deploy([choosing(project / "run2")], Path("out"), Path(workdir))
    assert "equal to the measured" in script(Path("out").resolve(), *QUICK_TEST)


def test_another_file_of_the_same_name_does_not_stand_in_for_an_edited_one(project):
    (project / "lib/mine.py").write_text(MINE.replace("255", "128"))
    with pytest.raises(InferBenchError, match="has been edited"):
        deploy([choosing(project / "run1")], Path("out"), Path())


def test_the_command_needs_only_the_run(swept, cli):
    assert cli("report", swept / "run1", "--deploy=out").status == 0
    assert "self-test passed" in script(cli.folder / "out", *QUICK_TEST)
