"""A run that is damaged, or at odds with itself, gets one message when it is read."""

import json
import shutil

import numpy as np
import pytest

from infer_bench import UsageError
from infer_bench.core.items import pack
from infer_bench.store.run import Run
from tests.conftest import ROOT

STORED = ROOT / "tests/stored"
TURNS = "parts.0.*.turns"


def copied(name, folder):
    return shutil.copytree(next(STORED.glob(f"*/runs/{name}")), folder / name)


def change(stored, path, value):
    """`*` stands for the first key."""
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        stored = stored[next(iter(stored)) if key == "*" else key]
    stored[last] = value


@pytest.mark.parametrize(
    ("name", "kind", "path", "value", "said"),
    [
        ("rare-class", "model", "manifest.stored_precision", "fp7", "fp7"),
        ("rare-class", "model", "items.labels", pack(np.arange(3)), "3 entries, and not 1512"),
        ("rare-class", "model", "items.names", pack(np.frombuffer(b"7", "u1")), "iterable"),
        ("rare-class", "check", "drift.by_item.classes", pack(np.arange(3)), "3 entries"),
        ("rare-class", "check", "drift.by_item.checksums", "zz", "padding"),
        ("rare-class", "check", "drift.evaluated", 0, "evaluated no items"),
        ("rare-class", "check", "drift.answers.agreed", 9999, "more answers agree"),
        ("rare-class", "check", "drift.answers.both_right", 9999, "more answers are right"),
        ("rare-class", "block", TURNS, [], "no turns"),
        ("rare-class", "block", f"{TURNS}.0.samples_ns", [], "no calls"),
        (
            "server",
            "block",
            f"{TURNS}.0",
            {"samples_ns": [1], "wall_ns": 0, "cpu_ns": 1},
            "no calls",
        ),
        ("server", "block", TURNS, [], "first block is missing"),
        ("pipeline", "pipeline", "stages_ms.decode", [], "a stage has no times"),
        ("pipeline", "pipeline", "throughput", {}, "workers is missing"),
        ("gap", "operators", "cases.0.values", 0, "no values"),
    ],
)
def test_a_record_that_does_not_fit_is_named_by_its_line(tmp_path, name, kind, path, value, said):
    file = copied(name, tmp_path) / "records.jsonl"
    records = [json.loads(line) for line in file.read_text().splitlines()]
    index = [record["type"] for record in records].index(kind)
    change(records[index], path, value)
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    with pytest.raises(UsageError, match=f"line {index + 1}, .*{said}.*Copy the run again"):
        Run(file.parent)


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [("request.data", 3, "--data cannot be 3"), ("trim", 3, "trim"), ("machine", [], "")],
)
def test_a_header_that_cannot_be_used_is_named(tmp_path, path, value, said):
    file = copied("before", tmp_path) / "run.json"
    header = json.loads(file.read_text())
    change(header, path, value)
    file.write_text(json.dumps(header))
    with pytest.raises(UsageError, match=f"run.json cannot be read .*{said}"):
        Run(file.parent)
