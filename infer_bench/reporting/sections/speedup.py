"""How rivals compare within a run, and the chosen cells of several runs."""

from dataclasses import replace

from infer_bench.analysis.summary import rival_name
from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.reporting import plots
from infer_bench.reporting.document import Section
from infer_bench.reporting.phrases import cell_name
from infer_bench.reporting.scope import Group, Scope, split


def section(scope: Scope) -> Section:
    charts, title = [], "times as fast as the baseline"
    for group in scope.rival_groups(lambda row: row.speedup):
        if len(group.rows) > 1:
            rows = sorted(group.rows, key=lambda row: (row.status != Status.OK, -row.speedup))
            names = [plots.label(r) + " (baseline)" * (r.baseline == rival_name(r)) for r in rows]
            ranked = replace(group, rows=rows)
            charts.append(
                plots.bars(scope, ranked, "speedup", title, "{:.2f}×".format, names, mark=1)
            )
    lead = (
        "Rivals took turns, and their times are paired by round. Whiskers are 95% intervals; "
        "★ is the cell to ship. A hatched bar is not a sound result."
    )
    return Section("Speed-up", lead, charts)


def across_runs(scope: Scope) -> Section:
    chosen = [
        row | {"source": source, "objective": result.goal.objective, "chosen": False}
        for result, source in scope.runs
        for row in result.rows
        if row.chosen
    ]
    charts = []
    for rows in split(chosen, ("model", "weights", "shape", "rate", "scenario", "objective")):
        if len(rows) > 1:
            group, (field, title) = Group(scope.results[0], "", rows), _measure(rows[0])
            names, caption = (
                [row["source"] for row in rows],
                group.caption(view=rows[0]["objective"]),
            )
            chart = plots.bars(scope, group, field, title, names=names, caption=caption)
            chart.traces[0]["marker"]["color"] = "var(--muted)"
            chart.traces[0]["hovertext"] = [
                plots.wrapped([r["source"], cell_name(r)]) for r in rows
            ]
            charts.append(chart)
    lead = (
        "Each run's cell to ship. Runs did not take turns with each other, so a small gap may "
        "come from the moment and not the machine."
    )
    return Section("Across runs", lead, charts)


def _measure(row: Row) -> tuple[str, str]:
    if row.scenario:
        return "max_rate", "requests a second"
    if row["objective"] == "latency":
        return "p50_ms", "p50, ms (less is better)"
    return "throughput", "items a second"
