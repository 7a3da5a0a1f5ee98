"""The Python API on several hosts."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

import infer_bench
from tests.commands.remote.test_host import bundle, fleet, host, server, there  # noqa: F401


def test_each_host_is_covered_and_a_lost_one_is_not_silent(
    cli, tiny, in_folder, monkeypatch, request
):
    request.getfixturevalue("fleet")
    monkeypatch.setenv("PATH", cli.env["PATH"])
    (cli.folder / "cut").touch()
    pixels = np.random.default_rng(0).integers(256, size=(10, 16, 16, 3), dtype="uint8")
    hosts = {"host": "one,lost,two", "host_dir": in_folder / "there", "host_python": sys.executable}
    with pytest.warns(RuntimeWarning) as warned:
        rows = infer_bench.sweep(
            tiny,
            data=zip(map(Image.fromarray, pixels), range(10), strict=True),
            preprocess=lambda picture: np.asarray(picture, "f4").T / 99,
            **{"engine": "ort", "fp32": True, "batch": 1, "blocks": 1, "out": "all", **hosts},
        )
    assert [(row["run"], row["labelled"]) for row in rows] == [("all/one", 8), ("all/two", 8)]
    assert "cannot reach lost" in rows.faults[0] == str(warned[0].message)
    assert not rows.succeeded and "cannot reach lost" in rows._repr_html_()
    assert [line.split(":")[0] for line in rows.verdict.splitlines()] == ["one", "two"]
    assert infer_bench.load("all") == rows and rows.path == in_folder / "all"

    infer_bench.report("all/one", deploy="shipped")
    deployed = json.loads((in_folder / "shipped/deployment.json").read_text())
    assert deployed["preprocess"] is None and deployed["preprocess_function"].endswith(
        ":preprocess"
    )
    assert list(in_folder.glob("shipped/code/pickled_*.py"))


def test_a_metric_cannot_go_to_a_host(in_folder):
    with pytest.raises(infer_bench.UsageError, match="metric runs on the host"):
        infer_bench.sweep("lenet5", metric=lambda outputs, items: 0, host="board")
