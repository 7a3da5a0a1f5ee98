"""Cells under arrivals: the rate that a server holds, and the frames that a camera loses."""

from dataclasses import replace

from infer_bench.core.status import Status
from infer_bench.reporting import plots
from infer_bench.reporting.document import Section
from infer_bench.reporting.phrases import figure
from infer_bench.reporting.scope import Scope


def server(scope: Scope) -> Section:
    charts = []
    for group in scope.rival_groups(lambda row: row.max_rate_hi):
        rows = sorted(group.rows, key=lambda row: (row.status != Status.OK, -(row.max_rate or 0)))
        ranked, title = replace(group, rows=rows), "requests a second"
        charts.append(plots.bars(scope, ranked, "max_rate", title, lambda r: figure(r) or "none"))
    lead = (
        "The highest rate of Poisson arrivals that kept the limit on p99. The whisker ends at the "
        "lowest rate that did not."
    )
    return Section("Server capacity", lead, charts)


def frames(scope: Scope) -> Section:
    charts = []
    for group in scope.rival_groups(lambda row: row.frames):
        rows = [row | {"lost": 100 * row.missed / row.frames} for row in group.rows]
        rows.sort(key=lambda row: (row.status != Status.OK, row["lost"]))
        ranked = replace(group, rows=rows)
        charts.append(plots.bars(scope, ranked, "lost", "frames missed, %", "{:.3g}%".format))
    lead = "Frames that ended after their deadline, or were never started."
    return Section("Missed frames", lead, charts)
