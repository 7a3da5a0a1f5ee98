"""`compare`, on runs whose times and answers are known."""

import itertools
import json
import math
import random
from dataclasses import replace

import pytest

from infer_bench.commands.compare import workflow
from infer_bench.commands.compare.gate import FAIL, PASS, UNSURE, Gate
from infer_bench.commands.compare.report import as_json, render
from infer_bench.commands.sweep.results import read
from infer_bench.config.objective import Goal
from infer_bench.core import records
from infer_bench.core.cell import rival_groups
from infer_bench.core.drift import Answers
from infer_bench.core.evidence import Runtime
from infer_bench.core.records import Prepared, Turn
from infer_bench.store.run import Run
from tests import runs

CELLS = [
    runs.cell(engine, precision, batch=batch)
    for batch in (1, 2, 4)
    for engine in ("ort", "torch")
    for precision in ("fp32", "int8")
]
ONE = CELLS[1]
FIVE_PERCENT = Gate(0.05, Goal())


@pytest.fixture
def write(tmp_path, monkeypatch):
    """A run in which each cell takes 2 ms, times its factor in `slower` and the machine's."""
    monkeypatch.setattr("os.fsync", lambda file: None)
    made = []

    def write(slower=None, drift=1, noise=0.002, blocks=6, busy=0, cells=CELLS, **facts):
        draw = random.Random(len(made))
        run = Run.create(tmp_path / f"run{len(made)}", {}, facts.get("machine", runs.MACHINE))
        made.append(run)
        versions = facts.get("versions", {})
        runtimes = {c.runtime: Runtime(versions.get(c.engine, "1")) for c in cells}
        run.append(records.Plan(tuple(cells), runtimes))
        model = (facts.get("model", "m"), runs.MANIFEST, "torch fp32", Prepared("user", 100, 0))
        run.append(records.ModelRecord(cells[0].model_key, *model, facts.get("data", "d")))
        for record in (*map(runs.check, cells), *facts.get("records", ())):
            run.append(record)
        for index in range(blocks):
            for rivals in rival_groups(cells).values():
                part = {}
                for cell in rivals:
                    ms = 2 * drift * (slower or {}).get(cell, 1) * draw.lognormvariate(0, noise)
                    part[cell] = [[ms * (1.5 if draw.random() < busy else 1)] for _ in range(5)]
                run.append(runs.block(index, part))
        run.append(records.Quota(dict.fromkeys(rival_groups(cells), facts.get("quota", blocks))))
        return read(run)

    return write


def verdicts(comparison, wanted):
    return [c.base["cell_id"] for c in comparison.changes if c.verdict == wanted]


def answered(lost, gained=0, snr_db=30.0, items=5000, right=4000, metric=None):
    answers = Answers(items, items - lost - gained, items, right - lost, gained, lost)
    check = runs.check(ONE, snr_db, answers=answers)
    return {
        "cells": [ONE],
        "records": [replace(check, metric=metric, drift=replace(check.drift, evaluated=items))],
    }


def test_an_unchanged_rerun_on_a_quiet_machine_passes(write):
    other_runner = replace(runs.MACHINE, host="another")
    assert workflow.runs(write(), write(machine=other_runner), FIVE_PERCENT).verdict == PASS


@pytest.mark.parametrize("drift", [0.7, 1, 1.4])
def test_one_slow_cell_is_caught_whatever_the_machine_did(write, drift):
    found = workflow.runs(write(), write({ONE: 1.2}, drift), FIVE_PERCENT)
    assert verdicts(found, FAIL) == [ONE.id]
    assert found.changes[1].time.value == pytest.approx(1.2, abs=0.01)
    assert found.shared == pytest.approx(drift, abs=0.01)


def test_a_busy_machine_neither_raises_alarms_nor_hides_a_slow_cell(write):
    draw = random.Random(0)

    def busy(slower=None):
        return write(slower, draw.uniform(0.85, 1.2), 0.01, busy=draw.uniform(0.1, 0.6))

    unchanged, slowed = [busy() for _ in range(5)], [busy({ONE: 1.2}) for _ in range(2)]
    alarms = [
        workflow.runs(a, b, FIVE_PERCENT).verdict
        for a in unchanged
        for b in unchanged
        if a is not b
    ]
    caught = [verdicts(workflow.runs(a, b, FIVE_PERCENT), FAIL) for a in unchanged for b in slowed]
    assert alarms.count(FAIL) <= 1
    assert caught.count([ONE.id]) >= 9


