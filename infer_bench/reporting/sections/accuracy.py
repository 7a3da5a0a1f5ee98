"""Accuracy against latency, with the Pareto front."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from infer_bench.core.estimate import Estimate
from infer_bench.core.row import Row, known
from infer_bench.reporting import plots
from infer_bench.reporting.document import Chart, Plotly, Section
from infer_bench.reporting.scope import Group, Scope


@dataclass(frozen=True)
class _Measure:
    title: str
    factor: int  # to the axis's unit
    score: Callable[[Row], Estimate | None]
    reference: Callable[[Row], float | None] = lambda row: None


def _metric(row: Row) -> Estimate | None:
    return None if row.metric is None else _around(row.metric, row.metric_ref, row.metric_change)


def _top1(row: Row) -> Estimate | None:
    return None if row.top1 is None else _around(row.top1, row.top1_ref, row.top1_change)


def _around(score: float, reference: float | None, change: Estimate) -> Estimate:
    low, high = (known(reference) + end for end in known(change.interval))
    return Estimate(score, low, high)


def _share(share: float | None, row: Row) -> Estimate | None:
    return None if share is None else Estimate(share, row.agreement_lo, row.agreement_hi)


def _snr(row: Row) -> Estimate | None:
    return None if row.snr_db is None else Estimate(row.snr_db)


# The first that a model has is shown.
_MEASURES = (
    _Measure("your metric", 1, _metric, lambda row: row.metric_ref),
    _Measure("top-1 accuracy, %", 100, _top1, lambda row: row.top1_ref),
    _Measure("agreement with the reference, %", 100, lambda row: _share(row.agreement, row)),
    _Measure("matches with the reference, %", 100, lambda row: _share(row.matched, row)),
    _Measure("SNR, dB (200 is exact)", 1, _snr),
)
Point = tuple[Row, Estimate]  # a cell and its score


def section(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda r: r.p50_ms and not (r.untrained or r.timing_only))
    charts = [chart for group in groups if (chart := _chart(scope, group))]
    lead = (
        "Up and left is better. Rings mark the Pareto front: the ok cells that no other "
        "beats on both, by their estimates. A dotted line is the reference's score, and a vertical "
        "whisker the 95% interval on the change from it."
    )
    if any(row.untrained or row.timing_only for row in scope.rows):
        lead += " Untrained models, and INT8 calibrated on made-up inputs, are left out."
    return Section("Accuracy", charts, lead)


def front(points: Sequence[Point]) -> list[Point]:
    """From the fastest on, each `ok` cell that scores above all faster ones."""
    found: list[Point] = []
    for row, score in sorted(points, key=lambda point: (point[0].p50_ms, -point[1].value)):
        if row.is_ok and (not found or score.value > found[-1][1].value):
            found.append((row, score))
    return found


def _chart(scope: Scope, group: Group) -> Chart | None:
    for measure in _MEASURES:
        scores = ((row, measure.score(row)) for row in group.rows)
        points = [(row, score.times(measure.factor)) for row, score in scores if score]
        if len(points) > 1:
            return _scatter(scope, group, points, measure)
    return None


def _scatter(scope: Scope, group: Group, points: list[Point], measure: _Measure) -> Chart:
    traces: list[Plotly] = []
    if best := front(points):
        rings = {
            "x": [row.p50_ms for row, _ in best],
            "y": [score.value for _, score in best],
            "mode": "lines+markers",
            "line": {"shape": "hv", "color": "var(--muted)", "width": 1.5},
            "marker": {"symbol": "circle-open", "size": 19, "color": "var(--muted)"},
            "name": "Pareto front",
            "hoverinfo": "skip",
        }
        traces.append(rings)
    for row, score in points:
        trace = plots.series(scope, [row], [row.p50.value], [score.value])
        trace["error_x"] = plots.whiskers([row.p50], scope.colour(row))
        trace["error_y"] = plots.whiskers([score], scope.colour(row))
        traces.append(trace)
    reference = measure.reference(points[0][0])
    built_in = points[0][0].metric_title if measure.score is _metric else None
    layout = {
        "xaxis": plots.axis("p50, ms", [row.p50 for row, _ in points]),
        "yaxis": {"title": {"text": built_in or measure.title}, "nticks": 6},
        "shapes": [] if reference is None else [plots.rule("y", measure.factor * reference)],
    }
    return Chart(group.caption(), traces, layout, 300)
