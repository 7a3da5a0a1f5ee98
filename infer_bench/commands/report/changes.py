"""The page's section on how each later run differs from the first, by the method of `compare`."""

from collections import Counter
from collections.abc import Iterator

from infer_bench.analysis.result import Result
from infer_bench.commands.compare import differences, gate, report, workflow
from infer_bench.commands.compare.workflow import Change, Comparison
from infer_bench.config.objective import Goal
from infer_bench.core.figures import Estimate
from infer_bench.core.grouping import grouped
from infer_bench.reporting.document import Entry, Facts, Line, Part, Section, Statement, Table
from infer_bench.reporting.phrases import title
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.text import counted

_LEAD = (
    "Each run against the first, as infer-bench compare judges them. A change is listed if its 95% "
    "interval excludes zero. Runs did not take turns, so a small change in time cannot be shown."
)
_NOTABLE = 0.1  # a change in time that all cells share


def section(scope: Scope) -> Section:
    planned = [(result, source) for result, source in scope.runs if result.rows]
    parts: list[Part] = []
    for (base, base_name), *later in grouped(planned, lambda run: run[0].has_verdict):
        for new, name in later:
            parts += _parts(base, new, base_name, name)
    return Section("Changes", parts, _LEAD)


def _parts(base: Result, new: Result, base_name: str, name: str) -> Iterator[Part]:
    try:
        comparison = workflow.runs(base, new, gate.Gate(None, Goal()))
    except workflow.NoSharedCell:
        yield Statement(f"Run {name} cannot be compared with run {base_name}: no cell is in both.")
        setup = [*differences.of_runs(base.run, new.run)]
    else:
        yield Statement(_sentence(comparison, base_name, name), [*_caveats(comparison)])
        if lines := [_line(change) for change in comparison.changes if _found(change)]:
            yield Table(lines, ("model", "cell", "change", "by (95%)"))
        setup = comparison.differences
    if setup:
        facts = {each.what: f"{each.base or 'none'} → {each.new or 'none'}" for each in setup}
        yield Facts(f"Setup, from {base_name} to {name}", facts)


def _sentence(comparison: Comparison, base: str, new: str) -> str:
    shared = [change for change in comparison.changes if change.base and change.new]
    counts = Counter(kind for change in shared for kind in _found(change))
    cells = f"the {counted(len(shared), 'cell')} in both"
    if not counts:
        return f"Run {new} is not shown to differ from run {base}, in {cells}."
    tally = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    return f"Run {new} differs from run {base}. Of {cells}: {tally}."


def _caveats(comparison: Comparison) -> Iterator[str]:
    changes = comparison.changes
    added, removed = sum(not c.base for c in changes), sum(not c.new for c in changes)
    if added or removed:
        yield f"Cells in one run only: {added} added, {removed} removed."
    yield from report.doubts(comparison)
    if comparison.machine and abs(comparison.machine.of_all_cells - 1) > _NOTABLE:
        moved = gate.percents(Estimate(comparison.machine.of_all_cells))
        yield f"The cells' times moved together by {moved}. The machine's own speed may have moved."
    if comparison.has_other_data:
        yield "Accuracy is not compared where the evaluation data differs."
    if not comparison.differences:
        yield "The cells in both had the same hardware, versions, settings, models and data."


def _found(change: Change) -> dict[str, str]:
    """Each way in which the cell is shown to have changed, with the size of that."""
    if not change.base or not change.new:
        return {"removed" if change.base else "added": ""}
    found = {}
    if change.base.status != change.new.status:
        found[f"now {change.new.shown_status}"] = f"was {change.base.shown_status}"
    if change.time and (sign := report.shown_sign(change.time.adjusted, 1)):
        (before, unit), (after, _) = map(report.shown_time, (change.base, change.new))
        measured, undisturbed = report.time_entries(change.time).values()
        size = f"time {measured}, from {before or 0} to {after or 0} {unit}"
        size += f"; in undisturbed rounds {undisturbed}" if undisturbed else ""
        found["slower" if sign > 0 else "faster"] = size
    if accuracy := change.accuracy:
        for name, moved, factor, form, unit in (
            ("top-1", accuracy.top1, 100, "+.1f", " pt"),
            (change.row.metric_title or "metric", accuracy.metric, 1, "+.3g", ""),
            ("agreement", accuracy.agreement, 100, "+.1f", " pt"),
        ):
            if moved and (sign := report.shown_sign(moved)):
                by = moved.times(factor)
                size = f"{name} {by.value:{form}}{unit} ({by.low:{form}} to {by.high:{form}})"
                found[f"{'higher' if sign > 0 else 'lower'} in {name}"] = size
    return found


def _line(change: Change) -> Line:
    found = _found(change)
    entries: dict[str, str | Entry] = {
        "model": title(change.row),
        "cell": change.row.rival_name,
        "change": Entry("", badges=tuple(found)),
        "by (95%)": "; ".join(filter(None, found.values())),
    }
    return Line(entries, change.row.model)
