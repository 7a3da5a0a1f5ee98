"""The marks and axes that charts share."""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from infer_bench.core.figures import Estimate, alone
from infer_bench.core.row import Row
from infer_bench.reporting.document import Chart, Entry, Plotly
from infer_bench.reporting.phrases import figure, figures, settings, standing
from infer_bench.reporting.scope import Group, Scope

_LABEL_WIDTH, _LABEL_LINES = 18, 3
FADED = 0.6  # the opacity of what is ruled out


@dataclass(frozen=True)
class Measure:
    """A figure of a cell that a chart can show."""

    title: str
    of: Callable[[Row], Estimate]
    show: Callable[[Estimate], str] = alone  # beside a bar
    less_is_better: bool = False


LATENCY = Measure("p50, ms", lambda row: row.p50, less_is_better=True)
THROUGHPUT = Measure("items a second", lambda row: row.items_a_second)
CAPACITY = Measure(
    "requests a second",  # that a server held, with an interval up to the rate that failed
    lambda row: Estimate(row.max_rate or 0, row.max_rate, row.max_rate_hi),
    lambda held: figure(held.value) or "none",
)


def ranked(group: Group, measure: Measure) -> Group:
    """The group with its best cell first, and those that are not `ok` last."""
    sign = 1 if measure.less_is_better else -1
    rows = sorted(group.rows, key=lambda row: (not row.is_ok, sign * measure.of(row).value))
    return replace(group, rows=rows)


def label(row: Row) -> str:
    flaw = badges(row)
    return f"{row.rival_name} ({flaw[0]})" if flaw else row.rival_name


def name(row: Row) -> Entry:
    return Entry(row.rival_name, badges=badges(row))


def badges(row: Row) -> tuple[str, ...]:
    """The word for why the cell cannot be chosen, if it cannot."""
    if not row.is_ok:
        return (row.status,)
    return ("ruled out",) if row.ruled_out else ()


def hover(row: Row, *more: str) -> str:
    shown = figures(row) | {"status": "" if badges(row) else standing(row)}
    lines = [label(row), settings(row), *more, *(f"{n}: {t}" for n, t in shown.items() if t)]
    why = row.reason or row.ruled_out
    return "\n".join([*lines, why] if why else lines)


def whiskers(found: Sequence[Estimate], colour: str) -> Plotly:
    return {
        "type": "data",
        "visible": any(e.low is not None for e in found),  # or a cap would pass for certainty
        "array": [None if e.high is None else e.high - e.value for e in found],
        "arrayminus": [None if e.low is None else e.value - e.low for e in found],
        "color": colour,
        "thickness": 1.2,
        "width": 3,
    }


def series(scope: Scope, rows: Sequence[Row], x: Sequence[float], y: Sequence[float]) -> Plotly:
    """Points of one rival, of one status. Only `ok` ones are joined; ruled-out ones are hollow."""
    first, colour = rows[0], scope.colour(rows[0])
    ruled_out = all(row.ruled_out for row in rows)
    return {
        "name": label(first) if ruled_out or not first.is_ok else first.rival_name,
        "opacity": FADED if ruled_out else 1,
        "x": x,
        "y": y,
        "mode": "lines+markers" if first.is_ok else "markers",
        "marker": {"color": colour, "symbol": symbols(scope, rows), "size": 9},
        "line": {"color": colour, "dash": scope.marker_and_dash(first)[1], "width": 1.8},
        "hovertext": [hover(row) for row in rows],
    }


def symbols(scope: Scope, rows: Sequence[Row]) -> str | list[str]:
    """A symbol for each point, or a single one if they all have the same."""
    found = [
        scope.marker_and_dash(row)[0] + ("-open" if row.ruled_out else "") if row.is_ok else "x"
        for row in rows
    ]
    return found if len(set(found)) > 1 else found[0]


