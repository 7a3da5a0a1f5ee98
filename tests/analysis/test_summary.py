import csv
import math
from dataclasses import replace

import numpy as np
import pytest

from infer_bench.analysis import pairing, summary
from infer_bench.analysis.intervals import across_blocks
from infer_bench.core.cell import Cell, Status
from infer_bench.core.drift import Answers
from infer_bench.core.evidence import Work
from infer_bench.core.records import Failure, Note
from infer_bench.harness import results
from infer_bench.reporting import decision, outcome, rivals, terminal
from tests import runs
from tests.runs import block, cell, check, steady

A, B, C = cell("a"), cell("b"), cell("c", "int8")


def rows_for(folder, times, checks=(), **options):
    run = runs.write(folder, list(times), steady(times), checks, **options)
    return results.read(run).rows


def printed(rows):
    return terminal.render(rivals.sections([rows]))


def test_figures_come_from_the_raw_samples(tmp_path):
    eight = cell("a", batch=8)
    blocks = [block(n, {eight: [[1, 2, 3], [2, 2, 14]]}) for n in range(2)]
    (row,) = summary.rows(runs.write(tmp_path, [eight], blocks))
    assert (row.p50_ms, row.mean_ms, row.samples, row.processes) == (2, 4, 12, 2)
    assert row.throughput == pytest.approx(8 * 12 / 0.048)
    assert row.p90_ms is row.p99_ms is row.top1 is row.joules_per_item is None


def test_a_load_that_hits_whole_rounds_cancels_in_the_ratio(tmp_path):
    loads = [[1, 3, 1], [2, 2, 5], [1, 1, 1]]
    blocks = [
        block(n, {A: [[10 * x] for x in load], B: [[5 * x] for x in load]})
        for n, load in enumerate(loads)
    ]
    _, b = summary.rows(runs.write(tmp_path, [A, B], blocks))
    assert (b.speedup_lo, b.speedup, b.speedup_hi) == pytest.approx((2, 2, 2))
    assert b.p50_hi_ms > 2 * b.p50_lo_ms


def test_the_interval_holds_although_a_process_is_lucky_for_life():
    random, covered = np.random.default_rng(0), 0
    for _ in range(300):
        luck = random.lognormal(0, 0.05, (5, 2))
        noisy = luck[..., None, None] * random.lognormal(0, 0.005, (5, 2, 3, 4))
        blocks = [block(n, {A: a.tolist(), B: b.tolist()}) for n, (a, b) in enumerate(noisy)]
        found = across_blocks(pairing.log_ratios(blocks, A.id, B.id))
        covered += found.low <= 1 <= found.high
    assert 0.92 <= covered / 300 <= 0.98


def test_rivals_that_memory_kept_apart_are_paired_through_the_baseline():
    split = block(0, {A: [[10]], B: [[5]]}, {A: [[30]], C: [[3]]})
    assert math.exp(pairing.log_ratios([split], B.id, C.id)[0]) == pytest.approx(5)
    assert math.exp(pairing.log_ratios([split], A.id, C.id)[0]) == pytest.approx(10)


def test_a_tie_is_called_a_tie(tmp_path):
    rows = rows_for(tmp_path, {A: 20, B: 10.01, C: 10})
    assert [row.tied for row in rows] == [False, True, True]
    assert [row.recommended for row in rows] == [False, False, True]


def test_the_answer_names_the_best_its_speedup_and_its_tie(tmp_path):
    times = {A: 20, B: 10.01, C: 10}
    (choice,) = results.read(runs.write(tmp_path, list(times), steady(times))).choices
    said = decision.statement(choice)
    assert "ship c int8" in said.text and "2.00× (1.99 to 2.01) as fast as a fp32" in said.text
    assert said.details[:-1] == ["Tied with it: b fp32 (batch 1, 2 threads)."]


def test_more_rivals_make_a_tie_more_likely(tmp_path):
    slower = [1.005, 1.035, 1.02, 1.01, 1.03]  # t = 3.5: past 2.78, but not past 4.60 for 6 rivals
    for others, tied in ((0, False), (4, True)):
        extra = {cell(f"x{n}"): [[50]] for n in range(others)}
        blocks = [block(n, {A: [[1]], B: [[ms]], **extra}) for n, ms in enumerate(slower)]
        rows = summary.rows(runs.write(tmp_path / str(others), [A, B, *extra], blocks))
        assert rows[1].tied is tied


