"""The page in real Chromium, with the network off."""

import contextlib
import json
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

from infer_bench.commands.explain import report as explain
from infer_bench.commands.explain.workflow import Explanation
from infer_bench.commands.report.output import HTML
from infer_bench.commands.report.runs import read
from infer_bench.core import records
from infer_bench.core.cell import Status
from infer_bench.core.drift import Answers
from infer_bench.core.figures import alone, ratio
from infer_bench.core.serialization import from_plain
from infer_bench.reporting.document import Table
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import accuracy
from infer_bench.store.run import Run
from tests import gap_runs, noisy_runs, report_runs, runs, verdict_runs
from tests.conftest import HUNG_S, ROOT
from tests.noisy_runs import Conditions
from tests.verdict_runs import made

pytestmark = pytest.mark.slow  # they drive a browser

PHONE = 375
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
def opened(browser, stored, width=1200, scheme="light", limits=None):
    """Fails on any message, dialog or request, and on anything that does not fit."""
    file = stored[0].folder.parent / "page.html"
    file.write_text(HTML([read(run, limits) for run in stored]), encoding="utf-8")
    phone, events = width == PHONE, []
    size = {"width": width, "height": 667 if phone else 800}
    with browser.new_context(
        viewport=size, color_scheme=scheme, offline=True, has_touch=phone
    ) as context:
        context.set_default_timeout(1000 * HUNG_S)
        tab = context.new_page()
        for kind in ("console", "pageerror", "request"):
            tab.on(kind, lambda event: events.append(getattr(event, "url", event)))
        tab.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        tab.goto(file.as_uri())
        yield tab
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(CLIPPED) == []
    assert set(events) == {file.as_uri()}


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
    rows = read(run).rows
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
            in_order = sorted(rows, key=lambda row: row.p50_ms, reverse=descending)
            assert [text.split()[0] for text in shown] == [alone(row.p50) for row in in_order]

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


@pytest.mark.parametrize(
    ("later", "wanted"),
    [
        (Conditions(yardstick=0.7), r"time \+50% \(.*\), from 10\S* to 15\S* ms"),
        (Conditions(busy=0.7), r"time \+\d{3}%, from 10\S* to \S+ ms; in undisturbed rounds .*"),
    ],
)
def test_two_runs_show_the_measured_change_and_name_any_other(browser, tmp_path, later, wanted):
    before = noisy_runs.write(tmp_path, {noisy_runs.ORT: 10}, Conditions(yardstick=1))
    after = noisy_runs.write(tmp_path, {noisy_runs.ORT: 15}, later)
    with opened(browser, [before.run, after.run]) as tab:
        assert re.fullmatch(wanted, section(tab, "Changes").locator("td").last.inner_text())


def test_two_machines_with_odd_names_and_unsound_cells_on_a_phone(browser, tmp_path):
    cells = report_runs.grid([MODEL], (ENGINE, "ort:python=" + "long/" * 20), (1, 8))
    camera = report_runs.grid(["=1+1"], ("ort",), rate=100.0)
    statuses = {cells[1]: "wrong", cells[3]: "fallback", cells[7]: "failed"}
    here = report_runs.write(
        tmp_path / FOLDER, cells + camera, statuses=statuses, untrained=["=1+1"]
    )
    report_runs.hold(here, cells[0])
    there = report_runs.write(tmp_path / "b", cells, machine=replace(runs.MACHINE, cpu="<i>Arm"))
    with opened(browser, [here, there], width=PHONE) as tab:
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


def lines(tab, title):
    """The visible lines of a section's tables, by heading."""
    return section(tab, title).evaluate("""(section) =>
      [...section.querySelectorAll("tbody tr:not([hidden])")].map((line) => Object.fromEntries(
        [...line.cells].map((cell) => [
          line.closest("table").rows[0].cells[cell.cellIndex].textContent, cell.textContent.trim(),
        ])))""")


def legend(figure):
    return figure.locator(".legend button").all_text_contents()


