"""A comparison as text, with the verdict first, and as JSON."""

import json
import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from infer_bench.analysis.summary import rival_name
from infer_bench.commands.compare import gate
from infer_bench.commands.compare.accuracy_change import AccuracyChange
from infer_bench.core.errors import one_line
from infer_bench.core.estimate import Estimate
from infer_bench.core.row import Row
from infer_bench.reporting.phrases import GROUP_AXES, figure, title
from infer_bench.reporting.text import WIDTH, paragraph, printable, table

if TYPE_CHECKING:
    from infer_bench.commands.compare.workflow import Change, Comparison

_MOST_NAMED = 8
_NOTABLE = 0.02  # a shared change in time that is worth a note
_FIELDS = ("cell_id", "engine", "device", "threads", "status", "p50_ms", "throughput", "max_rate")
_ACCURACY = ("top1", "agreement", "metric")


def render(comparison: "Comparison") -> str:
    contests: dict[str, list[Change]] = {}
    for change in comparison.changes:
        contests.setdefault(title(_row(change)), []).append(change)
    differing = [
        f"{each.what}: {one_line(each.base or 'none', 90)} -> {one_line(each.new or 'none', 90)}"
        for each in comparison.differences
    ]
    sections = [
        _listing(_answer(comparison), list(_reasons(comparison))),
        *(f"{paragraph(name)}\n{_table(changes)}" for name, changes in contests.items()),
        _listing("What differs", differing or ["nothing in versions, settings, hardware or data"]),
        _listing("Notes", list(_notes(comparison))),
    ]
    return printable("\n\n".join(sections))


def as_json(comparison: "Comparison", gaps: Sequence[dict[str, Any]] = ()) -> str:
    fields = {
        "format": 1,
        "base": comparison.base,
        "new": comparison.new,
        "method": comparison.method,
        "verdict": comparison.verdict,
        "shared_time_ratio": comparison.shared,
        "cells": [_plain(change) for change in comparison.changes],
        "differences": [asdict(each) for each in comparison.differences],
        "gaps": list(gaps),
    }
    return json.dumps(fields, indent=1)


def _plain(change: "Change") -> dict[str, Any]:
    fields = {axis: _row(change)[axis] for axis in (*GROUP_AXES, "engine", "precision")}
    for side, row in (("base", change.base), ("new", change.new)):
        fields[side] = row and {name: row[name] for name in (*_FIELDS, *_ACCURACY)}
    accuracy = change.accuracy or AccuracyChange()
    estimates = {"time_ratio": change.time}
    estimates |= {f"{name}_change": getattr(accuracy, name) for name in _ACCURACY}
    for name, found in estimates.items():
        values = (found.value, found.low, found.high) if found else (None,) * 3
        for end, value in zip(("", "_lo", "_hi"), values, strict=True):
            fields[name + end] = None if value == math.inf else value
    fields["same_outputs"] = change.accuracy and accuracy.same_outputs
    return fields | {"verdict": change.verdict, "reasons": [f.reason for f in change.findings]}


def _row(change: "Change") -> Row:
    return change.new or change.base or {}


def _listing(heading: str, lines: list[str]) -> str:
    return "\n".join([paragraph(heading), *(paragraph(line, "  - ") for line in lines)])


def _answer(comparison: "Comparison") -> str:
    sides, changes = f"{comparison.new} against {comparison.base}", comparison.changes
    if comparison.verdict:
        count = Counter(change.verdict for change in changes)
        if count[None] == len(changes):
            return f"CANNOT TELL: {sides}. No cell was ok in the base."
        names = {
            gate.FAIL: "failed",
            gate.UNSURE: "in doubt",
            gate.PASS: "passed",
            None: "not judged",
        }
    else:
        count = Counter(map(_trend, changes))
        names = {name: str(name) for name in sorted(count, key=str)}
    tally = ", ".join(f"{count[key]} {name}" for key, name in names.items() if count[key])
    verdict = f"{comparison.verdict.upper()}: " if comparison.verdict else ""
    return f"{verdict}{sides}. Of {len(changes)} cell{'s' * (len(changes) > 1)}: {tally}."


def _trend(change: "Change") -> str:
    if not change.base or not change.new:
        return "missing" if change.base else "new"
    if change.base.status != change.new.status:
        return f"now {change.new.status}"
    if not change.time:
        return "not timed"
    if (change.time.low or 0) > 1:
        return "slower"
    return "faster" if (change.time.high or 1) < 1 else "not shown to differ in time"