def axis(title: str, found: Sequence[Estimate]) -> Plotly:
    """The axis is logarithmic where the values span much. A vast interval runs off it."""
    low, high = min(each.value for each in found), max(each.value for each in found)
    ends = (end for each in found for end in (each.low, each.high) if end)
    reach = [low, high, *(min(max(end, low / 2), high * 2) for end in ends)]
    if low <= 0 or high / low < 8:
        return {
            "title": {"text": title},
            "range": [min(0, low), 1.07 * max(reach) or 1],
            "nticks": 6,
        }
    return log_axis(title, min(reach) / 1.2, max(reach) * 1.2)


def log_axis(title: str, low: float, high: float) -> Plotly:
    ends = [math.log10(low), math.log10(high)]
    decades = ends[1] - ends[0]
    steps = (1, 2, 5) if decades < 2 else (1, 3) if decades < 3 else (1,)
    powers = range(math.floor(ends[0]), math.ceil(ends[1]) + 1)
    ticks = [step * 10.0**power for power in powers for step in steps]
    return {
        "title": {"text": f"{title} (log scale)"},
        "type": "log",
        "range": ends,
        "tickvals": ticks,
        "ticktext": [f"{tick:,.10g}" for tick in ticks],
    }


def named_rows(names: Sequence[str], notes: Sequence[str]) -> tuple[Plotly, int]:
    """A layout with a row for each name, from the top, and a note at its right; and its height."""
    labels = [_short(name) for name in names]
    if len(set(labels)) < len(set(names)):
        labels = [textwrap.fill(name, _LABEL_WIDTH) for name in names]
    rows = {
        "tickvals": list(range(len(names))),
        "range": [len(names) - 0.5, -0.5],
        "showgrid": False,
        "showline": False,
        "fixedrange": True,
    }
    layout = {
        "yaxis": rows | {"ticktext": labels},
        "yaxis2": rows | {"ticktext": notes, "overlaying": "y", "side": "right"},
        "hovermode": "y",  # anywhere in the row, since a bar may be too short to hit
    }
    lines = max(text.count("\n") + 1 for text in labels)
    return layout, 66 + len(names) * max(29, 3 + 16 * lines)


def bars(scope: Scope, group: Group, measure: Measure, names: Sequence[str] = ()) -> Chart:
    """A bar for each cell, with the measure's interval if it has one."""
    rows = group.rows
    found = [measure.of(row) for row in rows]
    values = [each.value for each in found]
    trace = bar_trace(values) | {
        "marker": {
            "color": ["var(--card)" if row.ruled_out else scope.colour(row) for row in rows],
            "line": {"color": [scope.colour(row) for row in rows], "width": 1},
            "pattern": {"shape": ["" if row.is_ok else "/" for row in rows]},
        },
        "error_x": whiskers(found, "var(--ink)"),
        "hovertext": [hover(row) for row in rows],
    }
    notes = [starred(measure.show(x), group, row) for row, x in zip(rows, found, strict=True)]
    layout, height = named_rows(names or [label(row) for row in rows], notes)
    right = 1.04 * min(max(*values, *(each.high or 0 for each in found)), 1.5 * max(values)) or 1
    layout["xaxis"] = {"title": {"text": measure.title}, "range": [0, right], "nticks": 6}
    return Chart(group.caption(), [trace], layout, height)


def bar_trace(lengths: Sequence[float]) -> Plotly:
    """A bar in each row of a layout from `named_rows`."""
    places = list(range(len(lengths)))
    return {"type": "bar", "orientation": "h", "x": lengths, "y": places, "width": 0.62}


def starred(note: str, group: Group, row: Row) -> str:
    return f"{note} ★" if group.choice(row) else note


def rule(along: str, at: float) -> Plotly:
    """A dotted line across a chart, at a value of the axis `along`."""
    other = "y" if along == "x" else "x"
    ends = {f"{along}0": at, f"{along}1": at, f"{other}0": 0, f"{other}1": 1}
    line = {"color": "var(--muted)", "width": 1, "dash": "dot"}
    return {"type": "line", f"{other}ref": "paper", "line": line, **ends}


def _short(name: str) -> str:
    """A long name loses its middle, since precision and status come last."""
    lines = textwrap.wrap(name, _LABEL_WIDTH) or [""]
    if len(lines) > _LABEL_LINES:
        lines = [lines[0] + "…", *lines[1 - _LABEL_LINES :]]
    return "\n".join(lines)
