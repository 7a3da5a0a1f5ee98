"""Several callers, a camera's pace, a server's rate, a soak, and pinned CPUs."""

import itertools
import math
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_bench import UsageError
from infer_bench.analysis import capacity
from infer_bench.config import readers
from infer_bench.core.records import Turn
from infer_bench.engines.openvino.session import IR_FILE, SMALL_BYTES, Request, Runner
from infer_bench.measure import lanes
from infer_bench.measure.sensors.cpu import Cpu
from infer_bench.system import cpus, machine
from tests import graphs
from tests.conftest import ON_A_FAKE_CLOCK, PLUGINS, Cli, records_of, rows_of
from tests.measure.test_timing import MS, FakeEngine
from tests.system.test_machine import tree

two_cores = pytest.mark.skipif(machine.usable_cores() < 2, reason="needs two cores")


def open_turn(engine, schedule, rate):
    def sleep(seconds):
        engine.now += max(round(seconds * 1e9), 100_000)

    return lanes.open_turn(lambda work: [work([engine])], schedule, rate, engine.clock, sleep)


def filmed(durations_ms, frames):
    engine = FakeEngine([1, *durations_ms])
    return open_turn(engine, lambda start: lanes.Camera(start, 100, frames), 100)


def test_a_camera_that_is_kept_up_with_misses_nothing():
    turn = filmed([4] * 5, frames=5)
    assert turn.samples_ns == [4 * MS] * 5
    assert (turn.missed, turn.dropped, turn.wall_ns) == (0, 0, 50 * MS)


def test_a_slow_call_is_late_drops_a_frame_and_delays_the_next():
    # It ends at 35 ms: the frame of 20 ms is gone by then, and that of 30 ms has waited 5.
    turn = filmed([4, 25, 4, 4], frames=5)
    assert turn.samples_ns == [4 * MS, 25 * MS, 9 * MS, 4 * MS]
    assert (turn.missed, turn.dropped) == (1, 1)


@given(st.lists(st.integers(1, 80), min_size=20, max_size=20))
def test_every_frame_is_either_timed_or_dropped(durations_ms):
    turn = filmed(durations_ms, frames=20)
    assert len(turn.samples_ns) + turn.dropped == 20


