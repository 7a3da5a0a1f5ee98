"""A burst of other load is waited out, for a bounded time, and its rounds do not count."""

import itertools
from dataclasses import replace

import pytest

import infer_bench
from infer_bench.core.records import SystemLoad
from infer_bench.harness.results import read
from infer_bench.measure.system_load import WATCHED_S, LoadMeter, LoadWait
from infer_bench.reporting.decision import statement
from infer_bench.store.run import Run
from tests import runs

CALM, BUSY = SystemLoad(WATCHED_S, 0.01), SystemLoad(WATCHED_S, WATCHED_S)


def waiting(limit_s, loads=(), machine=runs.MACHINE):
    """`loads` are what it will see while it waits. Also gives the lines that it shows."""
    coming, shown = iter(loads), []
    return LoadWait(machine, limit_s, shown.append, shown.append, lambda _: next(coming)), shown


@pytest.mark.parametrize(
    ("cores", "cpus", "threads", "others", "wanted"),
    [
        (2, 2, 2, 0.1, False),
        (2, 2, 2, 0.7, True),
        (2, 2, 1, 1.0, False),
        (2, 2, 1, 1.5, True),
        (4, 8, 4, 0.5, False),
        (4, 8, 4, 1.0, True),
        (64, 64, 32, 20, False),
    ],
)
def test_only_load_beyond_the_free_cores_disturbs(cores, cpus, threads, others, wanted):
    wait, _ = waiting(45, machine=replace(runs.MACHINE, physical_cores=cores, allowed_cpus=cpus))
    assert wait.is_busy(SystemLoad(1.0, others), threads) is wanted


def test_one_stray_tick_in_a_short_round_is_no_load():
    assert not waiting(45)[0].is_busy(SystemLoad(0.03, 0.03), 2)


def test_time_that_the_hypervisor_took_is_load():
    assert waiting(45)[0].is_busy(SystemLoad(1.0, 0.0, 0.5), 2)


def test_a_burst_costs_its_own_length_and_the_wait_is_shown():
    wait, shown = waiting(45, [*[BUSY] * 35, CALM])
    assert wait.wait_out(CALM, 2) is None and not shown
    assert wait.wait_out(BUSY, 2) == 9 + WATCHED_S
    assert "waiting up to 45 s" in shown[0] and "36 s at most" in shown[-1]


def test_a_machine_that_stays_busy_is_waited_for_once():
    wait, _ = waiting(45, itertools.repeat(BUSY))
    assert [wait.wait_out(BUSY, 2) for _ in range(3)] == [45, None, None]


def test_calm_timing_earns_the_wait_back_up_to_its_limit():
    wait, _ = waiting(45, itertools.repeat(BUSY))
    lost_s = []
    for calm_s in (0, 10, 500):
        wait.wait_out(SystemLoad(calm_s), 2)
        lost_s.append(wait.wait_out(BUSY, 2))
    assert lost_s == [45, 10, 45]


@pytest.fixture
def swept(in_folder, tiny, monkeypatch):
    """A real sweep, in which the load is whatever the test says: first that of the warm-up."""

    def swept(loads, max_wait):
        coming = itertools.chain(loads, itertools.repeat(SystemLoad(1.0)))
        monkeypatch.setattr(LoadMeter, "read", lambda meter: next(coming))
        flags = {"engine": "ort,ort:label=twin", "fp32": True, "batch": 1, "blocks": 1}
        infer_bench.sweep(tiny, out="run", max_wait=max_wait, **flags)
        result = read(Run(in_folder / "run"))
        (block,) = result.run.blocks(result.rows[0].cell.group)
        return result, block

    return swept


CROWDED = SystemLoad(0.5, 1000)


def test_disturbed_rounds_are_kept_and_timed_again_but_do_not_count(swept):
    result, block = swept([CALM, CROWDED, CROWDED, CROWDED, CALM], 45)
    for row in result.rows:
        process = block.parts[0][row.cell_id]
        assert len(process.disturbed) == block.surroundings.repeated_rounds > 0
        assert [turn.batches for turn in process.disturbed] == [
            turn.batches for turn in process.turns[: len(process.disturbed)]
        ]
        assert row.samples == sum(len(turn.samples_ns) for turn in process.turns)
        assert row.busy_share == 0
    said = " ".join(map(str, result.cautions))
    assert "held up the timing for 2 s" in said and "other processes kept" not in said


def test_a_disturbed_warm_up_is_done_again(swept):
    _, block = swept([CROWDED, CALM], 45)
    assert (block.surroundings.lost_s, block.surroundings.repeated_rounds) == (0.75, 0)


def test_a_machine_that_is_busy_throughout_gets_an_answer_that_says_so(swept, capsys):
    result, _ = swept(itertools.repeat(CROWDED), 2)
    assert [(row.status, row.busy_share) for row in result.rows] == [("ok", 1)] * 2
    assert "even after 2 s of waiting, and 100% of it was disturbed" in str(result.cautions)
    assert "The machine was busy for 100% of the timing" in str(
        statement(result.choices[0]).details
    )
    assert "waiting up to 2 s" in capsys.readouterr().err


def test_a_stored_run_that_met_a_burst_keeps_its_figures(shared_data):
    rows = read(Run(shared_data / "cases/burst")).rows
    assert max(row.speedup for row in rows) == pytest.approx(30.977, abs=0.001)


@pytest.mark.parametrize(
    ("flags", "env"), [(["--max-wait", "soon"], {}), ([], {"INFER_BENCH_MAX_WAIT": "soon"})]
)
def test_a_wait_that_is_no_time_is_refused(cli, flags, env):
    message = cli.refuses("sweep", *flags, env=env)
    assert "soon: give a time of 0 or more" in message
    assert ("INFER_BENCH_MAX_WAIT" in message) is bool(env)