def pointers(figure):
    """Each label of a chart, with the score that it points at."""
    return figure.locator(".plot").evaluate("p => p.layout.annotations.map(a => [a.text, a.y])")


def score(run, cell, right, lost=0):
    """Of 100 items, the reference gets `right`, and the cell `lost` fewer."""
    answers = Answers(
        100, 100 - lost, labelled=100, both_right=right - lost, only_reference_right=lost
    )
    run.append(runs.check(cell, 30.0 if lost else 80.0, answers=answers))


@pytest.fixture(scope="module")
def three_models(tmp_path_factory):
    """Larger is slower and better. INT8 is faster, and loses 20 points on the largest."""
    models = {"small": (2, 65), "medium": (8, 90), "large": (32, 100)}
    times = {
        cell: models[cell.model][0] / (2 if cell.precision == "int8" else 1)
        for cell in report_runs.grid(models, ("ort",))
    }
    absent = [runs.cell("openvino", model=model) for model in ("small", "large")]
    run = report_runs.write(tmp_path_factory.mktemp("models") / "run", [*times, *absent], blocks=0)
    for model in models:
        for block in runs.steady({cell: ms for cell, ms in times.items() if cell.model == model}):
            run.append(block)
    for model in list(run.models.values()):
        run.append(replace(model, calibration=model.evaluation))
    for cell in times:
        lost = 20 if (cell.model, cell.precision) == ("large", "int8") else 0
        score(run, cell, models[cell.model][1], lost)
    for cell in absent:
        run.append(records.Failure(cell.id, Status.FAILED, "it crashed"))
    run.append(records.Note("small: its labels are odd"))
    run.append(records.Quota({cell.group: 5 for cell in times}))
    return run


@pytest.fixture(scope="module")
def _desktop(browser, three_models):
    with opened(browser, [three_models], limits={"min-top1": "80%"}) as tab:
        yield tab


@pytest.fixture
def desktop(_desktop):
    _desktop.select_option("#model", "")
    return _desktop


@pytest.fixture(scope="module")
def phone(browser, three_models):
    with opened(browser, [three_models], PHONE, limits={"min-top1": "80%"}) as tab:
        yield tab


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_the_first_screen_says_what_to_ship_how_much_faster_and_at_what_cost(request, screen):
    tab = request.getfixturevalue(screen)
    tab.evaluate("scrollTo(0, 0)")
    answer = tab.locator(".statement:visible").first
    box = answer.bounding_box()
    assert box["y"] + box["height"] <= tab.viewport_size["height"]
    for wanted in ("medium", "ship", "ort int8", "2.00×", "as fast", "top-1", "90"):
        assert wanted in answer.inner_text()


def test_models_on_the_same_data_share_one_chart_one_front_and_one_choice(desktop):
    figure = drawn(desktop, "Accuracy")
    assert section(desktop, "Accuracy").locator("figure:visible").count() == 1
    assert plotted(figure, "[0].x") == pytest.approx([1, 4, 32], rel=0.01)
    assert plotted(figure, "[0].y") == pytest.approx([65, 90, 100])
    assert pointers(figure) == [["★ ship", pytest.approx(90)]]
    shipped = [line for line in lines(desktop, "Cells") if line["status"] == "ship"]
    assert [(line["model"], line["cell"]) for line in shipped] == [("medium", "ort int8")]


def test_the_accuracy_chart_of_one_model_marks_the_verdicts_cell(desktop):
    desktop.select_option("#model", "medium")
    figure = drawn(desktop, "Accuracy")
    assert figure.locator("h3").inner_text() == "medium"
    assert figure.locator(".annotation").text_content() == "★ ship"
    assert figure.locator(".plot").evaluate("p => p.layout.annotations[0].x") == pytest.approx(
        4, 0.01
    )