def poisson(rate, count, limit_ms=math.inf, seed=0, service_ms=10):
    def schedule(start):
        return lanes.Poisson(start, rate, count, seed, limit_ms * MS, count // 100)

    return open_turn(FakeEngine(itertools.repeat(service_ms)), schedule, rate)


def test_time_in_the_queue_is_that_of_queueing_theory():
    # M/D/1 at half load waits half a service time on average (Pollaczek and Khinchine).
    turn = poisson(50, 20_000)
    assert sum(turn.samples_ns) / 20_000 == pytest.approx(15 * MS, rel=0.03)
    assert 20_000 / turn.wall_ns * 1e9 == pytest.approx(50, rel=0.03)


def test_an_overloaded_trial_ends_once_it_cannot_pass():
    turn = poisson(200, 1000, limit_ms=50)
    assert turn.missed == 11
    assert len(turn.samples_ns) < 100


def search(limit_ms, trial):
    turns = [Turn([10 * MS] * 10, 100 * MS, 0)]
    while rate := capacity.next_rate(turns, limit_ms, 1):
        turns.append(trial(rate, len(turns)))
    assert len(turns) <= capacity.MOST_TRIALS + 1
    return capacity.bracket(turns), turns


@pytest.mark.parametrize("true_rate", [12, 35, 60, 97])
def test_the_search_brackets_the_highest_rate_wherever_it_starts(true_rate):
    found, _ = search(50, lambda rate, _: Turn([1] * 500, 1, 0, rate, 6 * (rate > true_rate)))
    assert found.held <= true_rate < found.failed < 1.1 * found.held


def test_a_rate_that_held_once_by_luck_is_not_reported():
    seen = set()

    def trial(rate, _):
        missed = 0 if rate < 50 or rate not in seen else 20
        seen.add(rate)
        return Turn([1] * 500, 1, 0, rate, missed)

    assert (search(50, trial)[0].held or 0) < 50


def test_the_rate_found_has_the_p99_asked_for():
    found, _ = search(50, lambda rate, seed: poisson(rate, 5000, 50, seed))
    assert 54 < found.held < 65  # M/D/1 has a p99 of five service times at a load near 0.6


def test_a_limit_below_one_call_holds_no_rate():
    found, turns = search(5, None)
    assert (found.held, len(turns)) == (None, 1)


def test_callers_beyond_the_lanes_wait_and_that_counts():
    engine = FakeEngine(itertools.repeat(10))
    turn = lanes.closed_turn(lambda work: [work([engine])], 1, 3, 0.05, engine.clock)
    assert (turn.samples_ns, turn.wall_ns) == ([30 * MS] * 5, 50 * MS)


def test_lanes_work_at_once_each_in_its_own_thread():
    together = threading.Barrier(3, timeout=30)
    three = lanes.Lanes(threading.get_ident, 3)
    seen = three.each(lambda opened_in: (together.wait(), opened_in, threading.get_ident())[1:])
    assert len({thread for _, thread in seen}) == 3
    assert all(opened_in == thread for opened_in, thread in seen)


@two_cores
def test_each_engine_shares_its_threads_between_its_requests(cli, tiny):
    flags = ("--engine", "ort,openvino,faulty:fault=one-buffer", "--fp32", "--batch", 1)
    ort, openvino, unsafe = cli.sweep(
        "--model", tiny, *flags, "--threads", 2, "--concurrency", 2, env=PLUGINS
    )
    assert [(row["status"], row["concurrency"]) for row in (ort, openvino)] == [("ok", 2)] * 2
    settings = [check["costs"]["settings"] for check in records_of(cli.run, "check")]
    assert settings[0]["intra_op_num_threads"] == 1
    assert (settings[1]["NUM_STREAMS"], settings[1]["INFERENCE_NUM_THREADS"]) == ("2", "2")
    assert unsafe["status"] == "wrong", "its lanes overwrite each other's outputs"


@pytest.fixture(scope="module")
def soaked(tmp_path_factory):
    """A cell that is pinned to one CPU, paced, and then kept under load."""
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    cli = Cli(tmp_path_factory.mktemp("soaked"))
    flags = ("--engine", "ort", "--rate", 50, "--duration", "0.5s", "--cpus", min(cpus.allowed()))
    cli.sweep("--model", graphs.classifier(cli.folder / "tiny.onnx").name, *flags)
    return cli


def test_a_cell_pinned_to_one_cpu_gets_one_thread(soaked):
    assert [row["threads"] for row in rows_of(soaked.run)] == [1]


def test_a_paced_cell_accounts_for_every_frame(soaked):
    (row,) = rows_of(soaked.run)
    assert (row["rate"], row["batch"], row["frames"]) == (50, 1, 60)
    assert row["samples"] + row["dropped"] == 60


def test_a_soak_lasts_as_long_as_was_asked(soaked):
    (row,), windows = rows_of(soaked.run), records_of(soaked.run, "window")
    assert row["held_s"] == pytest.approx(sum(window["seconds"] for window in windows))
    assert row["held_s"] >= 0.5 and "under load" in soaked.last.out


def test_a_finished_soak_is_not_repeated_on_resuming(soaked):
    windows = records_of(soaked.run, "window")
    assert soaked("sweep", "--out", soaked.run, "--resume").status == 0
    assert records_of(soaked.run, "window") == windows


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("width", [4, SMALL_BYTES])
def test_openvino_takes_each_calls_own_inputs_copied_or_shared(tmp_path, asynchronous, width):
    import openvino

    text = f"g (float[1,{width}] x, float k) => (float[1,{width}] y) {{ y = Mul (x, k) }}"
    compiled = openvino.compile_model(graphs.save(tmp_path / "g.onnx", text), "CPU")
    call = Request(compiled, ["x", "k"], asynchronous)
    for value in (1, 5):
        (output,) = call({"x": np.full((1, width), value, "f4"), "k": np.array(value + 1, "f4")})
        assert (output == value * (value + 1)).all()


def test_slow_calls_still_give_a_p99_when_a_limit_needs_one(cli, tiny):
    flags = ("--engine", "faulty:fault=dawdle", "--fp32", "--batch", 1, "--max-p99-ms", 5000)
    cli("sweep", "--model", tiny, *flags, "--blocks", 1, "--out", "run", env=ON_A_FAKE_CLOCK)
    ((part,),) = (block["parts"] for block in records_of(cli.folder / "run", "block"))
    ((*short, tail),) = (process["turns"] for process in part.values())
    assert len(tail["samples_ns"]) > sum(len(turn["samples_ns"]) for turn in short)


def test_a_server_tries_each_rate_in_one_turn_of_its_own_block(cli, tiny):
    flags = ("--engine", "ort", "--fp32", "--threads", 1, "--scenario", "server")
    cli("sweep", "--model", tiny, *flags, "--max-p99-ms", 20, "--out", "run", env=ON_A_FAKE_CLOCK)
    blocks = records_of(cli.folder / "run", "block")
    unpaced, *trials = (p["turns"] for b in blocks for p in b["parts"][0].values())
    assert {turn["rate"] for turn in unpaced} == {None}
    assert trials and all(len(turns) == 1 and turns[0]["rate"] for turns in trials)
    assert records_of(cli.folder / "run", "quota")[0]["blocks"] == {
        blocks[0]["contest"]: len(blocks)
    }


def test_a_server_that_cannot_hold_its_limit_exits_1(cli, tiny):
    flags = ("--engine", "ort", "--fp32", "--scenario", "server", "--max-p99-ms", 0.0001)
    finished = cli("sweep", "--model", tiny, *flags)
    assert finished.status == 1
    assert "no rate of requests holds" in finished.out


def test_cpus_are_lists_ranges_or_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr(cpus, "allowed", lambda: set(range(12)))
    root = tree(tmp_path, **{"sys/devices/system/node/node1/cpulist": "4-7,12-15"})
    assert cpus.resolve(readers.cpus("cpus", ["0-1", "9", "Node1"]), root) == {0, 1, 4, 5, 6, 7, 9}
    for part in ("node2", "10-12", "3-1"):
        with pytest.raises(UsageError, match="may use CPUs 0-11"):
            cpus.resolve((part,), root)


@given(st.sets(st.integers(0, 40), min_size=1))
def test_a_set_of_cpus_reads_back_from_its_text(chosen):
    assert cpus._numbers(cpus.as_text(chosen)) == chosen


def test_a_cpus_cores_clock_and_heat_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(cpus, "allowed", lambda: {0, 1})
    files = {
        "sys/class/hwmon/hwmon0/name": "coretemp",
        "sys/class/hwmon/hwmon0/temp1_input": "91000",
    }
    for cpu, khz in enumerate(("800000", "3100000")):
        place = f"sys/devices/system/cpu/cpu{cpu}"
        files |= {f"{place}/cpufreq/scaling_cur_freq": khz}
        files |= {f"{place}/cpufreq/scaling_governor": "powersave"}
        files |= {f"{place}/topology/thread_siblings_list": "0-1"}
    sensor, described = Cpu(tree(tmp_path, **files)), machine.describe(tmp_path)
    assert (described.default_threads, described.governors) == (1, ("powersave",))
    assert sensor.read().throttled is None
    tree(tmp_path, **{f"{place}/thermal_throttle/core_throttle_count": "3"})
    now = sensor.read()
    assert (now.cpu_clock_mhz, now.temperature_c, now.throttled) == (3100, 91, ("heat",))


@two_cores
def test_openvino_leaves_a_thread_over_and_does_not_take_hyper_threads(tmp_path, monkeypatch):
    import openvino

    graph = graphs.save(tmp_path / "g.onnx", "g (float[1,4] x) => (float[1,4] y) { y = Relu (x) }")
    openvino.save_model(openvino.Core().read_model(graph), tmp_path / IR_FILE)
    configs, compile_model = [], openvino.Core.compile_model

    def recording(core, model, device, config):
        configs.append(dict(config))
        return compile_model(core, model, device, config)

    monkeypatch.setattr(openvino.Core, "compile_model", recording)
    inputs = [{"name": "x", "call_shape": [1, 4]}]
    asked = {"device": "cpu", "precision": "fp32", "threads": 3, "lanes": 2, "settings": {}}
    Runner(tmp_path, asked | {"inputs": inputs})
    (config,) = configs
    assert config["INFERENCE_NUM_THREADS"] == 2 and "ENABLE_HYPER_THREADING" not in config
