"""Speed, clocks and heat over the time of `--duration`."""

from infer_bench.analysis.soak import windows_of
from infer_bench.core.records import Window
from infer_bench.reporting import plots
from infer_bench.reporting.document import Chart, Section
from infer_bench.reporting.scope import Group, Scope

_MEASURES = {
    "p50_ms": ("latency", "p50, ms"),
    "throughput": ("throughput", "items a second"),
    "cpu_clock_mhz": ("CPU clock", "MHz"),
    "gpu_clock_mhz": ("GPU clock", "MHz"),
    "temperature_c": ("temperature", "°C"),
    "watts": ("power", "W"),
}


def section(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.held_s)
    charts = [chart for g in groups for field in _MEASURES if (chart := _chart(scope, g, field))]
    lead = "Each cell alone, from the start of its own hold. A marker is a throttled stretch."
    return Section("Under load", lead, charts)


def _chart(scope: Scope, group: Group, field: str) -> Chart | None:
    traces, (subject, unit) = [], _MEASURES[field]
    for row in group.rows:
        held = windows_of(group.result.run, row.cell_id)
        read = [(w, value) for w in held if (value := (vars(w) | w.sensors).get(field)) is not None]
        if not read:
            continue
        seconds = [round(window.at_s + window.seconds, 2) for window, _ in read]
        trace = plots.series(scope, [row], seconds, [value for _, value in read])
        trace["mode"] = "lines+markers"
        trace["marker"]["size"] = [8 if _throttled(w) or len(read) == 1 else 0 for w, _ in read]
        name = plots.wrapped([plots.label(row)])
        trace["hovertext"] = [f"{name}\n{v:.4g} {unit}{_throttled(w)}" for w, v in read]
        traces.append(trace)
    if not traces:
        return None
    layout = {
        "xaxis": {"title": {"text": "seconds"}, "rangemode": "tozero", "nticks": 6},
        "yaxis": plots.axis(unit, [value for trace in traces for value in trace["y"]]),
    }
    return Chart(group.caption(subject), traces, layout, 240)


def _throttled(window: Window) -> str:
    cause = window.sensors.get("throttled") or "no"
    return "" if cause == "no" else f"\nthrottled: {cause}"