def test_a_ruled_out_cell_looks_ruled_out_in_every_chart_and_table(desktop):
    assert "◇large int8 (ruled out)" in legend(drawn(desktop, "Accuracy"))
    desktop.select_option("#model", "large")
    assert legend(drawn(desktop, "Accuracy"))[1:] == ["●ort fp32", "◇ort int8 (ruled out)"]
    for title in ("Speed-up", "Distributions"):
        assert "ruled" in drawn(desktop, title).locator(".ytick").first.text_content()
    hollow, filled = plotted(drawn(desktop, "Speed-up"), "[0].marker.color")
    assert hollow == "#ffffff" != filled
    assert {line["cell"]: line["status"] for line in lines(desktop, "Cells")}[
        "ort int8"
    ] == "ruled out"


def test_whiskers_stop_at_a_perfect_score(desktop):
    ends = plotted(drawn(desktop, "Accuracy"), ".slice(1).map(t => t.y[0] + t.error_y.array[0])")
    assert max(ends) == pytest.approx(100)
    assert max(map(float, drawn(desktop, "Accuracy").locator(".ytick").all_text_contents())) <= 100


def test_the_menu_filters_remarks_warnings_and_what_did_not_run(desktop):
    assert "small" in (where := lines(desktop, "Not run")[0]["where"]) and "large" in where
    assert "its labels are odd" in section(desktop, "Warnings").inner_text()
    desktop.select_option("#model", "large")
    titles = ("Not run", "Remarks", "Warnings")
    shown = "".join(text for title in titles for text in section(desktop, title).all_inner_texts())
    assert "it crashed" in shown and "not recommended" in shown
    assert "small" not in shown
    desktop.select_option("#model", "medium")
    assert not section(desktop, "Not run").is_visible()
    assert not desktop.locator("nav a", has_text="Not run").is_visible()


def test_the_menu_agrees_with_the_page_after_back(desktop):
    desktop.select_option("#model", "small")
    desktop.click("nav a:text-is('Cells')")
    desktop.goto("about:blank")
    for _ in ("from another page", "from a section"):
        desktop.go_back()
        assert desktop.input_value("#model") == "small"
        assert {line["model"] for line in lines(desktop, "Cells")} == {"small"}


def test_setup_has_the_limits_by_which_the_page_was_judged(desktop):
    command = shlex.split(section(desktop, "Setup").locator("pre").inner_text())
    assert command == ["infer-bench", "sweep", "--min-top1=80%"]


def test_a_tap_shows_a_points_figures_until_the_next_tap(phone):
    figure = drawn(phone, "Accuracy")
    place = plotted(figure, ".findIndex(t => t.name.startsWith('large int8'))")
    box = figure.locator(".scatterlayer .trace").nth(place).locator(".point").bounding_box()
    phone.touchscreen.tap(box["x"] + box["width"] / 2 + 6, box["y"] + box["height"] / 2 + 6)
    phone.wait_for_timeout(400)  # past the mouse events that follow a tap
    shown = figure.locator(".hovertext")
    assert "large" in shown.text_content() and "80.0" in shown.text_content()
    box = shown.bounding_box()
    assert 0 <= box["x"] <= PHONE - box["width"]
    figure.locator("h3").tap()
    shown.wait_for(state="detached")


def test_a_wide_table_keeps_its_names_in_view_on_a_phone(phone):
    sheet = section(phone, "Cells").locator(".sheet")
    sheet.scroll_into_view_if_needed()
    assert sheet.evaluate("sheet => { sheet.scrollLeft = 1e4; return sheet.scrollLeft }") > 200
    model, cell, *_, last = (
        each.bounding_box() for each in sheet.locator("tbody tr").first.locator("td").all()
    )
    assert 0 <= model["x"] <= cell["x"] - model["width"] + 1
    assert cell["x"] + cell["width"] <= last["x"] <= PHONE - last["width"]


