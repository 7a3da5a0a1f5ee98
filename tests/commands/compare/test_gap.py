import json
import math
from dataclasses import replace

import numpy as np
import pytest

from infer_bench.commands.compare import gap_report
from infer_bench.commands.compare.gap import BUILD, CORE, LIBRARY, THREADS, WIDTH
from infer_bench.commands.ops.gap_suite import with_defaults
from infer_bench.config.request import normalise
from infer_bench.core.cell import Cell
from infer_bench.core.errors import UsageError
from infer_bench.harness.request import parse
from infer_bench.reporting import terminal
from infer_bench.store.run import Run
from tests import gap_runs, runs
from tests.gap_runs import machine


def split(folder, new, base=None):
    found = gap_report.find(
        machine(folder / "a", **base or {}), machine(folder / "b", seed=1, **new)
    )
    return found.gaps[0], terminal.render(gap_report.sections(found))


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    ("handicap", "name", "ratio", "advice"),
    [
        ({"core": 2.5}, CORE, 2.5, "governor"),
        ({"cap": 3}, WIDTH, 3, "unset ONEDNN_MAX_CPU_ISA=SSE41"),
        ({"threads": 1}, THREADS, 4**0.9, "1 thread against 4"),
        ({"off": True}, LIBRARY, 2 * 4**0.2, "drop :mkldnn=off"),
        ({"built": False}, LIBRARY, 2, "built without oneDNN"),
        ({"build": 5}, BUILD, 5, "infer-bench explain"),
    ],
)
def test_a_planted_cause_lands_in_its_own_factor_alone(tmp_path, handicap, name, ratio, advice):
    found, text = split(tmp_path, handicap)
    expected = dict.fromkeys((CORE, WIDTH, THREADS, LIBRARY, BUILD), 1) | {name: ratio}
    assert {f.name: f.ratio.value for f in found.factors} == pytest.approx(expected, rel=0.02)
    assert f"The largest factor is {name}" in flat(text) and advice in flat(text)
    assert max(map(len, text.splitlines())) <= 100


def test_several_causes_multiply_to_the_ratio(tmp_path):
    found, text = split(tmp_path, {"core": 2.2, "built": False, "build": 5})
    assert found.ratio.value == pytest.approx(22, rel=0.02)
    assert math.prod(f.ratio.value for f in found.factors) == pytest.approx(found.ratio.value)
    assert [f.name for f in found.ranked[:3]] == [BUILD, CORE, LIBRARY]
    assert [f.name for f in found.factors if f.ratio.low is None] == [BUILD]
    assert text.count("remainder") == 1


def test_the_advice_is_for_the_slower_machine_whichever_comes_first(tmp_path):
    found, text = split(tmp_path, {}, base={"off": True})
    assert found.ranked[0].name == LIBRARY and found.ratio.value < 1
    assert f"in {found.base.run.folder}, oneDNN is off".replace(" ", "") in "".join(text.split())


def test_drift_between_blocks_cancels_in_all_but_core_speed(tmp_path):
    found, _ = split(tmp_path, {"off": True, "drift": 0.4})
    widths = {f.name: f.ratio.high / f.ratio.low for f in found.factors if f.measured}
    assert widths.pop(CORE) > 1.3 and max(widths.values()) < 1.05


def test_a_factor_that_works_against_the_gap_is_named(tmp_path):
    _, text = split(tmp_path, {"off": True, "core": 0.2})
    assert "largest factor is core speed" in flat(text)
    assert "acceleration library works the other way" in flat(text)


def test_equal_machines_get_no_culprit(tmp_path):
    _, text = split(tmp_path, {})
    assert "No gap is shown" in flat(text) and "To try" not in text


def test_intervals_cover_the_truth(tmp_path):
    sides = [machine(tmp_path / str(n), noise=0.1, blocks=4, seed=n) for n in range(16)]
    gaps = [gap_report.find(a, b).gaps[0] for a, b in zip(sides[::2], sides[1::2], strict=True)]
    covered = [f.ratio.low <= 1 <= f.ratio.high for g in gaps for f in g.factors if f.measured]
    assert np.mean(covered) >= 0.85


def test_an_engine_without_a_switch_has_no_library_factor(tmp_path):
    found, text = split(tmp_path, {"engine": "ort", "cap": 2}, base={"engine": "ort"})
    assert found.ranked[0].name == WIDTH and "no library to switch" in flat(text)
    assert LIBRARY not in [f.name for f in found.factors]


def test_what_cannot_be_split_says_why(tmp_path):
    base = machine(tmp_path / "a")
    broken = machine(tmp_path / "b", wrong=[Cell("net", gap_runs.OFF, "cpu", "fp32", 1, 1)])
    for other, why in ((broken, "is wrong"), (machine(tmp_path / "c", engine="ort"), "different")):
        found = gap_report.find(base, other)
        assert not found.gaps and why in found.notes[0]


def test_plain_runs_of_two_machines_are_told_the_command(tmp_path):
    times, board = {runs.cell("ort"): 5}, replace(runs.MACHINE, cpu="A board")
    here = gap_runs.write(tmp_path / "a", times, request={"model": ["my net.onnx"]})
    there = gap_runs.write(tmp_path / "b", times, machine=board)
    assert gap_report.find(here, there).notes[0].endswith("ops --suite gap --model 'my net.onnx'")
    assert gap_report.find(here, here).notes == []


@pytest.mark.parametrize(
    "flags",
    [{"engine": "torch,ort"}, {"threads": "1,2"}, {"precision": "int8"}, {"device": "cuda"}],
)
def test_the_suite_refuses_what_it_cannot_explain(flags):
    with pytest.raises(UsageError, match="--suite gap explains"):
        with_defaults(parse(normalise(flags)))


def test_the_two_commands(cli, tiny):
    collect = ("ops", "--suite", "gap", "--model", tiny, "--engine", "ort", "--blocks", 2)
    collect += ("--budget", "1h")
    done = cli(*collect, "--threads", 1, "--out", "a", env={"ONEDNN_MAX_CPU_ISA": "SSE41"})
    assert done.status == 0 and "vector probe" in done.out, done.err
    details = Run(cli.folder / "a").plan.runtimes["ort cpu"].details
    assert details["environment"]["ONEDNN_MAX_CPU_ISA"] == "SSE41"
    (found,) = json.loads(cli("compare", "a", "a", "--json").out)["gaps"]
    factors = {each["name"]: each["ratio"] for each in found["factors"]}
    assert factors == pytest.approx(dict.fromkeys((CORE, WIDTH, THREADS, BUILD), 1))


def test_the_suite_goes_alone(cli):
    assert "goes alone" in cli.refuses("ops", "--suite", "gap,gemm")


def test_compare_prints_the_split_of_runs_whose_cells_differ(cli):
    machine(cli.folder / "a")
    machine(cli.folder / "b", threads=1, machine=replace(runs.MACHINE, usable_cores=1))
    done = cli("compare", "a", "b")
    assert done.status == 0 and "largest factor is thread scaling" in flat(done.out)