@pytest.mark.parametrize("cells", [CELLS, CELLS[:2], CELLS[:1]], ids=len)
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_slowdown_of_every_cell_never_passes(write, cells, version):
    base, facts = (
        write(cells=cells),
        {"cells": cells, "versions": dict.fromkeys(("ort", "torch"), version)},
    )
    assert workflow.runs(base, write(drift=1.1, **facts), FIVE_PERCENT).verdict == UNSURE
    assert workflow.runs(base, write(drift=2.5, **facts), FIVE_PERCENT).verdict == FAIL


def test_medians_decide_only_where_the_other_cells_show_no_neighbour(write):
    def mostly_slower(factors):
        """Four rounds of five; the fastest calls stay as they were."""
        run = write(blocks=0, quota=6).run
        for index, rivals in itertools.product(range(6), rival_groups(CELLS).values()):
            run.append(
                runs.block(index, {c: [[2], *[[2 * factors.get(c, 1)]] * 4] for c in rivals})
            )
        return read(run)

    base, int8 = mostly_slower({}), [cell for cell in CELLS if cell.precision == "int8"]
    alone = workflow.runs(base, mostly_slower({ONE: 1.5}), FIVE_PERCENT)
    assert verdicts(alone, FAIL) == [ONE.id]
    neighbour = mostly_slower(dict.fromkeys(int8[:3], 1.4) | {ONE: 1.5})
    assert not verdicts(workflow.runs(base, neighbour, FIVE_PERCENT), FAIL)


def test_cells_that_did_not_change_show_what_an_upgrade_did(write):
    base, upgraded = write(), [cell for cell in CELLS if cell.engine == "ort"]
    worse = write(dict.fromkeys(upgraded, 1.2), versions={"ort": "2"})
    found = workflow.runs(base, worse, FIVE_PERCENT)
    assert verdicts(found, FAIL) == [cell.id for cell in upgraded]
    assert "ort version: 1 -> 2" in render(found)
    # Nor is a cell blamed for standing still while an upgrade speeds up the rest.
    faster = dict.fromkeys(CELLS[1:], 0.7)
    better = write(faster, versions={"ort": "2", "torch": "2"})
    assert not verdicts(workflow.runs(base, better, FIVE_PERCENT), FAIL)


def test_within_a_run_8_percent_is_caught_and_4_passes(write):
    for factor, wanted in ((1.08, FAIL), (1.04, PASS), (1.05, UNSURE)):
        run = write({CELLS[3]: factor})
        found = workflow.engines_of(run, "ONNXRuntime", "torch", FIVE_PERCENT)
        assert (found.verdict, len(found.changes)) == (wanted, 6)
        assert found.changes[1].time.value == pytest.approx(factor, abs=0.005)


def test_intervals_widen_with_the_number_of_cells(write):
    alone, among = (write(cells=cells, noise=0.02) for cells in (CELLS[:4:2], CELLS))
    # The same cells and times, judged alone and among others.
    found = workflow.engines_of(among, "ort", "torch", FIVE_PERCENT).changes[0].time
    among.run.plan = alone.run.plan
    single = workflow.engines_of(read(among.run), "ort", "torch", FIVE_PERCENT).changes[0].time
    assert single.value == found.value
    assert math.log(found.high / found.value) > 1.5 * math.log(single.high / single.value)


def test_a_cell_that_was_ok_must_be_there_and_ok(write):
    broken = [records.Failure(ONE.id, "failed", "it crashed")]
    found = workflow.runs(write(), write(cells=CELLS[1:], records=broken, blocks=1), FIVE_PERCENT)
    assert (found.verdict, verdicts(found, FAIL)) == (FAIL, [CELLS[0].id, ONE.id])
    assert len(verdicts(found, UNSURE)) == 10
    assert "is missing" in render(found) and "is now failed: it crashed" in render(found)
    mended = workflow.runs(write(cells=CELLS[1:], records=broken), write(), FIVE_PERCENT)
    assert (mended.verdict, len(verdicts(mended, PASS))) == (PASS, 10)
    assert "new, ok" in render(mended)


def test_an_unfinished_run_cannot_tell(write):
    whole, cut = write(), write(quota=9)
    for sides in ((whole, cut), (cut, whole)):
        found = workflow.runs(*sides, FIVE_PERCENT)
        assert found.verdict == UNSURE and "--resume" in render(found)


