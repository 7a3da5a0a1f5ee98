"""What users have stored must open in every later release. Never regenerate tests/stored/.

Its runs are samples of a format, cut down to a few calls. They are no measurements.
"""

import json
import shutil

import pytest

from infer_bench import sweep_file
from infer_bench.request import parse
from infer_bench.store.cache import read_artifact
from infer_bench.store.run import Run
from infer_bench.workflows import results
from tests.conftest import ROOT

FORMATS = sorted((ROOT / "tests/stored").iterdir())
pytestmark = pytest.mark.parametrize("stored", FORMATS, ids=lambda folder: folder.name)


def test_a_stored_run_gives_the_rows_it_gave_then(stored):
    then = json.loads((stored / "run/summary.json").read_text())["cells"]
    now = results.read(Run(stored / "run")).rows
    assert len(then) == 4
    for old, new in zip(then, now, strict=True):
        assert {field: new[field] for field in old} == pytest.approx(old)


def test_a_stored_sweep_file_asks_for_the_same(stored):
    request = parse(sweep_file.read(stored / "sweep.toml", {}))
    assert [str(engine) for engine in request.engines] == ["ort", "ov"]
    assert (request.precisions, request.batches, request.blocks) == (("fp32", "int8"), (64,), 2)


def test_a_stored_bundle_and_its_manifests_still_sweep(cli, stored):
    bundle = shutil.copytree(stored / "bundle", cli.folder / "bundle")
    assert all(read_artifact(folder) for folder in bundle.iterdir() if folder.is_dir())
    fp32, int8 = cli.sweep("--bundle", bundle, "--engine", "ort", "--batch", 2)
    then = json.loads((stored / "run/summary.json").read_text())["cells"][0]
    assert (fp32["status"], int8["status"]) == ("ok", "ok")
    assert (fp32["model_hash"], fp32["top1"]) == (then["model_hash"], then["top1"])
