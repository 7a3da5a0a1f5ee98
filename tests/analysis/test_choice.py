"""The objective, the limits, and the cell that they leave."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

from infer_bench import UsageError
from infer_bench.analysis.choice import cost
from infer_bench.analysis.intervals import across_blocks, percentile_bounds
from infer_bench.config.objective import parse_goal
from infer_bench.core.drift import Answers
from infer_bench.core.records import TRIM
from infer_bench.harness import results
from infer_bench.reporting import decision
from infer_bench.tasks.proportions import proportion
from tests import runs
from tests.runs import block, cell, check, steady

SLOW, FAST = cell("a"), cell("b", "int8")
SLOW_8, FAST_8 = cell("a", batch=8), cell("b", "int8", batch=8)


def labelled(each, items, lost=0, gained=0):
    right = round(0.8 * items)
    agreed = items - lost - gained
    drift = check(each, answers=Answers(items, agreed, items, right - lost, gained, lost))
    return replace(drift, drift=replace(drift.drift, evaluated=items))


def judged(folder, checks=(), blocks=None, **flags):
    blocks = blocks or steady({SLOW: 10, FAST: 4}) + steady({SLOW_8: 40, FAST_8: 20})
    cells = [c for c in (SLOW, FAST, SLOW_8, FAST_8) if any(c.id in b.parts[0] for b in blocks)]
    goal = {flag.replace("_", "-"): str(value) for flag, value in flags.items()}
    return results.read(runs.write(folder, cells, blocks, checks), goal)


def best(result):
    (choice,) = result.choices
    return choice.best and (choice.best.engine, choice.best.batch)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, ("b", 1)),
        ({"objective": "Throughput"}, ("b", 8)),
        ({"objective": "throughput", "max_p50_ms": 15}, ("b", 1)),
        ({"max_p50_ms": 3}, None),
        ({"max_memory_mb": 49}, None),
    ],
)
def test_the_objective_and_limits_choose_across_batches(tmp_path, flags, expected):
    result = judged(tmp_path, **flags)
    assert (best(result), result.succeeded) == (expected, bool(expected))


def test_a_servers_capacity_counts_the_real_items_of_its_calls(tmp_path):
    row = next(row for row in judged(tmp_path).rows if row.batch == 8)
    served = replace(row, scenario="server", max_rate=10, items_a_call=1.5)
    assert 1 / cost(served, "throughput") == pytest.approx(15)


def test_each_faster_cell_has_its_reason(tmp_path):
    checks = [labelled(SLOW, 5000), labelled(FAST, 5000, lost=150)]
    result = judged(tmp_path, checks, steady({SLOW: 10, FAST: 4}), max_top1_drop="1pt")
    assert best(result) == ("a", 1)
    line, budget = decision.statement(result.choices[0]).details
    assert budget == "Your budget on accuracy: --max-top1-drop 1pt."
    assert "b int8" in line and "changes by -3.0 pt" in line and "past the limit of -1 pt" in line


def test_too_few_items_do_not_pass_and_the_number_asked_for_does(tmp_path):
    def with_items(items):
        checks = [labelled(FAST, items, lost=items // 100, gained=items // 100)]
        return judged(tmp_path / str(items), checks, steady({FAST: 4}), max_top1_drop="1pt")

    few = with_items(200)
    assert not few.succeeded
    needed = re.search(r"about ([\d,]+) labelled items", few.choices[0].nearest.ruled_out)[1]
    needed = int(needed.replace(",", ""))
    assert with_items(math.ceil(needed / 100) * 100).succeeded
    assert not with_items(needed // 200 * 100).succeeded


def test_a_median_under_the_limit_is_not_enough(tmp_path):
    result = judged(tmp_path, blocks=steady({FAST: 4}, wobble=0.1), max_p50_ms=4.2)
    assert result.rows[0].p50_ms < 4.2 and not result.succeeded
    assert re.search(r"about \d+ blocks", decision.statement(result.choices[0]).details[0])


@pytest.mark.parametrize(("calls", "holds"), [(10, False), (500, True)])
def test_a_limit_on_p99_needs_calls_enough(tmp_path, calls, holds):
    blocks = [block(n, {FAST: [np.linspace(1, 2, calls).tolist()]}) for n in range(4)]
    assert judged(tmp_path, blocks=blocks, max_p99_ms=3).succeeded is holds


def test_the_nearest_is_the_one_that_misses_by_least(tmp_path):
    checks = [labelled(SLOW, 5000), labelled(FAST, 5000, lost=400)]
    blocks = steady({SLOW: 10, FAST: 4})
    result = judged(tmp_path, checks, blocks, max_top1_drop="1pt", max_p50_ms=9)
    assert result.choices[0].nearest.engine == "a"


def test_a_limit_on_accuracy_replaces_the_default_budget(tmp_path):
    checks, blocks = [labelled(FAST, 1000, lost=75, gained=25)], steady({SLOW: 10, FAST: 4})
    assert best(judged(tmp_path / "a", checks, blocks, max_p50_ms=99)) == ("a", 1)
    assert best(judged(tmp_path / "b", checks, blocks, min_agreement="80%")) == ("b", 1)


@pytest.mark.parametrize("flags", [{"max_top1_drop": "1pt"}, {"max_metric_drop": 0.1}])
def test_a_limit_that_cannot_be_checked_does_not_hold(tmp_path, flags):
    assert "cannot be checked" in judged(tmp_path, **flags).choices[0].nearest.ruled_out


def test_a_tie_across_batches_is_called_a_tie(tmp_path):
    blocks = steady({SLOW: 10, FAST: 4}, wobble=0.02) + steady({FAST_8: 32.01}, wobble=0.02)
    (choice,) = judged(tmp_path, blocks=blocks, objective="throughput").choices
    assert {row.batch for row in (choice.best, *choice.tied)} == {1, 8}
    assert len(choice.tied) == 1


def test_a_drop_in_top1_needs_its_unit():
    assert parse_goal({"max-top1-drop": "0.5 PT"}).max_top1_drop == 0.005
    for text in ("1", "0.01", "1%", "-1pt"):
        with pytest.raises(UsageError, match="such as 1pt"):
            parse_goal({"max-top1-drop": text})


def test_wilsons_interval_is_the_published_one():
    found = proportion(81 / 263, 263)  # Newcombe 1998, table II
    assert (found.low, found.high) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_the_interval_on_p99_holds_although_slow_calls_come_by_the_process():
    random, covered = np.random.default_rng(0), 0
    truth = np.percentile(random.lognormal(0, math.hypot(0.3, 0.1), 10**6), 99)
    for _ in range(200):
        blocks = random.lognormal(0, 0.1, (10, 1)) * random.lognormal(0, 0.3, (10, 300))
        low, high = percentile_bounds(list(blocks), 99)
        covered += low <= truth <= high
    assert covered >= 184


def test_trimming_holds_its_level_and_shrugs_off_badly_placed_processes():
    random = np.random.default_rng(0)
    placed = random.choice([-0.4, 0, 0.4], (400, 15), p=[0.07, 0.86, 0.07])
    trials = (placed + random.normal(0, 0.01, placed.shape)).tolist()
    trimmed, plain = ([across_blocks(logs, trim=t) for logs in trials] for t in (TRIM, 0))
    assert sum(each.low <= 1 <= each.high for each in trimmed) >= 372
    errors = [np.median([abs(each.value - 1) for each in side]) for side in (trimmed, plain)]
    assert errors[0] < errors[1] / 5