def test_the_order_of_a_table_is_kept_after_a_link_and_back(desktop):
    def order():
        return [(line["cell"], line["model"]) for line in lines(desktop, "Cells")]

    for heading in ("model", "model", "cell"):
        section(desktop, "Cells").locator(f"th:has(:text-is('{heading}'))").click()
    wanted = [(c, m) for c in ("ort fp32", "ort int8") for m in ("small", "medium", "large")]
    assert order() == wanted
    for _ in ("a new entry in the history", "the same entry"):
        desktop.click("nav a:text-is('Setup')")
    desktop.goto("about:blank")
    desktop.go_back()
    assert order() == wanted
    assert section(desktop, "Cells").locator("th[aria-sort=ascending]").inner_text() == "cell"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A close race, an unsure one, a detector that lacks the user's data, and a wrong model."""
    boxes = records.Metric(0.33, 0.33, -0.003, 0.003, "map", 40)
    detector = "timm:a_detector_with_a_long_name"
    cells = [
        made("a fp32", 400, "close"),
        *(made(f"{name} int8", 5 + n / 20, "close") for n, name in enumerate("abc")),
        made("openvino fp32", 12, detector, metric=boxes),
        made("openvino int8", 6, detector, metric=boxes),
        made("a fp32", 10, "broken", snr_db=-5, lost=700),
        made("a fp32", 10, "unsure"),
        made("a int8", 5, "unsure"),
    ]
    run = verdict_runs.write(tmp_path_factory.mktemp("mixed") / "run", cells)
    slow, fast = (each.cell for each in cells[-2:])
    for index, ms in enumerate((4, 9, 90, 400, 7), 5):
        run.append(runs.block(index, {slow: [[ms]] * 3, fast: [[25 / ms**0.2]] * 3}))
    model = run.models[cells[4].cell.model_key]
    run.append(replace(model, evaluation=replace(model.evaluation, origin="sample photos")))
    run.append(records.Note("unsure a int8: its builder had a doubt"))
    run.append(records.Note("the board before timing: warm"))
    return run


@pytest.fixture(scope="module")
def _dark(browser, mixed):
    with opened(browser, [mixed], scheme="dark") as tab:
        yield tab


@pytest.fixture
def dark(_dark):
    _dark.select_option("#model", "")
    return _dark


def verdict_of(tab, model):
    return section(tab, "Verdict").locator(f".statement[data-model^='{model}']")


def test_the_verdict_gives_an_unsure_range_and_why_no_cell_qualifies(dark, mixed):
    rows = {(row.model, row.rival_name): row for row in read(mixed).rows}
    speedup = rows["unsure", "a int8"].over_baseline
    assert speedup.low < 1 < speedup.value
    assert f"is unsure: {ratio(speedup)}" in verdict_of(dark, "unsure").inner_text()
    assert rows["broken", "a fp32"].reason in verdict_of(dark, "broken").inner_text()


def test_a_chart_that_waits_to_be_drawn_again_does_not_widen_the_page(dark):
    dark.select_option("#model", "unsure")
    drawn(dark, "Accuracy")
    widen = """() => {
      const menu = document.getElementById("model");
      menu.value = "";
      menu.dispatchEvent(new Event("change"));
      return document.documentElement.scrollWidth;
    }"""
    assert dark.evaluate(widen) <= 1200


def test_only_ship_is_green(dark):
    def is_green(element, part):
        colour = element.evaluate(f"each => getComputedStyle(each).{part}")
        red, green, blue = map(int, re.findall(r"\d+", colour)[:3])
        return green > 1.2 * max(red, blue)

    for model, verdict in (("close", "ship"), ("timm:a_detector_with_a_long_name", "fastest")):
        dark.select_option("#model", model)
        badge = section(dark, "Cells").locator(f".badge[data-tone={verdict}]:visible")
        found = [
            is_green(verdict_of(dark, model), "borderLeftColor"),
            is_green(badge, "backgroundColor" if verdict == "ship" else "color"),
            is_green(drawn(dark, "Accuracy").locator(".annotation text"), "fill"),
        ]
        assert found == [verdict == "ship"] * 3


