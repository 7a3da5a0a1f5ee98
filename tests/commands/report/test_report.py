"""The report command, and its formats."""

import csv
import importlib.util
import io
import json
import os
import shlex
import signal
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from infer_bench.cli import main
from infer_bench.commands.report import changes
from infer_bench.core.cell import Status
from infer_bench.core.errors import StorageError, UsageError
from infer_bench.core.figures import Estimate
from infer_bench.core.records import Failure, Pipeline
from infer_bench.core.row import Row
from infer_bench.harness import results
from infer_bench.reporting import formats, markdown, page
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import accuracy, distributions, input_pipeline, provenance
from infer_bench.store.run import Run
from tests import report_runs, runs
from tests.conftest import Finished

NAMES = ("<script>alert(1)</script>", "=1+1", "a|b", "**x** [y](z) `w` &amp;")
PAIR = report_runs.grid(engines=("ort",))


@pytest.fixture
def report(in_folder, capsys, monkeypatch):
    """In this process, which saves a second each time."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    report_runs.write(in_folder / "run", PAIR)
    return lambda *words: Finished(main(["report", *map(str, words)]), *capsys.readouterr())


def rendered(text):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    return ElementTree.fromstring(f"<body>{html}</body>")


def test_a_sweep_leaves_a_page_and_report_writes_it_again_and_deploys(cli, tiny):
    cli.sweep("--model", tiny, "--engine", "ort", "--fp32", "--batch", 1, "--threads", 1)
    file = cli.run / "report.html"
    first = file.read_text()
    assert "fastest is ort fp32 (batch 1, 1 thread)" in first
    file.unlink()
    finished = cli("report", cli.run)
    assert (finished.status, finished.err.strip()) == (0, f"Page: {file}")
    assert file.read_text() == first
    deployed = cli("report", cli.run, "--format", "json", "--deploy", "shipped")
    assert (deployed.status, len(json.loads(deployed.out)["cells"])) == (0, 1)
    assert "Deployed" in deployed.err
    assert (cli.folder / "shipped" / "run.py").is_file()


@pytest.mark.parametrize("library", ["plotly", "jinja2"])
def test_a_board_without_the_libraries_keeps_its_results(report, in_folder, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    assert importlib.util.find_spec(library) is None
    assert results.store(Run(in_folder / "run")).succeeded
    finished = report("run")
    assert (finished.status, "ship ort int8" in finished.out) == (0, True)
    assert "pip install plotly jinja2" in finished.err
    assert not list(in_folder.rglob("*.html"))
    assert report("run", "--out", "page.html").status == 1
    assert "ship ort int8" in report("run", "--format", "markdown").out


def test_a_run_that_cannot_be_written_in_is_still_reported(report, in_folder, monkeypatch):
    refused, write = {"run"}, formats.replace_file

    def replace_file(file, text):  # permissions would not stop root
        if str(file.parent) in refused:
            raise StorageError(f"cannot write in {file.parent}")
        write(file, text)

    monkeypatch.setattr(formats, "replace_file", replace_file)
    assert report("run").err.strip() == "Page: report.html"
    assert "ship ort int8" in (in_folder / "report.html").read_text()
    refused.add(".")
    finished = report("run")
    assert (finished.status, "ship ort int8" in finished.out) == (0, True)
    assert "no page: cannot write" in finished.err


def test_other_limits_change_the_choice_and_leave_the_runs_own_page_alone(report, in_folder):
    report("run")
    own = (in_folder / "run/report.html").read_text()
    missed = report("run", "--max-p50-ms", 1)
    assert (missed.status, "no cell keeps the limits" in missed.out) == (1, True)
    assert "p50 at most 1 ms" in (in_folder / "report.html").read_text()
    assert (in_folder / "run/report.html").read_text() == own


def test_one_run_past_the_limits_fails_the_report_of_several(report, in_folder):
    report_runs.write(in_folder / "slow", report_runs.grid(engines=("ort",), batches=(32,)))
    statuses = [
        report(*names, "--max-p50-ms", 20, "--format", "csv").status
        for names in (["run"], ["run", "slow"])
    ]
    assert statuses == [0, 1]


def test_a_machine_format_prints_the_rows_of_every_run_and_nothing_else(report, in_folder):
    run = report_runs.write(in_folder / "other", PAIR, machine=replace(runs.MACHINE, cpu="Arm"))
    run.append(replace(run.checks[PAIR[0].id], sensors={"fan_rpm": 900}))
    names = ("run", "other", in_folder / "run" / "run.json")
    cells = json.loads(report(*names, "--format", "JSON").out)["cells"]
    assert [(cell["machine"], cell["fan_rpm"]) for cell in cells] == [
        *[("A CPU (2 cores)", None)] * 2,
        ("Arm (2 cores)", 900),
        ("Arm (2 cores)", None),
    ]
    sheet = list(csv.DictReader(io.StringIO(report(*names, "--format", "csv").out)))
    assert [(line["run"], float(line["p50_ms"])) for line in sheet] == [
        (cell["run"], cell["p50_ms"]) for cell in cells
    ]
    assert not list(in_folder.rglob("*.html"))


@pytest.mark.parametrize("name", ["r.html", "r.MD", "r.csv", "r.json"])
def test_out_replaces_a_report_but_no_file_of_the_users(report, in_folder, name):
    file = in_folder / "new" / name
    for _ in range(2):
        finished = report("run", "--out", file)
        assert (finished.status, "ship ort int8" in finished.out) == (0, True)
    assert file.read_bytes().decode() == report("run", "--format", file.suffix[1:]).out
    assert report("run", "--out", file, "--objective", "throughput").status == 0
    ours = file.read_bytes()
    for edited in (b"mine", ours + b"Looks fine to me.\n", ours.replace(b"int8", b"INT8", 1)):
        file.write_bytes(edited)
        finished = report("run", "--out", file)
        assert (finished.status, finished.out, file.read_bytes()) == (2, "", edited)
    assert os.listdir(file.parent) == [name]  # noqa: PTH208


def test_an_untouched_report_is_known_on_another_machine(report, in_folder, monkeypatch):
    file = in_folder / "r.md"
    report("run", "--out", file, "--max-p50-ms", 1000)
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))  # as git does on Windows
    monkeypatch.setenv("XDG_STATE_HOME", str(in_folder / "another"))
    assert report("run", "--out", file).status == 0
    assert "1000 ms" not in file.read_text()


def test_an_edited_page_outlasts_report_and_resuming(report, in_folder, capsys):
    report("run")
    file = in_folder / "run/report.html"
    edited = file.read_text().replace("<main>", "<main><p>Approved.</p>")
    file.write_text(edited)
    assert report("run").err.endswith("is left as it was\n\nPage: report.html\n")
    results.store(Run(file.parent))
    assert "is left as it was" in capsys.readouterr().err
    assert file.read_text() == edited


def test_an_edited_summary_is_set_aside_and_an_untouched_one_is_replaced(tmp_path):
    run, sheet = report_runs.write(tmp_path, PAIR), tmp_path / "summary.csv"
    results.store(run)
    run.append(Failure(PAIR[0].id, Status.FAILED, "it broke"))
    results.store(run)
    assert not list(tmp_path.glob("*edited*"))
    ours = sheet.read_text()
    sheet.write_text(f"{ours}ask Kim\n")
    results.store(run)
    assert "it broke" in ours == sheet.read_text()
    assert (tmp_path / "summary-edited-1.csv").read_text() == f"{ours}ask Kim\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--format", "jsno"), "Did you mean 'json'?"),
        (("--out", "r.pdf"), "end it in .html"),
        (("--out", "run/run.json"), "is not such a report"),
        (("--out", "run", "--format", "csv"), "is not such a report"),
        (("--deploy", "run"), "has files in it already"),
        (("--max-top1-drop", "1"), "such as 1pt"),
    ],
)
def test_bad_flags_get_one_message(report, words, message):
    finished = report("run", *words)
    assert (finished.status, finished.out, message in finished.err) == (2, "", True)


def test_names_stay_text_in_markdown(report, in_folder):
    report_runs.write(in_folder / "=2+2", report_runs.grid(NAMES, ("<b>",)))
    document = rendered(report("=2+2", "--format", "markdown").out)
    lines = [["".join(td.itertext()) for td in tr] for tr in document.find(".//tbody")]
    assert [line[:2] for line in lines[::2]] == [[name, "<b> int8"] for name in NAMES]
    assert not {"script", "b", "a", "em"} & {element.tag for element in document.iter()}


def test_names_stay_text_in_csv(report, in_folder):
    report_runs.write(in_folder / "=2+2", report_runs.grid(NAMES, ("<b>",)))
    sheet = list(csv.DictReader(io.StringIO(report("=2+2", "--format", "csv").out)))
    assert [line["model"] for line in sheet[::2]] == [NAMES[0], "'=1+1", *NAMES[2:]]
    assert sheet[0]["run"] == "'=2+2"


@given(st.text("ab1 .)-+#>*_`[]()<>&;|\\~!=:\n", min_size=1).filter(str.strip))
def test_any_text_comes_through_markdown_unchanged(text):
    item = rendered(f"- {markdown._text(text)}").find("ul/li")
    assert (item.text, len(item)) == (" ".join(text.split()), 0)


def test_a_run_whose_name_begins_with_a_dash_is_no_flag_in_the_command_that_judges_it(tmp_path):
    run = report_runs.write(tmp_path / "-old", PAIR)
    run.header = replace(run.header, command="explain")
    [facts] = provenance.section(Scope([results.read(run, {"max-p50-ms": "5"})])).parts
    assert facts.command.splitlines()[1] == "infer-bench report ./-old --max-p50-ms=5"


def test_the_command_that_repeats_a_run_survives_a_shell_and_markdown(tmp_path):
    request = {"model": ["my net.onnx", "$(x)"], "data": "```\n</details>"}
    result = results.read(report_runs.write(tmp_path, PAIR, request=request))
    command = provenance.section(Scope([result])).parts[0].command
    words = ["infer-bench", "sweep", "--model=my net.onnx,$(x)", "--data=```\n</details>"]
    assert shlex.split(command) == words
    assert rendered(markdown.render([result])).find(".//code").text == f"{command}\n"


def test_runs_that_stopped_early_or_ran_nothing_are_reported_without_charts(tmp_path):
    planless = results.read(Run.create(tmp_path / "a", {}, runs.MACHINE))
    failed = report_runs.write(tmp_path / "b", PAIR, statuses=dict.fromkeys(PAIR, "failed"))
    for form in (page, markdown):
        text = form.render([planless, results.read(failed)])
        assert "stopped before it had a plan" in text
        assert "ort could not run it" in text
        assert len(text) < 50_000


def test_a_programming_error_is_not_blamed_on_the_run(tmp_path, monkeypatch):
    run = report_runs.write(tmp_path, PAIR)
    monkeypatch.delattr("infer_bench.analysis.choice.mark")
    with pytest.raises(AttributeError, match="mark"):
        results.read(run)


def test_only_runs_that_share_no_cell_are_said_to(tmp_path, monkeypatch):
    one, other = (results.read(report_runs.write(tmp_path / c.id, [c])) for c in PAIR)
    assert "no cell is in both" in changes.section(Scope([one, other])).parts[0].text

    def refuse(*_):
        raise UsageError("another reason")

    monkeypatch.setattr(changes.workflow, "runs", refuse)
    with pytest.raises(UsageError, match="another reason"):
        changes.section(Scope([one, other]))


def test_the_pareto_front_holds_the_ok_cells_that_nothing_beats():
    points = [(1, 0.9, "wrong"), (2, 0.7, "ok"), (2, 0.6, "ok"), (3, 0.7, "ok"), (4, 0.8, "ok")]
    scored = [
        (replace(Row.of(PAIR[0]), p50_ms=ms, status=Status(status)), Estimate(top1))
        for ms, top1, status in points
    ]
    assert accuracy.front(scored) == [scored[1], scored[4]]


@given(st.lists(st.floats(1e-6, 1e5), min_size=1, max_size=300), st.integers(1, 30))
def test_a_histogram_is_small_and_holds_nearly_all_calls(values, copies):
    samples = np.repeat(values, copies)
    edges, counts = distributions.histogram(samples)
    assert len(counts) <= 32
    assert counts.sum() >= 0.99 * len(samples)
    assert edges[0] < np.median(samples) < edges[-1]


def test_a_cell_input_pipeline_shows_each_stage(tmp_path):
    run = report_runs.write(tmp_path, PAIR)
    stages = {"read": 1, "decode": 8, "preprocess": 3, "copy": 0.5, "engine": 2}
    rates = {"0": [69, 69], "2": [140, 140]}
    by_block = {name: [ms, ms] for name, ms in (stages | {"wait-2": 5}).items()}
    run.append(Pipeline(PAIR[0].id, by_block, rates))
    chart, _, notes = input_pipeline.section(Scope([results.read(run)])).parts
    assert {trace["name"]: trace["x"][0] for trace in chart.traces} == pytest.approx(stages)
    assert "most of it to decode" in notes.items[0]
