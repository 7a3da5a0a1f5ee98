"""`compare --fail-slower` on a machine that does not keep its speed."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from infer_bench.analysis.pairing import turns_of
from infer_bench.commands.compare import workflow
from infer_bench.commands.compare.gate import FAIL, PASS, UNSURE, Gate
from infer_bench.commands.compare.report import as_json
from infer_bench.config.objective import Goal
from infer_bench.store.run import Run
from tests import graphs, noisy_runs
from tests.conftest import ROOT
from tests.noisy_runs import ORT, TORCH, Conditions

pytestmark = pytest.mark.usefixtures("no_fsync")
TEN_PERCENT = Gate(0.10, Goal())
STILL, CROWDED = Conditions(), Conditions(busy=1)
AT_TIMES = [STILL, Conditions(busy=0.7), Conditions(busy=0.7, visible=False)]


@pytest.fixture
def rerun(tmp_path):
    """One cell of 10 ms, and then the same cell again."""

    def rerun(factor, before=STILL, after=STILL, **options):
        base = noisy_runs.write(tmp_path, {ORT: 10}, before)
        new = noisy_runs.write(tmp_path, {ORT: 10 * factor}, after, seed=1, **options)
        return workflow.runs(base, new, TEN_PERCENT)

    return rerun


@pytest.mark.parametrize("before", AT_TIMES)
@pytest.mark.parametrize("after", AT_TIMES)
@pytest.mark.parametrize(("factor", "wanted"), [(1, PASS), (1.25, FAIL)])
def test_one_cell_is_decided_beside_a_load_that_comes_and_goes(
    rerun, before, after, factor, wanted
):
    assert rerun(factor, before, after).verdict == wanted


def test_the_time_ratio_stays_the_medians_and_the_quiet_ratio_is_the_models(rerun):
    (cell,) = json.loads(as_json(rerun(1.25, after=Conditions(busy=0.7))))["cells"]
    assert (cell["time_ratio"], cell["quiet_ratio"]) == pytest.approx((2.5, 1.25), rel=0.02)
    assert cell["quiet_ratio_lo"] < cell["quiet_ratio"] < cell["quiet_ratio_hi"]


def test_the_machines_own_change_is_taken_out_of_the_quiet_ratio(rerun):
    found = json.loads(as_json(rerun(1, after=Conditions(speed=1.4))))
    ratios = found["yardstick_ratio"], found["cells"][0]["quiet_ratio"]
    assert ratios == pytest.approx((1.4, 1), rel=0.02)


@pytest.mark.parametrize("after", [Conditions(speed=1.05), Conditions(speed=2), CROWDED])
def test_a_slower_machine_never_fails_an_unchanged_cell(rerun, after):
    assert rerun(1, after=after).verdict != FAIL


@pytest.mark.parametrize("before", [Conditions(speed=1.25), Conditions(speed=2), CROWDED])
def test_a_faster_machine_never_passes_a_slower_cell(rerun, before):
    assert rerun(1.25, before=before).verdict != PASS


@pytest.mark.parametrize("felt", [0, 0.5, 1])
@pytest.mark.parametrize("speed", [0.7, 1.4])
@pytest.mark.parametrize(("factor", "wanted"), [(1, PASS), (1.25, FAIL)])
def test_a_cell_is_adjusted_by_as_much_as_it_feels_the_machine(rerun, felt, speed, factor, wanted):
    before, after = (Conditions(each, wander=0.15, felt=felt) for each in (1, speed))
    found = rerun(factor, before, after)
    assert found.verdict == wanted
    assert found.changes[0].time.adjusted.value == pytest.approx(factor, rel=0.03)


@pytest.mark.parametrize("felt", [0, 0.5, 1])
def test_where_nothing_shows_what_a_cell_feels_the_interval_allows_for_any(rerun, felt):
    before, after = (Conditions(speed, felt=felt) for speed in (1, 1.4))
    low, high = rerun(1, before, after).changes[0].time.adjusted.interval
    assert low < 1 < high


def test_a_sweep_times_the_yardstick_before_every_turn(cli):
    graphs.classifier(cli.folder / "model.onnx")
    flags = "--model model.onnx --engine ort --fp32 --batch 1 --threads 1 --blocks 1 --out run"
    assert cli("sweep", *flags.split()).status == 0
    run = Run(cli.folder / "run")
    (cell,), (block,) = run.plan.cells, run.blocks(run.plan.cells[0].group)
    readings = [turn.yardstick_ns for turn in turns_of(block, cell.id)]
    assert len(readings) >= 2 and all(ns > 0 for ns in readings)


def test_a_slowdown_far_past_the_machines_own_fails(rerun):
    assert rerun(2.4, after=Conditions(speed=1.3)).verdict == FAIL


def test_a_run_that_was_crowded_throughout_is_named(rerun):
    (finding,) = rerun(1, after=CROWDED).changes[0].findings
    assert (finding.verdict, "crowded the new run" in finding.reason) == (UNSURE, True)


@pytest.mark.parametrize("after", [STILL, Conditions(busy=0.3)])
def test_a_slowdown_that_spares_the_fastest_calls_fails_between_runs(rerun, after):
    found = rerun(1, after=after, slow_rounds={ORT: 1.5})
    assert (found.verdict, found.changes[0].time.quiet.value) == (FAIL, pytest.approx(1, abs=0.02))


def test_a_slowdown_that_spares_the_fastest_calls_fails_within_a_run(tmp_path):
    run = noisy_runs.write(tmp_path, {ORT: 10, TORCH: 10}, slow_rounds={TORCH: 1.5})
    assert workflow.within(run, "ort", "torch", TEN_PERCENT).verdict == FAIL


@pytest.mark.parametrize("conditions", [*AT_TIMES, CROWDED])
@pytest.mark.parametrize(("factor", "wanted"), [(1, PASS), (1.1, FAIL)])
def test_rivals_in_one_run_are_decided_on_any_machine(tmp_path, conditions, factor, wanted):
    run = noisy_runs.write(tmp_path, {ORT: 10, TORCH: 10 * factor}, conditions)
    assert workflow.within(run, "ort", "torch", Gate(0.05, Goal())).verdict == wanted


@pytest.mark.parametrize(("factor", "wanted"), [(1, PASS), (1.5, UNSURE), (2.4, FAIL)])
def test_a_base_without_a_yardstick_still_gates(tmp_path, factor, wanted):
    base = noisy_runs.write(tmp_path, {ORT: 10}, Conditions(has_yardstick=False))
    new = noisy_runs.write(tmp_path, {ORT: 10 * factor}, seed=1)
    assert workflow.runs(base, new, TEN_PERCENT).verdict == wanted


@pytest.fixture
def markdown(tmp_path, cli):
    base, new = (noisy_runs.write(tmp_path, {ORT: ms}).folder for ms in (10, 15))
    new = new.rename(new.with_name("<b>*new*"))
    return cli("compare", base.name, new.name, "--fail-slower", "10%", "--format", "Markdown")


def test_markdown_opens_with_the_verdict_and_keeps_the_exit_status(markdown):
    assert (markdown.status, markdown.out.splitlines()[2][:6]) == (1, "**FAIL")
    assert re.search(r"^\| ort fp32 \| 10\S* \| 15\S* \| \\\+50%", markdown.out, re.MULTILINE)


def test_markdown_keeps_a_runs_name_as_text(markdown):
    assert r"\<b\>\*new\*" in markdown.out


def test_the_ci_recipes_run_as_the_docs_give_them(cli):
    """Only their length is cut, so the limit on time may be undecided; it is never bad input."""
    graphs.classifier(cli.folder / "model.onnx")
    git = "git -c user.name=test -c user.email=test@example.org"
    start = f"git init -qb main; git add model.onnx; {git} commit -qm base; git branch origin/main"
    program = shlex.join([sys.executable, "-m", "infer_bench"])
    shorter = '$([ "$1" = sweep ] && echo --blocks 1 --threads 1)'
    recipes = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    assert len(recipes) == 2
    script = "\n".join([start, f'infer-bench() {{ {program} "$@" {shorter}; }}', *recipes])
    summary = cli.folder / "summary.md"
    environment = cli.env | {"GITHUB_STEP_SUMMARY": str(summary)}
    subprocess.run(["bash", "-ec", script], cwd=cli.folder, env=environment, check=True)
    assert summary.read_text().count("**CANNOT TELL") == 2
    # Tests that run beside this one may crowd a sweep, and that reason is given first.
    reasons = "one block gives no interval|other programs crowded"
    assert len(re.findall(reasons, summary.read_text())) == 2