def test_the_menu_leaves_the_warnings_of_that_model_and_of_the_run(dark):
    theirs = ("its builder had a doubt", "intervals on speed-ups", "moment for unsure")
    for model, shown in (("", True), ("unsure", True), ("close", False)):
        dark.select_option("#model", model)
        warnings = section(dark, "Warnings").inner_text()
        assert [each in warnings for each in theirs] == [shown] * 3
        assert "the board before timing" in warnings


@pytest.mark.parametrize("model", ["", "close"])
def test_the_chosen_cells_stars_lie_on_top(dark, model):
    dark.select_option("#model", model)
    figure = drawn(dark, "Accuracy")
    stars = plotted(figure, ".map(t => t.marker.symbol == 'star')")
    assert stars[-1] and stars == sorted(stars)
    on_top = figure.locator(".scatterlayer .point").last.evaluate("p => p.__data__.x")
    assert on_top == plotted(figure, ".at(-1).x[0]")


def test_a_cell_that_is_the_same_as_the_reference_has_no_whisker_on_its_score(dark):
    for model in ("close", "timm:a_detector_with_a_long_name"):
        dark.select_option("#model", model)
        marks = plotted(drawn(dark, "Accuracy"), ".slice(1)")
        whiskers = {(mark["name"][-4:], mark["error_y"]["visible"]) for mark in marks}
        assert whiskers == {("fp32", False), ("int8", True)}


@pytest.mark.parametrize(("model", "title"), [("unsure", "Speed-up"), ("broken", "Distributions")])
def test_a_chart_of_one_or_two_rows_shows_its_figures_on_hover(dark, model, title):
    dark.select_option("#model", model)
    figure = drawn(dark, title)
    area = figure.locator(".nsewdrag").bounding_box()
    dark.mouse.move(area["x"] + area["width"] - 5, area["y"] + area["height"] - 12)
    shown = figure.locator(".hovertext")
    assert shown.inner_text().startswith("a fp32") and "p50 ms" in shown.inner_text()
    dark.mouse.move(0, 0)
    shown.wait_for(state="detached")


def test_a_log_axis_has_ticks_however_far_it_is_zoomed(dark):
    dark.select_option("#model", "close")
    figure = drawn(dark, "Accuracy")
    area, at_first = figure.locator(".nsewdrag").bounding_box(), ["10", "30", "100", "300"]
    assert figure.locator(".xtick").all_text_contents() == at_first
    for _ in range(3):
        dark.mouse.move(area["x"] + 0.3 * area["width"], area["y"] + 20)
        dark.mouse.down()
        dark.mouse.move(area["x"] + 0.5 * area["width"], area["y"] + 150, steps=3)
        dark.mouse.up()
        figure.locator(".xtick").nth(2).wait_for()
        low, high = figure.locator(".plot").evaluate("p => p.layout.xaxis.range")
        ticks = np.log10([*map(float, figure.locator(".xtick").all_text_contents())])
        assert high - low < 0.5 and low - 0.001 < min(ticks) < max(ticks) < high + 0.001


# Of what is shown: text that is cut off, tiny, or too pale for white paper.
ILLEGIBLE = """() => [...document.querySelectorAll("main :is(p, li, th, td, .plot text)")]
  .filter((each) => each.checkVisibility() && each.textContent).filter((each) => {
    const { color, fill, fontSize } = getComputedStyle(each);
    const channels = (each.matches("text") ? fill : color).match(/\\d+/g).slice(0, 3);
    const frame = each.closest(".sheet, .plot, main").getBoundingClientRect();
    return each.getBoundingClientRect().right > frame.right + 1 || parseFloat(fontSize) < 10
      || Math.min(...channels) > 130;
  }).map((each) => each.textContent)"""


