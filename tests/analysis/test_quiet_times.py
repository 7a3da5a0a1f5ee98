"""`quiet_ms` and its ratios, on runs whose undisturbed times are known."""

from dataclasses import replace

import pytest

from infer_bench.core.records import Block, Process, SystemLoad, Turn
from infer_bench.harness.results import read
from tests import noisy_runs, runs
from tests.noisy_runs import ORT, TORCH, Conditions

pytestmark = pytest.mark.usefixtures("no_fsync")


def is_warned(result):
    return any("quiet moment" in note for note in result.notes)


@pytest.mark.parametrize("visible", [True, False])
def test_a_neighbour_moves_the_median_and_not_the_quiet_time(tmp_path, visible):
    result = noisy_runs.write(tmp_path, {ORT: 10}, Conditions(busy=0.7, visible=visible))
    (row,) = result.rows
    assert (row.p50_ms, row.quiet_ms) == pytest.approx((20, 10), rel=0.02)
    assert not is_warned(result)


def test_the_quiet_speedup_is_the_ratio_of_the_quiet_times(tmp_path):
    baseline, rival = noisy_runs.write(tmp_path, {TORCH: 10, ORT: 4}, Conditions(busy=0.5)).rows
    assert rival.quiet_speedup == pytest.approx(baseline.quiet_ms / rival.quiet_ms)
    assert rival.quiet_speedup_lo < 2.5 < rival.quiet_speedup_hi < 2.6
    assert (baseline.quiet_speedup_lo, baseline.quiet_speedup_hi) == (1, 1)


def test_the_interval_holds_what_other_runs_find(tmp_path):
    rows = [noisy_runs.write(tmp_path, {ORT: 10}, seed=seed).rows[0] for seed in range(40)]
    middle = sorted(row.quiet_ms for row in rows)[20]
    assert sum(row.quiet_lo_ms < middle < row.quiet_hi_ms for row in rows) >= 38
    assert max(row.quiet_hi_ms / row.quiet_lo_ms for row in rows) < 1.05**2


def test_a_run_whose_threads_always_waited_gets_a_warning(tmp_path):
    assert is_warned(noisy_runs.write(tmp_path, {ORT: 10}, Conditions(busy=1)))


def test_a_run_whose_fastest_turns_disagree_gets_a_warning(tmp_path):
    blocks = [runs.block(n, {ORT: [[ms]]}) for n, ms in enumerate([10, 13, 15, 16, 19, 20])]
    assert is_warned(read(runs.write(tmp_path, [ORT], blocks)))


def test_threads_that_wait_only_for_each_other_get_no_warning(tmp_path):
    part = {ORT.id: Process([Turn([10**7], 10**7, 10**7, waited_ns=10**7)])}
    blocks = [Block(ORT.group, n, [part], 1.0, SystemLoad(wall_s=1.0)) for n in range(4)]
    assert not is_warned(read(runs.write(tmp_path, [ORT], blocks)))


def test_one_block_gives_a_quiet_time_and_no_interval(tmp_path):
    (row,) = read(runs.write(tmp_path, [ORT], [runs.block(0, {ORT: [[3, 4, 9], [5]]})])).rows
    assert (row.quiet_ms, row.quiet_lo_ms) == (pytest.approx(4), None)


def test_a_queue_has_no_quiet_time(tmp_path):
    crowd = replace(ORT, concurrency=2)
    (row,) = read(runs.write(tmp_path, [crowd], runs.steady({crowd: 2}))).rows
    assert (row.p50_ms, row.quiet_ms) == (pytest.approx(2), None)
