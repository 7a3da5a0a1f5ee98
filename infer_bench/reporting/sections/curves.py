"""Latency and throughput as batch size, threads or concurrency grow."""

from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row
from infer_bench.reporting import plots
from infer_bench.reporting.document import Chart, Section
from infer_bench.reporting.phrases import settings
from infer_bench.reporting.scope import Group, Scope

_OF_CALLS = {"latency": plots.LATENCY, "throughput": plots.THROUGHPUT}
# A server's cells each ran at a rate of their own, so their latencies do not compare.
_OF_A_SERVER = {"capacity": plots.CAPACITY}
_TITLES = {"batch": "batch size", "threads": "threads", "concurrency": "requests at once"}
MARKS = (
    "Whiskers are 95% intervals, or for a server reach the rate that failed. "
    "A hollow mark is ruled out, and a ✖ is not a sound result."
)


def batches(scope: Scope) -> Section:
    lead = f"Latency is of one call, with its whole batch. {MARKS}"
    return Section("Batch size", charts(scope, "batch"), lead)


def concurrency(scope: Scope) -> Section:
    lead = f"Requests at once share the cell's threads. {MARKS}"
    return Section("Concurrency", charts(scope, "concurrency"), lead)


def charts(scope: Scope, along: str) -> list[Chart]:
    groups = scope.groups(
        lambda row: (row.cell.model_key, row.scenario, row.rate, settings(row, but=along)),
        lambda row: row.max_rate if row.scenario else row.p50_ms,
    )
    return [
        _chart(scope, group, along, topic, measure)
        for group in groups
        if len({_step(row, along) for row in group.rows}) > 1
        for topic, measure in (_OF_A_SERVER if group.rows[0].scenario else _OF_CALLS).items()
    ]


def _chart(scope: Scope, group: Group, along: str, topic: str, measure: plots.Measure) -> Chart:
    traces = []
    for rows in grouped(group.rows, lambda row: (row.rival_name, row.status)):
        rows.sort(key=lambda row: _step(row, along))
        steps, found = [_step(row, along) for row in rows], [measure.of(row) for row in rows]
        trace = plots.series(scope, rows, steps, [each.value for each in found])
        traces.append(trace | {"error_y": plots.whiskers(found, scope.colour(rows[0]))})
    ticks = sorted({_step(row, along) for row in group.rows})
    layout = {
        "xaxis": {"title": {"text": _TITLES[along]}, "type": "log", "tickvals": ticks},
        "yaxis": plots.axis(measure.title, [measure.of(row) for row in group.rows]),
    }
    return Chart(group.caption(topic, settings(group.rows[0], but=along)), traces, layout)


def _step(row: Row, along: str) -> int:
    return {"batch": row.batch, "threads": row.threads, "concurrency": row.concurrency or 1}[along]
