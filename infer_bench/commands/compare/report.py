"""A comparison for the terminal, with the verdict first, and as JSON."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from infer_bench.analysis.choice import is_wide
from infer_bench.commands.compare import gate, items_report
from infer_bench.commands.compare.accuracy_change import AccuracyChange
from infer_bench.commands.compare.time_change import TimeChange
from infer_bench.commands.compare.workflow import Change, Comparison
from infer_bench.core import figures
from infer_bench.core.figures import Estimate
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row
from infer_bench.core.serialization import dumps
from infer_bench.reporting.document import Bullets, Fit, Line, Section, Table, listing
from infer_bench.reporting.phrases import title
from infer_bench.reporting.text import counted

_MOST_NAMED = 8
_ROUNDING = 1e-6
_VERDICTS = {gate.FAIL: "failed", gate.UNSURE: "in doubt", gate.PASS: "passed", None: "not judged"}
# The result fields that the JSON repeats: for a cell, and for each of its sides.
_AXES = ("model", "weights", "shape", "batch", "threads", "concurrency", "scenario", "rate")
_FIELDS = ("cell_id", "engine", "device", "threads", "status", "p50_ms", "throughput", "max_rate")
_WHICH = ("quantizer", "model", "precision", "model_variant")
_ACCURACY = ("top1", "agreement", "metric", "metric_name")


def sections(comparison: Comparison) -> Iterator[Section]:
    yield Section(_answer(comparison), [Bullets([*_reasons(comparison)])])
    for changes in grouped(comparison.changes, lambda change: title(change.row)):
        yield Section(title(changes[0].row), [_table(changes)])
    yield from items_report.sections(comparison)
    differing = [str(each) for each in comparison.differences]
    yield listing("What differs", differing or ["nothing in versions, settings, hardware or data"])
    yield listing("Notes", [*_notes(comparison)])


def as_json(comparison: Comparison, gaps: Sequence[dict[str, Any]] = ()) -> str:
    machine = comparison.machine
    fields = {
        "format": 1,
        "base": comparison.base,
        "new": comparison.new,
        "method": comparison.method,
        "verdict": comparison.verdict,
        "shared_time_ratio": machine.of_all_cells if machine else None,
        "yardstick_ratio": machine.of_the_yardstick if machine else None,
        "cells": [_plain(change) for change in comparison.changes],
        "differences": comparison.differences,
        "gaps": list(gaps),
    }
    return dumps(fields, indent=1)


def _plain(change: Change) -> dict[str, Any]:
    fields = _picked(change.row, (*_AXES, "engine", "precision", "quantizer", "model_variant"))
    for side, row in (("base", change.base), ("new", change.new)):
        fields[side] = _picked(row, (*_FIELDS, *_ACCURACY, *_WHICH, "quiet_ms")) if row else None
    accuracy = change.accuracy or AccuracyChange()
    fields |= as_fields("time_ratio", change.time.median if change.time else None)
    fields |= as_fields("adjusted_ratio", change.time.adjusted if change.time else None)
    fields |= as_fields("quiet_ratio", change.time.quiet if change.time else None)
    fields |= as_fields("top1_change", accuracy.top1)
    fields |= as_fields("agreement_change", accuracy.agreement)
    fields |= as_fields("metric_change", accuracy.metric)
    fields["same_outputs"] = accuracy.same_outputs if change.accuracy else None
    fields["items"] = accuracy.items
    fields["changed_items"] = accuracy.changed
    return fields | {"verdict": change.verdict, "reasons": [f.reason for f in change.findings]}


def as_fields(name: str, found: Estimate | None) -> dict[str, float | None]:
    names = (name, f"{name}_lo", f"{name}_hi")
    if not found:
        return dict.fromkeys(names)
    values = zip(names, (found.value, found.low, found.high), strict=True)
    return {field: None if value == math.inf else value for field, value in values}


def _picked(row: Row, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}


def _answer(comparison: Comparison) -> str:
    sides, changes = f"{comparison.new} against {comparison.base}", comparison.changes
    cells = counted(len(changes), "cell")
    if not comparison.verdict:
        trends = Counter(sorted(map(_trend, changes)))
        tally = ", ".join(f"{count} {trend}" for trend, count in trends.items())
        return f"{sides}. Of {cells}: {tally}{_accuracy_trend(changes)}."
    count = Counter(change.verdict for change in changes)
    if count[None] == len(changes):
        return f"CANNOT TELL: {sides}. No cell was ok in the base."
    tally = ", ".join(f"{count[key]} {name}" for key, name in _VERDICTS.items() if count[key])
    return f"{comparison.verdict.upper()}: {sides}. Of {cells}: {tally}."


def shown_sign(change: Estimate, unchanged: float = 0) -> int:
    """The side on which the whole interval lies, by more than rounding, or else 0."""
    low, high = change.interval or (unchanged, unchanged)
    if low > unchanged + _ROUNDING:
        return 1
    return -1 if high < unchanged - _ROUNDING else 0


def _trend(change: Change) -> str:
    if not change.base or not change.new:
        return "missing" if change.base else "new"
    if change.base.status != change.new.status:
        return f"now {change.new.status}"
    if not change.time:
        return "not timed"
    if sign := shown_sign(change.time.adjusted, 1):
        return "slower" if sign > 0 else "faster"
    return "undecided in time" if is_wide(change.time.adjusted) else "tied in time"


def _accuracy_trend(changes: Sequence[Change]) -> str:
    count: Counter[int] = Counter()  # of cells, by the sign of a loss
    for each in changes:
        if (found := each.accuracy) and not found.same_outputs:
            scores = gate.top1_change(found, each.row), gate.metric_change(found, each.row)
            count.update({shown_sign(score.loss) for score in scores if score})
    ways = {"less": count[1], "more": count[-1]}
    return "".join(f"; {cells} {way} accurate" for way, cells in ways.items() if cells)


def _reasons(comparison: Comparison) -> Iterator[str]:
    for verdict in (gate.FAIL, gate.UNSURE, gate.PASS):
        cells: dict[str, list[Row]] = {}
        for change in comparison.changes:
            for finding in (each for each in change.findings if each.verdict == verdict):
                cells.setdefault(finding.reason, []).append(change.row)
        for reason, (row, *more) in list(cells.items())[:_MOST_NAMED]:
            others = f" and {len(more)} more" if more else ""
            yield f"{row.rival_name} ({title(row)}){others}: {reason}"
        if len(cells) > _MOST_NAMED:
            yield f"{len(cells) - _MOST_NAMED} more such reasons; --json lists them all"


def _table(changes: list[Change]) -> Table:
    unit = shown_time(changes[0].row)[1]
    fit = Fit(spare=("quiet (95%)", "agreement pt", "base", "new", "metric"), wanted=14)
    headers = {"base": f"base {unit}", "new": f"new {unit}"}
    headers["metric"] = next(filter(None, (each.row.metric_title for each in changes)), "metric")
    return Table([*map(_line, changes)], ("cell", "status", "gate"), headers, fit)


def _line(change: Change) -> Line:
    time, accuracy = change.time, change.accuracy or AccuracyChange()
    entries = {
        "cell": change.name,
        "base": shown_time(change.base)[0] if change.base else "",
        "new": shown_time(change.new)[0] if change.new else "",
        **time_entries(time),
        "quiet (95%)": gate.percents(time.quiet) if time and time.quiet else "",
        "top-1 pt": _points(accuracy, accuracy.top1),
        "metric": _metric(accuracy, change.row),
        "agreement pt": _points(accuracy, accuracy.agreement),
        "status": _status(change),
        "gate": change.verdict or "",
    }
    return Line(entries)


def time_entries(time: TimeChange | None) -> dict[str, str]:
    """A table's entries by heading: the measured change, and then the undisturbed one."""
    measured = undisturbed = ""
    if time and not time.doubt and not time.omits_disturbed_rounds:
        measured = gate.percents(time.adjusted)
    elif time:
        measured = gate.percents(Estimate(time.measured))
        undisturbed = "" if time.doubt else gate.percents(time.adjusted)
    return {"time (95%)": measured, "undisturbed (95%)": undisturbed}


