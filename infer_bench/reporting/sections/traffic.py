"""Cells under arrivals: the rate that a server holds, and the frames that a camera loses."""

from dataclasses import replace

from infer_bench.core.figures import Estimate
from infer_bench.core.row import Row, known
from infer_bench.reporting import plots
from infer_bench.reporting.document import Section
from infer_bench.reporting.phrases import figure
from infer_bench.reporting.scope import Scope


def server(scope: Scope) -> Section:
    charts = []
    for group in scope.rival_groups(lambda row: row.max_rate_hi):
        rows = sorted(group.rows, key=lambda row: (not row.is_ok, -(row.max_rate or 0)))
        ranked, title = replace(group, rows=rows), "requests a second"
        charts.append(
            plots.bars(scope, ranked, plots.held_rate, title, lambda r: figure(r.value) or "none")
        )
    lead = (
        "The highest rate of Poisson arrivals that kept the limit on p99. The whisker ends at the "
        "lowest rate that did not."
    )
    return Section("Server capacity", charts, lead)


def frames(scope: Scope) -> Section:
    charts = []
    for group in scope.rival_groups(lambda row: row.frames):
        rows = sorted(group.rows, key=lambda row: (not row.is_ok, _missed(row).value))
        ranked = replace(group, rows=rows)
        charts.append(
            plots.bars(scope, ranked, _missed, "frames missed, %", lambda e: f"{e.value:.3g}%")
        )
    lead = "Frames that ended after their deadline, or were never started."
    return Section("Missed frames", charts, lead)


def _missed(row: Row) -> Estimate:
    return Estimate(100 * known(row.missed) / known(row.frames))