@pytest.mark.parametrize(
    ("new", "limits", "wanted"),
    [
        (answered(150, 50), Goal(max_top1_drop=0), PASS),  # the same outputs
        (answered(160, 50, 29), Goal(max_top1_drop=0.02), PASS),
        (answered(160, 50, 29), Goal(max_top1_drop=0.005), UNSURE),
        (answered(400, 50, 20), Goal(max_top1_drop=0.01), FAIL),
        (answered(150, 50, right=3500) | {"model": "other"}, Goal(max_top1_drop=0.01), FAIL),
        (answered(150, 50) | {"model": "other"}, Goal(max_top1_drop=0.01), UNSURE),
        (answered(150, 50) | {"data": "other"}, Goal(max_top1_drop=0.5), UNSURE),
        (answered(150, 50), Goal(min_agreement=0.99), PASS),
        (answered(160, 50, 29), Goal(min_agreement=0.95), PASS),
        (answered(200, 50, 29), Goal(min_agreement=0.95), UNSURE),
        (answered(400, 50, 20), Goal(min_agreement=0.95), FAIL),
        (answered(150, 50), Goal(max_metric_drop=1), UNSURE),
    ],
)
def test_accuracy_is_judged_on_the_change_from_the_base(write, new, limits, wanted):
    base = write(blocks=1, **answered(150, 50))
    assert workflow.runs(base, write(blocks=1, **new), Gate(None, limits)).verdict == wanted


def test_the_interval_on_a_metric_adds_both_sides(write):
    base = write(**answered(10, metric=records.Metric(0.70, 0.71, -0.02, 0.0)))
    new = write(**answered(20, 0, 25, metric=records.Metric(0.60, 0.71, -0.13, -0.09)))
    found = workflow.runs(base, new, Gate(None, Goal(max_metric_drop=0.05)))
    metric = found.changes[0].accuracy.metric
    assert (metric.value, metric.low, metric.high) == pytest.approx((-0.1, -0.13, -0.07))
    assert found.verdict == FAIL


def test_servers_are_judged_by_their_rate_and_concurrent_cells_by_throughput(write):
    def block(index, turns):
        part = {cell.id: records.Process([turn]) for cell, turn in turns.items()}
        return records.Block(next(iter(turns)).group, index, [part], 1.0)

    def trial(rate, missed=0):
        return Turn([10**6] * 100, 10**8, 1, rate, missed)

    old, new = (replace(c, scenario="server") for c in CELLS[:4:2])
    steps = [(None, None, 0), (500, 400, 0), (500, 400, 0), (520, 420, 9)]
    blocks = [block(n, {old: trial(a, m), new: trial(b, m)}) for n, (a, b, m) in enumerate(steps)]
    run = write(cells=[old, new], records=blocks, blocks=0)
    (change,) = workflow.engines_of(run, "ort", "torch", FIVE_PERCENT).changes
    assert (change.verdict, change.time.low, change.time.high) == (FAIL, 500 / 420, 520 / 400)

    old, new = (replace(c, concurrency=2) for c in CELLS[:4:2])
    turns = {old: Turn([10**6] * 10, 5 * 10**6, 1), new: Turn([10**6] * 10, 10**7, 1)}
    run = write(cells=[old, new], records=[block(n, turns) for n in range(3)], blocks=0)
    (change,) = workflow.engines_of(run, "ort", "torch", FIVE_PERCENT).changes
    assert (change.verdict, change.time.value) == (FAIL, pytest.approx(2))


def test_other_hardware_has_an_accuracy_gate_and_no_timing_gate(write, cli):
    larger = replace(runs.MACHINE, usable_cores=4, cpu_features=("avx2", "sse2"))
    base = write()
    new = write(drift=0.5, machine=larger, cells=[replace(c, threads=4) for c in CELLS])
    assert "different hardware" in cli.refuses(
        "compare", base.folder, new.folder, "--fail-slower", "5%"
    )
    found = workflow.runs(base, new, Gate(None, Goal(min_agreement=0.9)))
    assert found.verdict == PASS and "cpu_features: none -> avx2" in render(found)
    ratios = [cell["time_ratio"] for cell in json.loads(as_json(found))["cells"]]
    assert ratios == pytest.approx([0.5] * 12, abs=0.01)


def test_the_command_s_exit_status_and_output(write, cli):
    base, slow, short = (r.folder for r in (write(), write({ONE: 1.2}), write(blocks=1)))
    failed = cli("compare", base, slow, "--fail-slower", "5%")
    assert failed.status == 1 and failed.out.startswith("FAIL")
    assert "ort int8 (net, batch 1, 2 threads): its time is +20%" in failed.out
    assert max(map(len, failed.out.splitlines())) <= 100
    assert cli("compare", base, short, "--fail-slower", "5%").status == 3
    ungated = cli("compare", slow, "--base", "ort", "--new", "torch", "--json")
    assert (ungated.status, json.loads(ungated.out)["verdict"]) == (0, None)
    assert "5%" in cli.refuses("compare", base, slow, "--fail-slower", "5")
    assert "--base ort --new" in cli.refuses("compare", base)
    assert "no cell is in both" in cli.refuses(
        "compare", base, write(cells=[runs.cell("x")]).folder
    )
