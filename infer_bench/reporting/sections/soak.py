"""Speed, clocks and heat over the time of `--duration`."""

import math
import statistics
from collections.abc import Iterator

from infer_bench.analysis.result import Result
from infer_bench.analysis.times import windows_of
from infer_bench.core.figures import Estimate
from infer_bench.core.records import Window
from infer_bench.reporting import plots
from infer_bench.reporting.document import Chart, Line, Section, Table
from infer_bench.reporting.phrases import figure, title
from infer_bench.reporting.scope import Group, Scope

_MEASURES = {
    "p50_ms": ("latency", "p50, ms"),
    "throughput": ("throughput", "items a second"),
    "cpu_clock_mhz": ("CPU clock", "MHz"),
    "gpu_clock_mhz": ("GPU clock", "MHz"),
    "temperature_c": ("temperature", "°C"),
    "watts": ("power", "W"),
}
_SENSORS = {
    "temperature_c": "°C",
    "cpu_clock_mhz": "CPU MHz",
    "gpu_clock_mhz": "GPU MHz",
    "watts": "W",
}
_MOST_LINES = 10


def section(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.held_s)
    charts = [chart for g in groups for field in _MEASURES if (chart := _chart(scope, g, field))]
    lead = "Each cell alone, from the start of its own hold. A marker is a throttled stretch."
    return Section("Under load", charts, lead)


def terminal_tables(result: Result) -> Iterator[Section]:
    for row in (row for row in result.rows if row.held_s):
        windows = windows_of(result.run, row.cell_id)
        step = math.ceil(len(windows) / _MOST_LINES)
        lines = [_line(windows[first : first + step]) for first in range(0, len(windows), step)]
        yield Section(f"{title(row)}: {row.rival_name} under load", [Table(lines, ())])


def _line(windows: list[Window]) -> Line:
    entries = {
        "from s": f"{windows[0].at_s:.1f}",
        "p50 ms": figure(statistics.median(window.p50_ms for window in windows)),
        "slowest ms": figure(max(window.max_ms for window in windows)),
        "items/s": figure(statistics.fmean(window.throughput for window in windows)),
    }
    for key, name in _SENSORS.items():
        values = [window.sensors[key] for window in windows if key in window.sensors]
        entries[name] = figure(statistics.fmean(values)) if values else ""
    causes = {window.sensors.get("throttled", "no") for window in windows} - {"no"}
    return Line(entries | {"throttled": ", ".join(sorted(causes))})


def _chart(scope: Scope, group: Group, field: str) -> Chart | None:
    traces, (topic, unit) = [], _MEASURES[field]
    for row in group.rows:
        held = windows_of(group.result.run, row.cell_id)
        read = [(w, value) for w in held if (value := (vars(w) | w.sensors).get(field)) is not None]
        if not read:
            continue
        seconds = [round(window.at_s + window.seconds, 2) for window, _ in read]
        trace = plots.series(scope, [row], seconds, [value for _, value in read])
        trace["mode"] = "lines+markers"
        trace["marker"]["size"] = [8 if _throttled(w) or len(read) == 1 else 0 for w, _ in read]
        name = plots.label(row)
        trace["hovertext"] = [f"{name}\n{v:.4g} {unit}{_throttled(w)}" for w, v in read]
        traces.append(trace)
    if not traces:
        return None
    layout = {
        "xaxis": {"title": {"text": "seconds"}, "rangemode": "tozero", "nticks": 6},
        "yaxis": plots.axis(unit, [Estimate(y) for trace in traces for y in trace["y"]]),
    }
    return Chart(group.caption(topic), traces, layout, 240)


def _throttled(window: Window) -> str:
    cause = window.sensors.get("throttled") or "no"
    return "" if cause == "no" else f"\nthrottled: {cause}"