def test_print_is_whole_and_legible_also_from_the_dark_theme(browser, mixed, three_models):
    with opened(browser, [mixed, three_models], width=700, scheme="dark") as tab:
        drawn(tab, "Accuracy")
        assert tab.locator(".folds:not(:visible)").count() > tab.locator("[data-menu=one]").count()
        tab.emulate_media(media="print")
        left_out = tab.locator("figure:not([hidden], [data-drawn]), .statement[hidden]")
        left_out.first.wait_for(state="detached")
        assert tab.evaluate(ILLEGIBLE) == []
        assert section(tab, "Cells").locator("th:visible").last.inner_text() == "size MB"
        assert tab.locator("details:not([open])").count() == 0
        tab.emulate_media(media="screen")
        section(tab, "Accuracy").scroll_into_view_if_needed()
        drawn(tab, "Accuracy").locator(".main-svg[style*='rgb(26, 32, 42)']").wait_for()


def first_screen(tab):
    """Of each line of the cells, the entries that are whole before any scrolling sideways."""
    return (
        section(tab, "Cells")
        .locator(".sheet")
        .evaluate("""(sheet) => {
      sheet.scrollLeft = 0;
      const edge = sheet.getBoundingClientRect().right;
      return [...sheet.querySelectorAll("tbody tr")].map((line) => [...line.cells]
        .filter((cell) => cell.checkVisibility() && cell.getBoundingClientRect().right <= edge)
        .map((cell) => cell.textContent.trim()));
    }""")
    )


def test_a_phones_first_screen_has_each_cell_its_time_and_its_accuracy(browser, phone, mixed):
    shown = {(model, cell): rest for model, cell, *rest in first_screen(phone)}
    time, top1, *_ = shown["large", "ort int8"]
    assert time.startswith("16.0") and top1.startswith("80.0 (-20")
    with opened(browser, [mixed], PHONE) as tab:
        shown = {(model[:5], cell): rest[:2] for model, cell, *rest in first_screen(tab)}
        assert shown["close", "a fp32"][1] == "80.0 (same)"
        assert shown["timm:", "openvino int8"][1] == "0.330 (0.000: -0.003,+0.003)"
        assert shown["timm:", "openvino int8"][0].startswith("6.0")


def test_shards_share_the_chart_of_models_and_repeated_runs_do_not(tmp_path):
    def titles(*models):
        cells = (report_runs.grid([model], ("ort",)) for model in models)
        made = [report_runs.write(tmp_path / f"{models}{n}", own) for n, own in enumerate(cells)]
        charts = accuracy.section(Scope([*map(read, made)])).parts
        return [chart.caption.title for chart in charts]

    assert titles("a", "b") == ["2 models on the same data", "a", "b"]
    assert titles("a", "a") == ["a", "a"]


def test_a_cell_that_the_users_data_does_not_back_is_never_called_ship(browser, tmp_path):
    run = report_runs.write(tmp_path / "run", report_runs.grid(engines=("ort",)))
    [model] = run.models.values()
    photos = replace(model.evaluation, origin="sample photos")
    run.append(replace(model, evaluation=photos, calibration=photos))
    with opened(browser, [run]) as tab:
        assert drawn(tab, "Accuracy").locator(".annotation").text_content() == "★ fastest"
        assert lines(tab, "Cells")[0]["status"] == "fastest"
        assert tab.locator(".badge[data-tone=ship]").count() == 0


def test_variants_are_told_apart_in_tables_legends_and_tooltips(browser, tmp_path):
    own = report_runs.grid(engines=("ort",), batches=(1, 8))
    others = [replace(cell, model_variant=label) for cell in own[1::2] for label in ("a", "b")]
    names = {"ort fp32", "ort int8", "ort int8 of a", "ort int8 of b"}
    with opened(browser, [report_runs.write(tmp_path / "run", own + others)]) as tab:
        assert {line["cell"] for line in lines(tab, "Cells")} == names
        for title in ("Accuracy", "Batch size"):
            entries = [each for each in legend(drawn(tab, title)) if "Pareto" not in each]
            assert {each[1:] for each in entries} == names
            assert len({each[0] for each in entries}) == 4
        tips = plotted(drawn(tab, "Speed-up"), "[0].hovertext")
        assert {tip.partition("<br>")[0] for tip in tips} == names