def doubts(comparison: Comparison) -> Iterator[str]:
    found = ((c.row.model, c.time.doubt) for c in comparison.changes if c.time and c.time.doubt)
    for model, doubt in dict.fromkeys(found):
        yield f"No change in time can be shown for {model}: {doubt}."


def shown_time(row: Row) -> tuple[str, str]:
    """The figure by which the cell is compared, and its unit."""
    if row.scenario:
        found, unit = Estimate(row.max_rate or 0), "holds/s"
    elif row.concurrency and not row.rate:
        found, unit = row.items_a_second if row.throughput else Estimate(0), "items/s"
    else:
        found, unit = row.latency if row.p50_ms else Estimate(0), "ms"
    return figures.alone(found) if found.value else "", unit


def _points(accuracy: AccuracyChange, change: Estimate | None) -> str:
    if not change:
        return ""
    return "same" if _is_same(accuracy, change) else figures.change(change.times(100), 1, to=",")


def _metric(accuracy: AccuracyChange, row: Row) -> str:
    if not (score := gate.metric_change(accuracy, row)):
        return ""
    return "same" if _is_same(accuracy, score.change) else score.change_text(brief=True)


def _is_same(accuracy: AccuracyChange, change: Estimate) -> bool:
    return accuracy.same_outputs and abs(change.value) < _ROUNDING


