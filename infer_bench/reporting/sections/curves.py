"""Latency and throughput as batch size, threads or concurrency grow."""

from infer_bench.core.row import Row
from infer_bench.reporting import plots
from infer_bench.reporting.document import Chart, Section
from infer_bench.reporting.phrases import GROUP_AXES
from infer_bench.reporting.scope import Group, Scope, split

_MEASURES = {
    "p50_ms": ("latency", "p50, ms"),
    "throughput": ("throughput", "items a second"),
    "max_rate": ("capacity", "requests a second"),
}
_TITLES = {"batch": "batch size", "threads": "threads", "concurrency": "requests at once"}
_MARKS = (
    "Whiskers are 95% intervals, or for a server reach the rate that failed. "
    "A cross is not a sound result."
)


def batches(scope: Scope) -> Section:
    lead = f"Latency is of one call, with its whole batch. {_MARKS}"
    return Section("Batch size", lead, _charts(scope, "batch"))


def threads(scope: Scope) -> Section:
    return Section("Threads", f"The total for a cell. {_MARKS}", _charts(scope, "threads"))


def concurrency(scope: Scope) -> Section:
    lead = f"Requests at once share the cell's threads. {_MARKS}"
    return Section("Concurrency", lead, _charts(scope, "concurrency"))


def _charts(scope: Scope, along: str) -> list[Chart]:
    others = [axis for axis in GROUP_AXES if axis != along]
    return [
        _chart(scope, group, along, field)
        for group in scope.groups(others, lambda row: row[_fields(row)[0]])
        if len({row[along] for row in group.rows}) > 1
        for field in _fields(group.rows[0])
    ]


def _fields(row: Row) -> tuple[str, ...]:
    """A server's cells each ran at a rate of their own, so their latencies do not compare."""
    return ("max_rate",) if row.scenario else ("p50_ms", "throughput")


def _chart(scope: Scope, group: Group, along: str, field: str) -> Chart:
    traces = []
    for rows in split(group.rows, ("engine", "device", "precision", "status")):
        rows.sort(key=lambda row: row[along] or 1)
        values = [row[field] for row in rows]
        trace = plots.series(scope, rows, [row[along] or 1 for row in rows], values)
        ends = [plots.bounds(row, field) for row in rows]
        traces.append(trace | {"error_y": plots.whiskers(values, ends, scope.colour(rows[0]))})
    subject, title = _MEASURES[field]
    steps = sorted({row[along] or 1 for row in group.rows})
    layout = {
        "xaxis": {"title": {"text": _TITLES[along]}, "type": "log", "tickvals": steps},
        "yaxis": plots.axis_of(group.rows, field, title),
    }
    return Chart(group.caption(subject, _held_fixed(group.rows[0], along)), traces, layout)


def _held_fixed(row: Row, along: str) -> str:
    words = {
        "batch": f"batch {row.batch}",
        "threads": f"{row.threads} thread{'s' * (row.threads > 1)}",
        "concurrency": f"{row.concurrency} at once",
    }
    return ", ".join(text for axis, text in words.items() if axis != along and row[axis])