def test_two_runs_get_a_sentence_and_a_list_of_what_changed(browser, tmp_path):
    times = {runs.cell(engine): 4 for engine in ("ort", "openvino", "torch", "tvm")}
    base, same = (gap_runs.write(tmp_path / name, times).run for name in ("base", "same"))
    slower = times | {runs.cell("ort"): 12, runs.cell("trt"): 4}
    board = replace(runs.MACHINE, python="3.12.0")
    new = gap_runs.write(tmp_path / "new", slower, wrong=[runs.cell("tvm")], machine=board).run
    with opened(browser, [base, same, new]) as tab:
        first, second = section(tab, "Changes").locator(".statement > p").all_inner_texts()
        assert "same is not shown to differ" in first and "new differs" in second
        changed = {line["cell"]: line["change"] for line in lines(tab, "Changes")}
        assert changed == {"ort fp32": "slower", "tvm fp32": "now wrong", "trt fp32": "added"}
        assert "+200%" in lines(tab, "Changes")[0]["by (95%)"]
        assert "3.11.0 → 3.12.0" in section(tab, "Changes").inner_text()


def test_the_roofline_follows_the_menu_and_binds_no_cell_that_is_far_below_it(browser, tmp_path):
    ops = gap_runs.operators(tmp_path / "ops").run
    sweep = gap_runs.write(tmp_path / "sweep", {runs.cell("ort"): 20}, noise=0).run
    with opened(browser, [ops, sweep]) as tab:
        [line] = lines(tab, "Roofline")
        assert (line["of its roof"], line["bound by"]) == ("2%", "neither")
        assert len(legend(drawn(tab, "Roofline"))) == 3
        tab.select_option("#model", "net")
        assert legend(drawn(tab, "Roofline")) == ["■ort, models: bound by neither"]


def test_the_gpu_is_drawn_against_the_cpu(browser, tmp_path):
    cells = [runs.cell("ort", batch=batch) for batch in (1, 8)]
    times = {cell: cell.batch for cell in cells} | {replace(c, device="cuda"): 2 for c in cells}
    with opened(browser, [gap_runs.write(tmp_path / "run", times, noise=0).run]) as tab:
        assert plotted(drawn(tab, "CPU against GPU"), "[0].y") == pytest.approx([0.5, 4])


STORED = ROOT / "tests/stored/format-1/runs"


@pytest.fixture(scope="module")
def real(browser, tmp_path_factory):
    """One page of a stored run of every kind."""
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("stored") / "runs")
    with opened(browser, [Run(each) for each in sorted(folder.iterdir())], PHONE) as tab:
        for button in tab.locator(".unfold:not([hidden])").element_handles():
            button.evaluate("button => button.click()")
        yield tab


def stored_rows(name):
    return json.loads((STORED / name / "summary.json").read_text())["cells"]


def chart_of(tab, title, run):
    figure = section(tab, title).locator(f"figure:has(.source:text-matches('^{run}(,|$)'))").first
    figure.evaluate("figure => figure.scrollIntoView({block: 'center'})")
    figure.and_(tab.locator("[data-drawn]")).wait_for()
    return figure


