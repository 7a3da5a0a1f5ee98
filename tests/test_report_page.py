"""The page in real Chromium, with the network off."""

import contextlib
import shutil
from dataclasses import replace

import numpy as np
import pytest

from infer_bench.commands.sweep import results
from infer_bench.reporting import page
from tests import report_runs, runs

MODEL, ENGINE, FOLDER = "</script><script>alert(1)</script>", "<b>%{x}&lt;", "<img src=x>"
# Of each drawn chart: labels that stick out of it.
CLIPPED = """() => [...document.querySelectorAll("[data-drawn] .plot text")].filter((text) => {
  const [own, plot] = [text, text.closest(".plot")].map((each) => each.getBoundingClientRect());
  return own.width && (own.left < plot.left - 1 || own.right > plot.right + 1
    || own.top < plot.top - 1 || own.bottom > plot.bottom + 1);
}).map((text) => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextlib.contextmanager
def opened(browser, stored, width=1200, scheme="light"):
    """Fails on any message, dialog or request, and on anything that does not fit."""
    file = stored[0].folder.parent / "page.html"
    file.write_text(page.render([results.read(run) for run in stored]), encoding="utf-8")
    size, events = {"width": width, "height": 800}, []
    with browser.new_context(viewport=size, color_scheme=scheme, offline=True) as context:
        tab = context.new_page()
        for kind in ("console", "pageerror", "request"):
            tab.on(kind, lambda event: events.append(getattr(event, "url", event)))
        tab.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        tab.goto(file.as_uri())
        yield tab
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(CLIPPED) == []
    assert events == [file.as_uri()]


def section(tab, title):
    return tab.locator(f"section:has(h2:text-is('{title}'))")


def drawn(tab, title):
    """The section's first chart."""
    figure = section(tab, title).locator("figure:visible").first
    figure.evaluate("figure => figure.scrollIntoView({block: 'center'})")
    figure.and_(tab.locator("[data-drawn]")).wait_for()
    return figure


def plotted(figure, what):
    return figure.locator(".plot").evaluate(f"plot => plot.data{what}")


def test_one_cell_gets_only_the_sections_that_it_can_fill(browser, tmp_path):
    cell = runs.cell("ort")
    with opened(browser, [runs.write(tmp_path / "run", [cell], runs.steady({cell: 4}))]) as tab:
        assert tab.locator("h2").all_inner_texts() == ["Verdict", "Distributions", "Cells", "Setup"]
        assert "ship ort fp32 (batch 1, 2 threads), at 4.00 ms" in tab.inner_text(".statement")
        figure = drawn(tab, "Distributions")
        assert plotted(figure, "[1].x") == [4]
        for background in ("rgb(255, 255, 255)", "rgb(26, 32, 42)"):
            figure.locator(f".main-svg[style*='{background}']").wait_for()
            tab.click("#theme")


def test_five_hundred_cells_can_be_filtered_sorted_and_stepped_through(browser, tmp_path):
    run = report_runs.write(tmp_path / "run", report_runs.five_hundred(), 2, 1, 3)
    rows = results.read(run).rows
    with opened(browser, [run], scheme="dark") as tab:
        table = section(tab, "Cells")
        assert table.locator("tbody tr").count() == 500
        assert section(tab, "Threads").locator("figure:visible").count() == 6
        section(tab, "Threads").locator(".unfold").click()
        assert section(tab, "Threads").locator("figure:visible").count() == 10

        tab.select_option("#model", "model3")
        rows = [row for row in rows if row.model == "model3"]
        for descending in (False, True):
            table.locator("th", has_text="p50 ms").click()
            shown = table.locator("tr:not([hidden]) td:nth-child(6)").all_text_contents()
            expected = sorted((row.p50_ms for row in rows), reverse=descending)
            assert [float(text.split()[0]) for text in shown] == pytest.approx(expected, rel=0.006)

        figure = drawn(tab, "Speed-up")
        assert figure.locator("option:checked").text_content() == "batch 1, 4 threads"
        figure.locator("select").select_option(label="batch 8, 1 thread")
        rivals = [row for row in rows if (row.batch, row.threads) == (8, 1)]
        rivals.sort(key=lambda row: -row.speedup)
        bars = plotted(figure, "[0]")
        assert bars["x"] == [row.speedup for row in rivals]
        for side, sign, field in (("array", 1, "speedup_hi"), ("arrayminus", -1, "speedup_lo")):
            ends = np.add(bars["x"], np.multiply(sign, bars["error_x"][side]))
            assert ends == pytest.approx([row.as_dict()[field] for row in rivals])
        assert plotted(drawn(tab, "Batch size"), "[0].x") == [1, 2, 4, 8, 32]


def test_two_machines_with_odd_names_and_unsound_cells_on_a_phone(browser, tmp_path):
    cells = report_runs.grid([MODEL], (ENGINE, "ort:python=" + "long/" * 20), (1, 8))
    camera = report_runs.grid(["=1+1"], ("ort",), rate=100.0)
    statuses = {cells[1]: "wrong", cells[3]: "fallback", cells[7]: "failed"}
    here = report_runs.write(
        tmp_path / FOLDER, cells + camera, statuses=statuses, untrained=["=1+1"]
    )
    report_runs.hold(here, cells[0])
    there = report_runs.write(tmp_path / "b", cells, machine=replace(runs.MACHINE, cpu="<i>Arm"))
    with opened(browser, [here, there], width=375) as tab:
        assert tab.inner_text(".statement").startswith(f"{MODEL}: ship ")
        assert f"{FOLDER}, on A CPU" in tab.inner_text(".statement")
        assert "<i>Arm" in drawn(tab, "Across runs").text_content()

        figure = drawn(tab, "Speed-up")
        labels = "".join(figure.locator(".ytick").all_text_contents()).replace(" ", "")
        assert f"{ENGINE}int8(wrong)" in labels
        assert "int8(fallback)" in labels
        assert plotted(figure, "[0].marker.pattern.shape") == ["", "", "/", "/"]
        figure.locator(".bars .point").last.hover(force=True)
        assert figure.locator(".hovertext").text_content().startswith(f"{ENGINE} int8 (wrong)")

        assert f"✖{ENGINE} int8 (wrong)" in drawn(tab, "Accuracy").locator(".legend").text_content()
        assert "=1+1" not in section(tab, "Accuracy").inner_text()
        assert drawn(tab, "Missed frames").locator("h3").inner_text().endswith("untrained")
        assert plotted(drawn(tab, "Under load"), "[0].y") == [10] * 20 + [15] * 10
        assert "could not run it" in section(tab, "Not run").inner_text()
        assert section(tab, "Cells").locator("tr[data-tone=wrong] .badge").inner_text() == "wrong"
        assert tab.locator("main b, main img").count() == 0
