"""How rivals compare within a run, and the chosen cells of several runs."""

from dataclasses import replace

from infer_bench.core.figures import ratio_parts
from infer_bench.core.grouping import grouped
from infer_bench.reporting import plots
from infer_bench.reporting.document import Chart, Section
from infer_bench.reporting.scope import Group, Scope

_SPEEDUP = plots.Measure(
    "times as fast as the baseline",
    lambda row: row.over_baseline,
    lambda x: f"{ratio_parts(x)[0]}×",
)


def section(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.speedup)
    lead = (
        "Rivals took turns, and their times are paired by round. Whiskers are 95% intervals; "
        "★ is the verdict's cell. A hollow bar is ruled out, and a hatched one is not sound."
    )
    return Section("Speed-up", [_within(scope, g) for g in groups if len(g.rows) > 1], lead)


def across_runs(scope: Scope) -> Section:
    def task(chosen: Group) -> tuple[object, ...]:
        cell = chosen.rows[0].cell
        return cell.model_key, cell.rate, cell.scenario, chosen.result.goal.objective

    chosen = scope.rival_groups(lambda row: row.chosen)
    alike = grouped((group for group in chosen if group.result.has_verdict), task)
    lead = (
        "Each run's chosen cell. Runs did not take turns with each other, so a small gap may "
        "come from the moment and not the machine."
    )
    return Section("Across runs", [_across(scope, each) for each in alike if len(each) > 1], lead)


def _within(scope: Scope, group: Group) -> Chart:
    ranked = plots.ranked(group, _SPEEDUP)
    names = [plots.label(row) + (" (baseline)" if row.is_baseline else "") for row in ranked.rows]
    chart = plots.bars(scope, ranked, _SPEEDUP, names)
    chart.layout["shapes"] = [plots.rule("x", 1)]
    return chart


def _across(scope: Scope, chosen: list[Group]) -> Chart:
    """Each of `chosen` is one run's cell. Here they go without the star that they all have."""
    rows = [replace(each.rows[0], chosen=False) for each in chosen]
    group, objective = Group(chosen[0].result, "", rows), chosen[0].result.goal.objective
    measure = plots.THROUGHPUT
    if rows[0].scenario:
        measure = plots.CAPACITY
    elif objective == "latency":
        measure = replace(plots.LATENCY, title="p50, ms (less is better)")
    names = [f"{each.source}: {each.rows[0].rival_name}" for each in chosen]
    chart = plots.bars(scope, group, measure, names)
    chart.traces[0]["marker"] = {"color": "var(--muted)"}
    chart.traces[0]["hovertext"] = [f"{g.source}\n{plots.hover(g.rows[0])}" for g in chosen]
    return replace(chart, caption=group.caption(view=objective))
