"""Cells under arrivals: the rate that a server holds, and the frames that a camera loses."""

from infer_bench.core.figures import Estimate
from infer_bench.core.row import known
from infer_bench.reporting import plots
from infer_bench.reporting.document import Section
from infer_bench.reporting.scope import Scope

_MISSED = plots.Measure(
    "frames missed, %",
    lambda row: Estimate(100 * known(row.missed) / known(row.frames)),
    lambda missed: f"{missed.value:.3g}%",
    less_is_better=True,
)


def server(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.max_rate_hi)
    charts = [plots.bars(scope, plots.ranked(g, plots.CAPACITY), plots.CAPACITY) for g in groups]
    lead = (
        "The highest rate of Poisson arrivals that kept the limit on p99. The whisker ends at the "
        "lowest rate that did not."
    )
    return Section("Server capacity", charts, lead)


def frames(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.frames)
    charts = [plots.bars(scope, plots.ranked(g, _MISSED), _MISSED) for g in groups]
    lead = "Frames that ended after their deadline, or were never started."
    return Section("Missed frames", charts, lead)
