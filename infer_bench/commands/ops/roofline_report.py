"""The roofline, and the table of operators."""

from collections.abc import Sequence

from infer_bench.commands.ops import roofline
from infer_bench.commands.ops.cases.case import PEAK
from infer_bench.commands.ops.roofline import COMPUTE, MEMORY, NEITHER, Point
from infer_bench.commands.ops.row import OperatorRow, operator_rows
from infer_bench.core.figures import Estimate
from infer_bench.core.grouping import grouped
from infer_bench.core.precision import Precision
from infer_bench.reporting import plots
from infer_bench.reporting.document import Caption, Chart, Entry, Line, Part, Plotly, Section, Table
from infer_bench.reporting.phrases import cell_name, figure, model_title, settings, with_margin
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.text import counted

EFFECTIVE = "~: effective. The direct method's operations are counted, and fewer may have been done"
_LEAD = (
    "Each cell's speed against its operations for each byte, under the roofs that were measured "
    "on the same machine at the same precision and threads. Left of the dotted line it is bound by "
    "memory (▼), right of it by compute (●), and under a third of its roof by neither (■). Models "
    "are the large marks, and hollow ones are ruled out. An operator's bytes are "
    "its operands, each once. A model's are its weights and inputs, each once, and none of what "
    "passes between its layers, so it may be nearer the memory's roof than it is drawn. Data that "
    "stays in a cache can lie above that roof."
)
_SYMBOLS = {COMPUTE: "circle", MEMORY: "triangle-down", NEITHER: "square"}


def section(scope: Scope) -> Section:
    points = roofline.points(scope.results)
    sources = {result.run: source for result, source in scope.runs}
    by_roof = grouped(points, lambda point: point.roof)
    parts: list[Part] = [_chart(scope, own, sources[own[0].roof.run]) for own in by_roof]
    if lines := [_model_line(point, sources[point.run]) for point in points if point.is_model]:
        words = ("model", "cell", "run", "bound by")
        parts.append(Table(lines, words, foremost=("GFLOP/s", "of its roof")))
    if any(row.model_variant for row in scope.rows):
        return Section("Roofline", parts, f"{_LEAD} Variants are left out.")
    return Section("Roofline", parts, _LEAD)


def table_of_operators(scope: Scope) -> Section:
    points = roofline.points(scope.results)
    bounds = {(point.run, point.row.cell_id): point.bound for point in points}
    cases = [
        (row, source, bounds.get((result.run, row.cell_id), ""))
        for result, source in scope.runs
        for row in operator_rows(result.rows)
        if row.suite and row.samples and row.variant != PEAK
    ]
    several = len({source for _, source, _ in cases}) > 1
    lines = [_case_line(row, source if several else "", bound) for row, source, bound in cases]
    lead = "Rates have their 95% margins. An accelerator's times are without the copies."
    if any(row.effective for row, _, _ in cases):
        lead += f" {EFFECTIVE}."
    words = ("operator", "size", "cell", "layers", "run", "bound by")
    table = Table(lines, words, foremost=("threads", "ms", "GFLOP/s"))
    return Section("Operators", [table] if lines else [], lead)


def _model_line(point: Point, source: str) -> Line:
    entries: dict[str, str | Entry] = {
        "model": model_title(point.row),
        "cell": Entry(cell_name(point.row), badges=plots.badges(point.row)),
        "run": source,
        "bound by": point.bound,
        "FLOP/B": figure(point.intensity),
        "GFLOP/s": with_margin(point.gflops),
        "of its roof": f"{point.roof_share:.0%}",
    }
    return Line(entries, point.row.model)


def _case_line(row: OperatorRow, source: str, bound: str) -> Line:
    entries: dict[str, str | Entry] = {
        "operator": row.model,
        "size": row.shape or "",
        "cell": plots.name(row),
        "layers": row.layers or "",
        "run": source,
        "bound by": bound,
        "threads": str(row.threads),
        "ms": figure(row.rate_ms),
        "GFLOP/s": _rate(row.gflops, row.gflops_lo, row.gflops_hi, "~" if row.effective else ""),
        "GB/s": _rate(row.gbps, row.gbps_lo, row.gbps_hi),
        "Msteps/s": _rate(row.msteps, row.msteps_lo, row.msteps_hi),
        "FLOP/B": figure(row.intensity),
        "of peak": f"{row.peak_share:.0%}" if row.peak_share else "",
    }
    return Line(entries, row.model, row.status)


def _rate(value: float | None, low: float | None, high: float | None, mark: str = "") -> Entry:
    return Entry(mark + with_margin(Estimate(value, low, high)), value) if value else Entry("")


def _chart(scope: Scope, points: Sequence[Point], source: str) -> Chart:
    roof = points[0].roof
    across = [roof.ridge, *(point.intensity for point in points)]
    edges = [min(across) / 2, roof.ridge, max(across) * 2]
    speeds = [*map(roof.at, edges), *(point.gflops.value for point in points)]
    unit = "OP" if roof.precision == Precision.INT8 else "FLOP"
    limits = f"{figure(roof.gflops)} G{unit}/s, {figure(roof.gbps)} GB/s"
    line = {
        "x": edges,
        "y": [*map(roof.at, edges)],
        "mode": "lines",
        "line": {"color": "var(--ink)", "width": 1.8},
        "hovertext": limits,
    }
    series = grouped(points, lambda point: (point.row.model, point.row.engine, point.bound))
    layout = {
        "xaxis": plots.log_axis(f"{unit} a byte", edges[0], edges[-1]),
        "yaxis": plots.log_axis(f"G{unit}/s", min(speeds) / 1.3, max(speeds) * 1.4),
        "shapes": [plots.rule("x", roof.ridge)],
    }
    threads = f", {counted(roof.threads, 'thread')}" if roof.device == "cpu" else ""
    caption = Caption("", f"{roof.device} at {roof.precision}{threads}", limits, source)
    traces = [_marks(scope, each) for each in sorted(series, key=lambda each: each[0].is_model)]
    return Chart(caption, [line, *traces], layout, 360)


def _marks(scope: Scope, points: Sequence[Point]) -> Plotly:
    first = points[0]
    symbols = [_SYMBOLS[each.bound] + ("-open" if each.row.ruled_out else "") for each in points]
    return {
        "name": f"{first.row.engine}{', models' if first.is_model else ''}: bound by {first.bound}",
        "meta": first.row.model,
        "x": [point.intensity for point in points],
        "y": [point.gflops.value for point in points],
        "mode": "markers",
        "marker": {
            "color": scope.colour(first.row),
            "symbol": symbols,
            "size": 15 if first.is_model else 8,
            "opacity": 0.85,
            "line": {"color": "var(--ink)", "width": 1.5 if first.is_model else 0.5},
        },
        "hovertext": [*map(_hover, points)],
    }


def _hover(point: Point) -> str:
    rate = with_margin(point.gflops)
    return "\n".join(
        [
            model_title(point.row),
            f"{plots.label(point.row)}, {settings(point.row)}",
            f"{rate} G a second, {figure(point.intensity)} a byte",
            f"bound by {point.bound}: {point.roof_share:.0%} of its roof",
        ]
    )