def _reasons(comparison: "Comparison") -> Iterator[str]:
    for verdict in (gate.FAIL, gate.UNSURE, gate.PASS):
        cells: dict[str, list[Row]] = {}
        for change in comparison.changes:
            for finding in (each for each in change.findings if each.verdict == verdict):
                cells.setdefault(finding.reason, []).append(_row(change))
        for reason, (row, *more) in list(cells.items())[:_MOST_NAMED]:
            others = f" and {len(more)} more" * bool(more)
            yield f"{rival_name(row)} ({title(row)}){others}: {reason}"
        if len(cells) > _MOST_NAMED:
            yield f"{len(cells) - _MOST_NAMED} more such reasons; --json lists them all"


def _table(changes: list["Change"]) -> str:
    field, unit = _measure(_row(changes[0]))
    accuracies = [change.accuracy or AccuracyChange() for change in changes]
    columns = {
        "cell": [rival_name(_row(change)) for change in changes],
        f"base {unit}": [figure((change.base or {}).get(field)) for change in changes],
        f"new {unit}": [figure((change.new or {}).get(field)) for change in changes],
        "time (95%)": [gate.percents(change.time) if change.time else "" for change in changes],
        "top-1 pt": [_points(each, each.top1, 100, "+.1f") for each in accuracies],
        "metric": [_points(each, each.metric, 1, "+.2g") for each in accuracies],
        "agreement pt": [_points(each, each.agreement, 100, "+.1f") for each in accuracies],
        "status": [_status(change) for change in changes],
        "gate": [change.verdict or "" for change in changes],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}

    def room() -> int:
        figures = (max(map(len, [name, *columns[name]])) + 2 for name in columns if name != "cell")
        return WIDTH - 2 - sum(figures)

    for spare in ("agreement pt", f"base {unit}", f"new {unit}", "metric"):
        if room() < min(max(map(len, columns["cell"])), 14):
            columns.pop(spare, None)
    columns["cell"] = [textwrap.fill(name, max(room(), 8)) for name in columns["cell"]]
    left = [n for n, name in enumerate(columns) if name in ("cell", "status", "gate")]
    return textwrap.indent(table([*columns], [*zip(*columns.values(), strict=True)], left), "  ")


def _measure(row: Row) -> tuple[str, str]:
    if row.scenario:
        return "max_rate", "holds/s"
    return ("throughput", "items/s") if row.concurrency and not row.rate else ("p50_ms", "ms")


def _points(accuracy: AccuracyChange, change: Estimate | None, scale: int, form: str) -> str:
    if not change:
        return ""
    if accuracy.same_outputs and abs(change.value) < 1e-9:
        return "same"
    text = f"{scale * change.value:{form}}"
    if change.low is None or change.high is None:
        return text
    return f"{text} ({scale * change.low:{form}},{scale * change.high:{form}})"


def _status(change: "Change") -> str:
    if not change.base or not change.new:
        return "missing" if change.base else f"new, {_row(change).status}"
    before, after = change.base.status, change.new.status
    return f"{before} -> {after}" if before != after else "" if after == "ok" else after


def _notes(comparison: "Comparison") -> Iterator[str]:
    yield {
        "paired": "Times are paired by round.",
        "separate runs": "The runs were not interleaved, so each cell's time is measured against "
        "the other cells. It can differ from the ratio of the medians, and has a wider interval.",
        "separate machines": "The hardware differs, so times compare the machines as they were "
        "during these runs.",
    }[comparison.method] + " Intervals are corrected for the number of cells."
    if comparison.shared and abs(comparison.shared - 1) > _NOTABLE:
        yield (
            f"The cells' times moved together by {gate.percents(Estimate(comparison.shared))}. "
            "Two runs cannot tell that from a change in the machine's own speed."
        )
    if any(each.what.endswith("evaluation data") for each in comparison.differences):
        yield "Accuracy is not compared where the evaluation data differs."
    if any("straddles" in f.reason for change in comparison.changes for f in change.findings):
        text = "More --blocks, or a quieter machine, would narrow the intervals on time."
        if comparison.method != "paired":
            text += " The sharp way is one sweep of both versions: compare RUN --base A --new B."
        yield text
