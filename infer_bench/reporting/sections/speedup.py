"""How rivals compare within a run, and the chosen cells of several runs."""

from collections.abc import Callable
from dataclasses import replace

from infer_bench.core.figures import Estimate, ratio_parts
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row, known
from infer_bench.reporting import plots
from infer_bench.reporting.document import Chart, Section
from infer_bench.reporting.scope import Group, Scope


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
    rows = sorted(group.rows, key=lambda row: (not row.is_ok, -known(row.speedup)))
    names = [plots.label(row) + (" (baseline)" if row.is_baseline else "") for row in rows]
    ranked, title = replace(group, rows=rows), "times as fast as the baseline"
    return plots.bars(scope, ranked, lambda row: row.over_baseline, title, _times, names, mark=1)


def _times(found: Estimate) -> str:
    return f"{ratio_parts(found)[0]}×"


def _across(scope: Scope, chosen: list[Group]) -> Chart:
    """Each of `chosen` is one run's cell. Here they go without the star that they all have."""
    rows = [replace(each.rows[0], chosen=False) for each in chosen]
    group, objective = Group(chosen[0].result, "", rows), chosen[0].result.goal.objective
    measure, title = _measure(rows[0], objective)
    names = [f"{each.source}: {each.rows[0].rival_name}" for each in chosen]
    caption = group.caption(view=objective)
    chart = plots.bars(scope, group, measure, title, names=names, caption=caption)
    chart.traces[0]["marker"] = {"color": "var(--muted)"}
    chart.traces[0]["hovertext"] = [f"{g.source}\n{plots.hover(g.rows[0])}" for g in chosen]
    return chart


def _measure(first: Row, objective: str) -> tuple[Callable[[Row], Estimate], str]:
    if first.scenario:
        return plots.held_rate, "requests a second"
    if objective == "latency":
        return lambda row: row.p50, "p50, ms (less is better)"
    return lambda row: row.items_a_second, "items a second"
