"""Accuracy against time, with the Pareto front: of each group of rivals, and of several models."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from infer_bench.analysis import overall
from infer_bench.analysis.scores import Score, metric_of, top1_of
from infer_bench.core.figures import Estimate
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row, known
from infer_bench.core.task import ERROR_METRICS
from infer_bench.reporting import plots
from infer_bench.reporting.document import Caption, Chart, Plotly, Section
from infer_bench.reporting.phrases import is_unchanged, model_title
from infer_bench.reporting.plots import LATENCY, Measure
from infer_bench.reporting.scope import COLOURS, Group, Scope


@dataclass(frozen=True)
class _Accuracy:
    title: str
    factor: int  # to the axis's unit
    score: Callable[[Row], Estimate | None]
    reference: Callable[[Row], float | None] = lambda row: None


def _is_error(row: Row) -> bool:
    return row.metric_name in ERROR_METRICS


def _scored(row: Row, score: Score | None) -> Estimate | None:
    """The interval is that of the change, cut to the range that the score can have."""
    if not score:
        return None
    if is_unchanged(row, score):
        return Estimate(score.value)
    low, high = (score.reference + end for end in known(score.change.interval))
    if score.is_built_in:  # the user's own function may have any range
        low = max(low, -1 if score.name == "cosine" else 0)
        high = high if score.is_error else min(high, 1)
    return Estimate(score.value, low, high)


def _share(share: float | None, row: Row) -> Estimate | None:
    if share is None:
        return None
    return Estimate(share) if row.exact else Estimate(share, row.agreement_lo, row.agreement_hi)


def _snr(row: Row) -> Estimate | None:
    return None if row.snr_db is None else Estimate(row.snr_db)


# The first that a model has is shown. Only scores on labels compare one model with another.
_METRIC = _Accuracy("your metric", 1, lambda r: _scored(r, metric_of(r)), lambda r: r.metric_ref)
_TOP1 = _Accuracy("top-1 accuracy, %", 100, lambda r: _scored(r, top1_of(r)), lambda r: r.top1_ref)
_ACCURACIES = (
    _METRIC,
    _TOP1,
    _Accuracy("agreement with the reference, %", 100, lambda row: _share(row.agreement, row)),
    _Accuracy("matches with the reference, %", 100, lambda row: _share(row.matched, row)),
    _Accuracy("SNR, dB (200 is exact)", 1, _snr),
)
Point = tuple[Row, Estimate]  # a cell and its score


def _ms_an_item(row: Row) -> Estimate:
    if row.scenario:
        return plots.CAPACITY.of(row).times(row.batch).rate(1000)
    return row.items_a_second.rate(1000)


_MS_AN_ITEM = Measure("ms an item", _ms_an_item, less_is_better=True)


def section(scope: Scope) -> Section:
    charts, joined = [], set()
    for groups in _on_the_same_data(scope):
        if chart := _of_models(scope, groups):
            charts.append(chart)
            if chart.caption.menu:
                joined |= {(g.source, trace.get("meta")) for g in groups for trace in chart.traces}
    lead = (
        "Up and left is better. ★ is the verdict's cell, and a hollow mark is ruled out. The grey "
        "line joins the Pareto front: the ok cells that no other beats on both. A dotted line is "
        "the reference's score, and a vertical whisker the 95% interval on the change from it."
    )
    if charts:
        lead += " In the chart of all models, colours are models, and a dotted line is your floor."
    for group in scope.rival_groups(_is_scored):
        if chart := _of_rivals(scope, group):
            if (group.source, group.rows[0].model) in joined:
                chart = replace(chart, caption=replace(chart.caption, menu="one"))
            charts.append(chart)
    if any(row.untrained or row.timing_only for row in scope.rows):
        lead += " Untrained models, and INT8 calibrated on made-up inputs, are left out."
    return Section("Accuracy", charts, lead)


def front(points: Sequence[Point], time: Measure = LATENCY) -> list[Point]:
    """The `ok` cells that score above all faster ones, the fastest first."""
    found: list[Point] = []
    for point in sorted(points, key=lambda point: (time.of(point[0]).value, -_merit(point))):
        if point[0].is_ok and (not found or _merit(point) > _merit(found[-1])):
            found.append(point)
    return found


def _merit(point: Point) -> float:
    row, score = point
    return -score.value if _is_error(row) else score.value


def _on_the_same_data(scope: Scope) -> Iterator[list[Group]]:
    """Shards come together. Runs that repeat a cell are each drawn alone."""
    every = scope.groups(lambda row: row.rate, _is_scored)
    for alike in grouped(every, lambda g: overall.setting(g.result.run, g.result.goal, g.rows[0])):
        cells = [row.cell for group in alike for row in group.rows]
        yield from [alike] if len(set(cells)) == len(cells) else ([group] for group in alike)


def _is_scored(row: Row) -> bool:
    return bool(row.p50_ms) and not (row.untrained or row.timing_only)


def _points(rows: Sequence[Row], accuracy: _Accuracy) -> list[Point]:
    scores = ((row, accuracy.score(row)) for row in rows)
    return [(row, score.times(accuracy.factor)) for row, score in scores if score]


def _of_rivals(scope: Scope, group: Group) -> Chart | None:
    accuracy = next((each for each in _ACCURACIES if len(_points(group.rows, each)) > 1), None)
    if not accuracy:
        return None
    points = _points(group.rows, accuracy)
    marks = [
        _mark(scope, group, point, LATENCY, scope.colour(point[0]))
        for point in _chosen_last(group, points)
    ]
    layout = _layout(group, points, accuracy, LATENCY, accuracy.reference(points[0][0]))
    return Chart(group.caption(), [*_front_line(points, LATENCY), *marks], layout, 300)


def _of_models(scope: Scope, groups: Sequence[Group]) -> Chart | None:
    """The models that were scored alike, with each rival at its best settings."""
    group, goal = groups[0], groups[0].result.goal
    time = LATENCY if goal.objective == "latency" else _MS_AN_ITEM

    def rank(row: Row) -> tuple[bool, bool, bool, float]:
        return not row.chosen, not row.is_ok, bool(row.ruled_out), time.of(row).value

    def scoring(row: Row) -> tuple[object, ...]:
        return row.labelled or row.evaluated, row.metric_name

    timed = (row for each in groups for row in each.rows if row.max_rate or not row.scenario)
    alike = grouped((row for row in timed if row.metric_name != "cosine"), scoring)
    floors = {_METRIC: goal.min_metric, _TOP1: goal.min_top1}
    by_floor = sorted(floors, key=lambda each: floors[each] is None)  # as the choice was made
    for accuracy, rows in itertools.product(by_floor, alike):
        rivals = grouped(rows, lambda row: (row.cell.model_key, row.rival_name))
        points = _points([min(each, key=rank) for each in rivals], accuracy)
        models = list(dict.fromkeys(row.cell.model_key for row, _ in points))
        if len(models) > 1:
            break
    else:
        return None
    traces = _front_line(points, time)
    for row, score in _chosen_last(group, points):
        colour = f"var(--series-{models.index(row.cell.model_key) % COLOURS})"
        mark = _mark(scope, group, (row, score), time, colour if row.is_ok else scope.colour(row))
        flaw = "".join(f" ({badge})" for badge in plots.badges(row))
        mark["name"] = f"{model_title(row)} {row.cell.precision_name}{flaw}"
        mark["hovertext"] = [f"{model_title(row)}\n{plots.hover(row)}"]
        traces.append(mark | {"meta": row.model})
    several = len({row.model for row, _ in points}) > 1  # or one model at several sizes
    view = f"at {points[0][0].rate:g} a second" if points[0][0].rate else "best settings of each"
    title = f"{len(models)} models on the same data"
    source = "; ".join(each.source for each in groups)
    caption = Caption("", title, view, source, menu="all" if several else "")
    return Chart(caption, traces, _layout(group, points, accuracy, time, floors[accuracy]), 340)


def _chosen_last(group: Group, points: Sequence[Point]) -> list[Point]:
    """What is drawn last lies on top."""
    return sorted(points, key=lambda point: bool(group.choice(point[0])))


def _mark(scope: Scope, group: Group, point: Point, time: Measure, colour: str) -> Plotly:
    row, score = point
    trace = plots.series(scope, [row], [time.of(row).value], [score.value])
    trace["marker"]["color"] = colour
    if verdict := group.choice(row):
        outline = {"color": f"var(--{verdict})", "width": 1.5}
        trace["marker"] |= {"symbol": "star", "size": 15, "line": outline}
    trace["error_x"] = plots.whiskers([time.of(row)], colour)
    trace["error_y"] = plots.whiskers([score], colour)
    return trace


def _front_line(points: Sequence[Point], time: Measure) -> list[Plotly]:
    best = front(points, time)
    sizes = [0 if row.ruled_out else 19 for row, _ in best]  # a ring would read as advice
    line = {
        "x": [time.of(row).value for row, _ in best],
        "y": [score.value for _, score in best],
        "mode": "lines+markers",
        "line": {"shape": "hv", "color": "var(--muted)", "width": 1.5},
        "marker": {"symbol": "circle-open", "size": sizes, "color": "var(--muted)"},
        "name": "Pareto front",
    }
    return [line] if best else []


def _layout(
    group: Group, points: Sequence[Point], accuracy: _Accuracy, time: Measure, level: float | None
) -> Plotly:
    """The layout has a dotted line at the score `level`."""
    levels = [] if level is None else [accuracy.factor * level]
    ends = [end for _, score in points for end in (score.value, *(score.interval or ()))] + levels
    low, high = min(ends), max(ends)
    room = 0.08 * (high - low or abs(high) / 100 or 1)
    if low == high:  # no tick may lie above a perfect score
        low -= 10 * room
    built_in = points[0][0].metric_title if accuracy is _METRIC else None
    across = plots.axis(time.title, [time.of(r) for r, _ in points])
    up = {"title": {"text": built_in or accuracy.title}, "range": [low - room, high + room]}
    if downwards := _is_error(points[0][0]):  # so that up is still better
        up["range"] = [high + room, low - room]
    chosen = [(row, score) for row, score in points if group.choice(row)]
    named = [
        _pointer(
            group.choice(row),
            (time.of(row).value, score.value),
            across,
            is_high=(score.value > (low + high) / 2) != downwards,
        )
        for row, score in chosen
        if len(chosen) == 1  # the labels of several models would cover each other's stars
    ]
    return {
        "xaxis": across,
        "yaxis": up | {"nticks": 6},
        "shapes": [plots.rule("y", each) for each in levels],
        "annotations": named,
    }


def _pointer(verdict: str, at: tuple[float, float], across: Plotly, is_high: bool) -> Plotly:
    """A label that points at a cell from the chart's middle, where it has room."""
    x = math.log10(at[0]) if across.get("type") == "log" else at[0]
    colour = f"var(--{verdict})"
    return {
        "text": f"★ {verdict}",
        "x": x,
        "y": at[1],
        "ax": -48 if x > sum(across["range"]) / 2 else 48,
        "ay": 36 if is_high else -36,
        "standoff": 10,
        "bgcolor": "var(--card)",
        "bordercolor": colour,
        "borderpad": 3,
        "arrowhead": 2,
        "arrowwidth": 1.5,
        "arrowcolor": colour,
        "font": {"color": colour, "size": 13},
    }