@pytest.mark.parametrize(
    ("title", "run", "values", "field"),
    [
        ("Server capacity", "server", "[0].x", "max_rate"),
        ("Concurrency", "concurrency", ".flatMap(t => t.y)", "p50_ms"),
        ("Accuracy", "metric", ".slice(1).flatMap(t => t.y)", "metric"),
        ("Speed-up", "rescue", "[0].x", "speedup"),
        ("Fed from files", "pipeline", ".find(t => t.name == 'decode').x", "decode_ms"),
        ("Roofline", "ops", ".filter(t => t.meta == 'conv').flatMap(t => t.y)", "gflops"),
    ],
)
def test_a_real_runs_chart_shows_its_stored_figures(real, title, run, values, field):
    rows = [row for row in stored_rows(run) if run != "ops" or row["model"] == "conv"]
    expected = sorted(row[field] for row in rows if row[field] is not None)
    assert sorted(plotted(chart_of(real, title, run), values)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("title", "run", "wanted"),
    [
        ("Accuracy", "metric", "p50 ms"),
        ("Speed-up", "rescue", "speed-up"),
        ("Distributions", "paced", "calls"),
        ("Server capacity", "server", "holds/s"),
        ("Concurrency", "concurrency", "items/s"),
        ("Fed from files", "pipeline", "decode"),
        ("Under load", "held", "ms"),
        ("Roofline", "ops", "G"),
    ],
)
def test_a_tap_on_any_chart_shows_figures_and_leaves_its_axes_alone(real, title, run, wanted):
    figure = chart_of(real, title, run)
    plot, area = figure.locator(".plot"), figure.locator(".nsewdrag").bounding_box()
    plot.evaluate("plot => plot.on('plotly_doubleclick', () => { plot.dataset.twice = '' })")
    for _ in range(2):
        real.touchscreen.tap(area["x"] + area["width"] / 2, area["y"] + 12)
        assert wanted in figure.locator(".hovertext").inner_text()
    box = figure.locator(".hovertext").bounding_box()
    assert 0 <= box["x"] <= PHONE - box["width"] and 0 <= box["y"] <= 667 - box["height"]
    assert plot.get_attribute("data-twice") is None


def test_a_real_explanation_shows_its_layers_as_the_terminal_does(real):
    found = from_plain(Explanation, json.loads((STORED / "explain/explain.json").read_text()))
    tables = [p for each in explain.sections(found) for p in each.parts if isinstance(p, Table)]
    shown = section(real, "Layers").evaluate("""(section) =>
      [...section.querySelectorAll("tbody tr")].map((line) =>
        [...line.cells].map((cell) => cell.textContent).sort())""")
    wanted = [sorted(n.entry(c).text for c in t.columns) for t in tables for n in t.lines]
    assert shown == wanted and any("c +d +e" in line for line in shown)
    assert explain.why(found) in section(real, "Layers").inner_text()


@pytest.mark.parametrize("text", [None, "{", "[]", '{"model": "net.onnx"}'])
def test_an_explanation_that_cannot_be_read_costs_only_its_layers(tmp_path, text):
    file = shutil.copytree(STORED / "explain", tmp_path / "run") / "explain.json"
    file.unlink()
    if text:
        file.write_text(text)
    [said] = explain.page_section(Scope([read(Run(file.parent))])).parts
    assert "explain.json is missing or damaged" in said.text


def test_a_real_camera_shows_the_share_of_frames_that_it_missed(real):
    shares = sorted(100 * row["missed"] / row["frames"] for row in stored_rows("paced"))
    assert plotted(chart_of(real, "Missed frames", "paced"), "[0].x") == pytest.approx(shares)


def test_a_real_hold_is_drawn_over_its_whole_time(real):
    ends = plotted(chart_of(real, "Under load", "held"), ".map(t => t.x.at(-1))")
    assert ends == pytest.approx([row["held_s"] for row in stored_rows("held")], abs=0.1)


def test_a_real_run_shows_how_threads_scale(real):
    counts = plotted(chart_of(real, "Threads", "gap"), ".flatMap(t => t.x)")
    assert set(counts) == {1, 2}


def test_an_operator_is_never_shipped_and_one_skipped_for_time_says_so(real):
    operators = [line for line in lines(real, "Cells") if line["run"].startswith(("ops", "allred"))]
    assert operators and not {"ship", "fastest"} & {line["status"] for line in operators}
    late = [line for line in lines(real, "Not run") if "8192x8192x8192" in line["where"]]
    assert [line["status"] for line in late] == ["skipped"]
