"""Each reason not to trust a run is named, with what to do, and a clean run has none."""

import os
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from infer_bench.core.records import Process, SystemLoad, Window
from infer_bench.harness import results
from infer_bench.measure.system_load import LoadMeter
from infer_bench.system import cpus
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
    ours, worker, other = os.getpid(), -1, -2
    used_s = dict.fromkeys((ours, worker, other), 100.0)  # both in user mode and in the kernel

    def each_cpu(percpu):
        return [SimpleNamespace(user=sum(used_s.values()), system=sum(used_s.values()))]

    def process(pid):
        return SimpleNamespace(cpu_times=lambda: (used_s[pid], used_s[pid]))

    monkeypatch.setattr(cpus, "allowed", lambda: {0})
    monkeypatch.setattr(psutil, "cpu_times", each_cpu)
    monkeypatch.setattr(psutil, "Process", process)
    meters = [LoadMeter(workers) for workers in ([], [worker], [worker, other])]
    used_s.update({ours: 101, worker: 102, other: 104})
    assert [meter.read().others_cpu_s for meter in meters] == [2 * (2 + 4), 2 * 4, 0]