def _status(change: Change) -> str:
    if not change.base or not change.new:
        return "missing" if change.base else f"new, {change.row.status}"
    if change.base.status != change.new.status:
        return f"{change.base.status} -> {change.new.status}"
    return "" if change.new.is_ok else change.new.status


def _notes(comparison: Comparison) -> Iterator[str]:
    yield from _how_times_compare(comparison)
    threads = {(c.base.threads, c.new.threads) for c in comparison.changes if c.base and c.new}
    for before, after in threads:
        if before != after and comparison.method == "separate runs":
            yield (
                f"The default was {before} threads for the base, and is now {after}, which is part "
                f"of the change. To leave it out, sweep again with --threads {before}."
            )
    if comparison.gate.slower is None:  # a gate gives them as its reasons
        yield from doubts(comparison)
    yield from items_report.notes(comparison)
    if comparison.has_other_data:
        yield "Accuracy is not compared where the evaluation data differs."
    if any(f.needs_blocks for change in comparison.changes for f in change.findings):
        text = "More --blocks, or a quieter machine, would narrow the intervals on time."
        if comparison.method != "paired":
            text += " One sweep of both versions is sharper still: see --variant."
        yield text


def _how_times_compare(comparison: Comparison) -> Iterator[str]:
    if comparison.method == "paired":
        yield "The two sides took turns, so their times are paired."
    elif comparison.method == "separate machines":
        yield "The hardware differs, so times compare the machines as they were during these runs."
    elif comparison.machine and (ratio := comparison.machine.of_the_yardstick):
        yield (
            f"The yardstick, fixed work that both runs timed, moved by "
            f"{gate.percents(Estimate(ratio))}. Changes are as measured, and their intervals allow "
            "for what the machine may have done."
        )
    else:
        yield (
            "Not both runs timed the yardstick, so a slower machine may look like a slower model. "
            "For a safer answer, sweep the base again."
        )
    if any(time_entries(change.time)["undisturbed (95%)"] for change in comparison.changes):
        yield (
            "The undisturbed change leaves out the rounds in which other programs took the CPUs. "
            "The verdict goes by it."
        )
