"""How each cell's calls are spread, as a histogram of a few bins."""

from collections.abc import Sequence

import numpy as np

from infer_bench.analysis import pairing, times
from infer_bench.core.figures import alone
from infer_bench.core.records import Block
from infer_bench.core.row import Row
from infer_bench.reporting import plots
from infer_bench.reporting.document import Chart, Plotly, Section
from infer_bench.reporting.scope import Group, Scope

_MOST_BINS, _SHOWN = 32, (0.001, 0.995)
_FLOOR, _HEIGHT = 0.36, 0.76  # of a histogram, in rows


def section(scope: Scope) -> Section:
    charts = [_chart(scope, group) for group in scope.rival_groups(lambda row: row.samples)]
    lead = (
        "Each cell's calls, up to the 99.5th percentile, scaled to the same height. The tick is "
        "the median, which is given at the right; the arrowhead is p99, where there were enough "
        "calls. Two humps often mean that some processes were luckier than others."
    )
    return Section("Distributions", charts, lead)


def histogram(samples_ms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bins are even in the logarithm, so that a long tail leaves some for the peak."""
    low, high = np.quantile(samples_ms, _SHOWN, method="nearest")
    bins = int(np.clip(np.sqrt(len(samples_ms)), 1, _MOST_BINS))
    edges = np.geomspace(low / 1.002, high * 1.002, bins + 1)
    return edges, np.histogram(samples_ms, edges)[0]


def _chart(scope: Scope, group: Group) -> Chart:
    rows = plots.ranked(group, plots.LATENCY).rows
    blocks = group.result.run.blocks(rows[0].cell.group)
    traces = [
        _outline(_samples_ms(row, blocks), place, scope.colour(row), hollow=bool(row.ruled_out))
        for place, row in enumerate(rows)
    ]
    low, high = min(t["x"][0] for t in traces), max(t["x"][-1] for t in traces)
    hovers = [plots.hover(row, f"{row.samples} calls") for row in rows]
    traces += [
        _marks([row.p50_ms for row in rows], 0, "line-ns-open", 17) | {"hovertext": hovers},
        _marks([row.p99_ms for row in rows], _FLOOR / 2, "triangle-down", 7),
    ]
    notes = [plots.starred(alone(row.p50), group, row) for row in rows]
    layout, height = plots.named_rows([plots.label(row) for row in rows], notes)
    layout["xaxis"] = {"title": {"text": "one call, ms"}, "nticks": 5}
    if high / low > 5:
        layout["xaxis"] = plots.log_axis("one call, ms", low / 1.1, high * 1.1)
    return Chart(group.caption(), traces, layout, height + 8 * len(rows))


def _marks(times_ms: Sequence[float | None], drop: float, symbol: str, size: int) -> Plotly:
    return {
        "x": times_ms,
        "y": [place + drop for place in range(len(times_ms))],
        "mode": "markers",
        "marker": {"symbol": symbol, "size": size, "color": "var(--ink)"},
    }


def _samples_ms(row: Row, blocks: Sequence[Block]) -> np.ndarray:
    if row.scenario:
        blocks = times.at_rate(row.cell, blocks, row.max_rate)
    turns = [turn for block in blocks for turn in pairing.turns_of(block, row.cell_id)]
    return np.maximum(np.concatenate([turn.samples_ns for turn in turns]), 1) / 1e6


def _outline(samples_ms: np.ndarray, place: int, colour: str, hollow: bool) -> Plotly:
    edges, counts = histogram(samples_ms)
    tops = place + _FLOOR - _HEIGHT * np.concatenate([[0], counts / counts.max(), [0]])
    return {
        "x": [float(f"{edge:.5g}") for edge in (edges[0], *edges)],
        "y": tops.round(3).tolist(),
        "mode": "lines",
        "line": {"shape": "hv", "color": colour, "width": 1},
        "fill": "toself",
        "fillcolor": "var(--card)" if hollow else colour,
    }