@pytest.fixture
def one_of_each_status(tmp_path):
    in_float = (Work("CPU", "fp32", 30, "Conv"), Work("CPU", "int8", 10, "Gemm"))
    rows = rows_for(tmp_path, {A: 1, C: 2, B: 4}, [check(A, snr_db=20), check(C, work=in_float)])
    assert [row.status for row in rows] == ["wrong", "fallback", "ok"]
    return rows


def test_only_an_ok_cell_is_recommended(one_of_each_status):
    assert [row.recommended for row in one_of_each_status] == [False, False, True]


def test_the_baseline_is_the_first_ok_rival(one_of_each_status):
    assert {row.baseline for row in one_of_each_status} == {"b fp32"}


def test_a_fallback_says_what_ran(one_of_each_status):
    row = one_of_each_status[1]
    assert (row.ran_precision, row.precision_share) == ("fp32", 0.75)
    assert "Conv in fp32" in row.reason


def test_wrong_outranks_fallback(tmp_path):
    (row,) = rows_for(tmp_path, {C: 1}, [check(C, snr_db=2, work=(Work("CPU", "fp32", 1),))])
    assert row.status == "wrong"


def test_agreement_under_nine_tenths_never_wins(tmp_path):
    rows = rows_for(tmp_path, {A: 10, C: 1}, [check(C, answers=Answers(100, 89))])
    assert [(row.status, row.recommended) for row in rows] == [("ok", True), ("ok", False)]
    assert "0.890" in printed(rows)


def test_an_unfinished_group_is_pending(tmp_path):
    rows = rows_for(tmp_path, {A: 1, B: 2}, quota=6)
    assert [(row.status, row.recommended) for row in rows] == [("pending", False)] * 2


def test_a_reference_near_chance_is_named(tmp_path):
    guessing = Answers(100, 100, labelled=100, both_right=11)
    run = runs.write(tmp_path, [A], steady({A: 1}), [check(A, answers=guessing)])
    assert "near chance (10.0%)" in results.read(run).notes[0]


def test_throttling_is_named(tmp_path):
    hot = replace(check(A), sensors={"throttled": "heat"})
    result = results.read(runs.write(tmp_path, [A], steady({A: 1}), [hot]))
    assert "throttled (heat)" in result.notes[0]


def test_energy_is_shown_in_millijoules(tmp_path):
    metered = replace(check(A), sensors={"joules_per_item": 0.0123})
    assert " 12.3 " in printed(rows_for(tmp_path, {A: 1}, [metered]))


def test_a_note_on_several_models_is_said_once(tmp_path):
    both = []
    for name in ("x", "y"):
        own, notes = cell("a", model=name), [Note(f"{name}: untrained"), Note("run: emulated")]
        both.append(results.read(runs.write(tmp_path / name, [own], steady({own: 1}), notes)))
    (notes,) = (section for section in outcome.sections(both) if section.title == "Notes")
    assert notes.parts[0].items == ["x, y: untrained", "run: emulated"]


def test_the_table_fits_and_gives_every_reason(tmp_path):
    long = cell("ort:optimize=basic:python=other/bin/python")
    labelled = Answers(100, 99, labelled=100, both_right=80, only_cell_right=1)
    failure = Failure(C.id, Status.UNSUPPORTED, "it has no such mode " * 9)
    checks = [check(A, answers=labelled), failure]
    text = printed(rows_for(tmp_path, {A: 1234.5, long: 0.01, C: 1}, checks))
    assert max(map(len, text.splitlines())) <= 100
    assert "* c int8: it has no such mode" in text


def test_a_name_stays_text_in_a_spreadsheet(tmp_path):
    odd = cell("a", model="=1+1")
    result = results.store(runs.write(tmp_path, [odd], steady({odd: 1})))
    with (tmp_path / "summary.csv").open(newline="") as sheet:
        (line,) = csv.DictReader(sheet)
    assert (line["model"], line["top1"], float(line["p50_ms"])) == ("'=1+1", "", 1)
    assert list(line) == list(result.rows[0].as_dict())


def test_a_name_cannot_steer_the_terminal(tmp_path):
    assert "\x1b" not in printed(rows_for(tmp_path, {cell("\x1b[2J"): 1}))


def test_a_cells_id_is_stable_and_ignores_null_axes():
    # The first 16 digits of SHA-256 over its non-null axes as sorted JSON.
    assert Cell("resnet18", "ort", "cpu", "fp32", 1, 2).id == "0cc44ded5f33a1a6"
    assert Cell("resnet18", "ort", "cpu", "fp32", 1, 2, shape="3x8x8").id != "0cc44ded5f33a1a6"
