"""Each reason not to trust a run is named, with what to do, and a clean run has none."""

import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from infer_bench.core.records import Process, SystemLoad, Window
from infer_bench.harness import results
from infer_bench.measure.system_load import LoadMeter
from tests import runs
from tests.runs import MACHINE, cell, steady

A, B = cell("a"), cell("b")
CLEAN = replace(MACHINE, allowed_cpus=2, governors=("performance",))


def notes(folder, machine=CLEAN, blocks=None, more=(), **seen):
    blocks = blocks or steady({A: 2, B: 1})
    watched = [replace(b, surroundings=SystemLoad(wall_s=1, **seen)) for b in blocks]
    return results.read(runs.write(folder, [A, B], watched, more, machine=machine)).notes


def test_a_clean_run_has_no_warning(tmp_path):
    assert notes(tmp_path, others_cpu_s=0.05, stolen_cpu_s=0.01) == []


@pytest.mark.parametrize(
    ("change", "words", "fix"),
    [
        ({"emulated": True}, "emulated", "--host"),
        ({"physical_cores": 1}, "hyper-threads", "--threads 1"),
        ({"allowed_cpus": 16}, "quota is 2 of 16", "--cpuset-cpus"),
        ({"governors": ("powersave",)}, "governor is powersave", "cpupower"),
    ],
)
def test_the_machine(tmp_path, change, words, fix):
    (note,) = notes(tmp_path, replace(CLEAN, **change))
    assert words in note and fix in note


@pytest.mark.parametrize(
    ("seen", "words"),
    [
        ({"others_cpu_s": 0.9}, ["kept 0.9 of 2 CPUs busy", "had only 1.1 free cores"]),
        ({"stolen_cpu_s": 0.2}, ["took 10% of the CPU time"]),
        ({"gpu_processes": 2}, ["2 other processes held the GPU"]),
        ({"heat_events": 1}, ["throttled for heat"]),
    ],
)
def test_the_neighbours(tmp_path, seen, words):
    assert all(each in note for each, note in zip(words, notes(tmp_path, **seen), strict=True))


def test_a_warm_up_that_never_settled(tmp_path):
    blocks = steady({A: 2, B: 1})
    part = blocks[0].parts[0]
    part[B.id] = Process(part[B.id].turns, settled=False)
    (note,) = notes(tmp_path, blocks=blocks)
    assert note.startswith("net on b fp32: in 1 of its processes")


def test_an_interval_that_is_still_wide(tmp_path):
    wide, unsteady = notes(tmp_path, blocks=steady({A: 2, B: 1}, wobble=0.1))
    assert "still wider than ±3%" in wide and "--budget" in wide
    assert "never saw a steady quiet moment" in unsteady


def test_a_hold_that_slows_down_and_one_begun_again(tmp_path):
    cut_off = [Window(A.id, at, 1, 10, 50.0, 60.0, 20.0) for at in range(3)]
    heating = [Window(A.id, at, 1, 10, 2 + at / 4, 9.0, 400.0) for at in range(5)]
    (note,) = notes(tmp_path, more=[*cut_off, *heating])
    assert "50% slower at the end" in note


def test_another_process_is_counted_and_a_worker_is_not(monkeypatch):
    code = "import time\nfor _ in 1, 2:\n input()\n end = time.process_time() + 0.3\n"
    code += " while time.process_time() < end: pass\n print(flush=True)\ninput()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as busy:
        seen = []
        for workers in ([], [busy.pid]):
            meter = LoadMeter(workers)
            busy.stdin.write(b"\n")
            busy.stdout.readline()
            seen.append(meter.read())
            # With the machine's total standing still, what is taken off for a worker shows.
            totals = psutil.cpu_times(percpu=True)
            monkeypatch.setattr(psutil, "cpu_times", lambda percpu, totals=totals: totals)
        busy.kill()
    assert seen[0].others_cpu_s > 0.2
    assert seen[1].others_cpu_s < -0.2
