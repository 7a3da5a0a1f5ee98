"""The roofline, and the table of operators."""

from collections.abc import Sequence

from infer_bench.analysis.summary import rival_name
from infer_bench.commands.ops import roofline
from infer_bench.commands.ops.cases.case import PEAK
from infer_bench.commands.ops.report import EFFECTIVE
from infer_bench.commands.ops.roofline import COMPUTE, MEMORY, Point, Roof
from infer_bench.core.precision import Precision
from infer_bench.core.records import Operators
from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.reporting import plots
from infer_bench.reporting.document import Caption, Chart, Entry, Line, Plotly, Section, Table
from infer_bench.reporting.phrases import figure, model_title, settings, with_margin
from infer_bench.reporting.scope import Scope

_LEAD = (
    "Each cell's speed against its operations for each byte, under the roofs that were measured "
    "on the same machine at the same precision and threads. Left of the dotted line it is bound by "
    "memory (▼), right of it by compute (●); models are the large marks. An operator's bytes are "
    "its operands, each once. A model's are its weights and inputs, each once, and none of what "
    "passes between its layers, so it may be nearer the memory's roof than it is drawn. Data that "
    "stays in a cache can lie above that roof."
)
_SYMBOLS = {COMPUTE: "circle", MEMORY: "triangle-down"}


def section(scope: Scope) -> Section:
    points = _points(scope)
    by_roof: dict[Roof, list[Point]] = {}
    for point in points:
        by_roof.setdefault(point.roof, []).append(point)
    sources = {result.run: source for result, source in scope.runs}
    charts = [_chart(scope, roof, own, sources[roof.run]) for roof, own in by_roof.items()]
    lines = [
        Line(
            [
                Entry(model_title(point.row)),
                Entry(f"{rival_name(point.row)} ({settings(point.row)})"),
                *([Entry(sources[point.run])] * (len(sources) > 1)),
                Entry(point.bound),
                Entry(figure(point.intensity)),
                Entry(with_margin(point.gflops.value, point.gflops.low, point.gflops.high)),
                Entry(f"{point.share:.0%}"),
            ],
            point.row.model,
        )
        for point in points
        if point.is_model
    ]
    words = ["model", "cell", *(["run"] * (len(sources) > 1)), "bound by"]
    table = Table([*words, "FLOP/B", "GFLOP/s", "of its roof"], lines, len(words))
    return Section("Roofline", _LEAD, [*charts, *([table] if lines else [])])


def table_of_operators(scope: Scope) -> Section:
    points = {(point.run, point.row.cell_id): point for point in _points(scope)}
    rows: list[Row] = [
        row | {"source": source, "bound": point.bound if point else ""}
        for result, source in scope.runs
        if result.run.last(Operators)
        for row in result.rows
        if row.suite and row.samples and row.variant != PEAK
        for point in [points.get((result.run, row.cell_id))]
    ]
    several = len({row["source"] for row in rows}) > 1
    words = {
        "operator": [Entry(row.model) for row in rows],
        "size": [Entry(row.shape) for row in rows],
        "cell": [Entry(rival_name(r), badges=(r.status,) * (r.status != Status.OK)) for r in rows],
        "layers": [Entry(row.layers or "") for row in rows],
        "run": [Entry(row["source"] * several) for row in rows],
        "bound by": [Entry(row["bound"]) for row in rows],
    }
    figures = {
        "threads": [Entry(str(row.threads)) for row in rows],
        "ms": [Entry(figure(row[row.rate_from])) for row in rows],
        "GFLOP/s": [_rate(row, "gflops", "~" * bool(row.effective)) for row in rows],
        "GB/s": [_rate(row, "gbps") for row in rows],
        "Msteps/s": [_rate(row, "msteps") for row in rows],
        "FLOP/B": [Entry(figure(row.intensity)) for row in rows],
        "of peak": [Entry(f"{r.peak_share:.0%}" if r.peak_share else "") for r in rows],
    }
    columns = {
        name: cells for name, cells in (words | figures).items() if any(c.text for c in cells)
    }
    lines = [
        Line(entries, row.model, row.status)
        for row, entries in zip(rows, zip(*columns.values(), strict=True), strict=True)
    ]
    lead = "Rates have their 95% margins. An accelerator's times are without the copies."
    lead += f" {EFFECTIVE}." * any(row.effective for row in rows)
    table = Table(list(columns), lines, len(columns.keys() & words.keys()))
    return Section("Operators", lead, [table] if lines else [])


def _points(scope: Scope) -> list[Point]:
    return roofline.points([(result.run, result.rows) for result in scope.results])


def _rate(row: Row, name: str, mark: str = "") -> Entry:
    text = with_margin(row[name], row[f"{name}_lo"], row[f"{name}_hi"])
    return Entry(text and mark + text, row[name])


def _chart(scope: Scope, roof: Roof, points: Sequence[Point], source: str) -> Chart:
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
    series: dict[tuple[str, bool, str], list[Point]] = {}
    for point in points:
        series.setdefault((point.row.engine, point.is_model, point.bound), []).append(point)
    layout = {
        "xaxis": plots.log_axis(f"{unit} a byte", edges[0], edges[-1]),
        "yaxis": plots.log_axis(f"G{unit}/s", min(speeds) / 1.3, max(speeds) * 1.4),
        "shapes": [plots.rule("x", roof.ridge)],
    }
    threads = f", {roof.threads} thread{'s' * (roof.threads > 1)}" * (roof.device == "cpu")
    caption = Caption("", f"{roof.device} at {roof.precision}{threads}", limits, source)
    traces = [_marks(scope, series[key]) for key in sorted(series, key=lambda key: key[1])]
    return Chart(caption, [line, *traces], layout, 360)


def _marks(scope: Scope, points: Sequence[Point]) -> Plotly:
    first = points[0]
    return {
        "name": f"{first.row.engine}{', models' * first.is_model}: {first.bound}",
        "x": [point.intensity for point in points],
        "y": [point.gflops.value for point in points],
        "mode": "markers",
        "marker": {
            "color": scope.colour(first.row),
            "symbol": _SYMBOLS[first.bound],
            "size": 15 if first.is_model else 8,
            "opacity": 0.85,
            "line": {"color": "var(--ink)", "width": 1.5 * first.is_model},
        },
        "hovertext": [*map(_hover, points)],
    }


def _hover(point: Point) -> str:
    rate = with_margin(point.gflops.value, point.gflops.low, point.gflops.high)
    return plots.wrapped(
        [
            model_title(point.row),
            f"{rival_name(point.row)}, {settings(point.row)}",
            f"{rate} G a second, {figure(point.intensity)} a byte",
            f"bound by {point.bound}: {point.share:.0%} of that roof",
        ]
    )
