"""Accuracy against latency, with the Pareto front."""

from collections.abc import Sequence

from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.reporting import plots
from infer_bench.reporting.document import Chart, Section
from infer_bench.reporting.scope import Group, Scope

# The first that a model has is shown: its field, its axis, and the factor to that axis's unit.
_MEASURES = (
    ("metric", "your metric", 1),
    ("top1", "top-1 accuracy, %", 100),
    ("agreement", "agreement with the reference, %", 100),
    ("matched", "matches with the reference, %", 100),
    ("snr_db", "SNR, dB (200 is exact)", 1),
)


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
    return Section("Accuracy", lead, charts)


def front(rows: Sequence[Row], field: str) -> list[Row]:
    """From the fastest on, each `ok` cell that scores above all faster ones."""
    found: list[Row] = []
    for row in sorted(rows, key=lambda row: (row.p50_ms, -row[field])):
        if row.status == Status.OK and (not found or row[field] > found[-1][field]):
            found.append(row)
    return found


def _chart(scope: Scope, group: Group) -> Chart | None:
    for field, title, factor in _MEASURES:
        rows = [row for row in group.rows if row[field] is not None]
        if len(rows) > 1:
            return _scatter(scope, group, rows, field, title, factor)
    return None


def _scatter(
    scope: Scope, group: Group, rows: list[Row], field: str, title: str, factor: int
) -> Chart:
    best = front(rows, field)
    traces = [
        {
            "x": [row.p50_ms for row in best],
            "y": [factor * row[field] for row in best],
            "mode": "lines+markers",
            "line": {"shape": "hv", "color": "var(--muted)", "width": 1.5},
            "marker": {"symbol": "circle-open", "size": 19, "color": "var(--muted)"},
            "name": "Pareto front",
            "hoverinfo": "skip",
        }
    ] * bool(best)
    for row in rows:
        x, y, colour = [row.p50_ms], [factor * row[field]], scope.colour(row)
        trace = plots.series(scope, [row], x, y)
        trace["error_x"] = plots.whiskers(x, [plots.bounds(row, "p50_ms")], colour)
        trace["error_y"] = plots.whiskers(y, [_bounds(row, field, factor)], colour)
        traces.append(trace)
    reference = rows[0].get(f"{field}_ref")
    layout = {
        "xaxis": plots.axis_of(rows, "p50_ms", "p50, ms"),
        "yaxis": {"title": {"text": title}, "nticks": 6},
        "shapes": [] if reference is None else [plots.rule("y", factor * reference)],
    }
    return Chart(group.caption(), traces, layout, 300)


def _bounds(row: Row, field: str, factor: int) -> plots.Bounds:
    if row.get(f"{field}_delta_lo") is not None:
        low, high = (row[f"{field}_ref"] + row[f"{field}_delta_{end}"] for end in ("lo", "hi"))
    elif field in ("agreement", "matched"):
        low, high = row.agreement_lo, row.agreement_hi
    else:
        return None, None
    return factor * low, factor * high
