"""Runs of format 1 are brought to the current shape as they are read, and stay as they are."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from infer_bench.analysis.by_class import reference_classes
from infer_bench.core.cell import Status
from infer_bench.core.drift import Answers
from infer_bench.core.items import ItemAnswers, pack
from infer_bench.core.records import Failure, Note
from infer_bench.harness import results
from infer_bench.store.run import Run
from tests import runs
from tests.conftest import ROOT

pytestmark = pytest.mark.usefixtures("no_fsync")
A, B = runs.cell("a"), runs.cell("b")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_reading_leaves_a_run_as_it_is(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-1/run", tmp_path / "run")
    before = contents(folder)
    assert results.read(Run(folder)).run.header.format == 2
    assert contents(folder) == before


def test_each_record_of_a_resumed_run_is_read_by_its_own_format(tmp_path):
    run = Run.create(tmp_path, {}, runs.MACHINE, "ops")
    run.append(Failure("old", Status.UNSUPPORTED, "skipped for memory"))
    runs.as_format_1(run).append(Failure("new", Status.UNSUPPORTED, "skipped for memory"))
    with (tmp_path / "records.jsonl").open("ab") as stream:
        stream.write(b'{"type":"note","form')  # a kill
    Run(tmp_path).append(Note("after"))
    again = Run(tmp_path)
    assert {key: each.skipped for key, each in again.failures.items()} == {
        "old": True,
        "new": False,
    }
    assert [note.text for note in again.notes] == ["after"]


@pytest.mark.parametrize(
    ("flags", "by", "given"),
    [
        ({"data": "x.NPZ"}, "user", ()),
        ({"data": "photos", "preprocess": "mine:prepare"}, "function", ()),
        (
            {"data": "photos", "crop": "0.9", "mean": ["128"]},
            None,
            ("crop", "mean", "resize", "scale"),
        ),
    ],
)
def test_the_flags_tell_how_the_data_was_prepared(tmp_path, flags, by, given):
    run = runs.as_format_1(runs.write(tmp_path, [A], [], request=flags))
    model = run.models[A.model_key]
    assert (model.evaluation.preprocessed_by, model.manifest.preprocess_given) == (by, given)


def answering(cell, classes, agreed, wanted=None):
    check, packed = runs.check(cell, answers=Answers(3, agreed)), pack(np.array(classes))
    by_item = ItemAnswers(packed, packed, reference_classes=wanted and pack(np.array(wanted)))
    return replace(check, drift=replace(check.drift, by_item=by_item))


def test_the_references_answers_come_from_a_rival_that_always_agrees(tmp_path):
    checks = answering(A, [0, 0, 0], 1), answering(B, [0, 1, 2], 3)
    run = runs.as_format_1(runs.write(tmp_path, [A, B], [], checks))
    assert [reference_classes(run.checks[c.id]).tolist() for c in (A, B)] == [[0, 1, 2]] * 2


def test_or_from_one_that_is_checked_when_the_run_is_resumed(tmp_path):
    run = runs.as_format_1(runs.write(tmp_path, [A, B], [], [answering(A, [0, 0, 0], 1)]))
    assert reference_classes(run.checks[A.id]) is None
    run.append(answering(B, [1, 1, 1], 1, wanted=[0, 1, 2]))
    for each in (run, Run(tmp_path)):
        assert reference_classes(each.checks[A.id]).tolist() == [0, 1, 2]
