"""An explanation, shown and saved: the times by layer, the errors, and why one cell is slower."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from infer_bench.analysis.choice import is_wide
from infer_bench.analysis.result import Result
from infer_bench.commands.explain import errors_report
from infer_bench.commands.explain.layer_times import LayerRow, Totals
from infer_bench.commands.explain.workflow import Explanation, Side
from infer_bench.core import figures
from infer_bench.core.figures import Estimate
from infer_bench.core.grouping import grouped
from infer_bench.core.serialization import dumps, from_plain, to_plain
from infer_bench.harness import results
from infer_bench.harness.results import RunKind
from infer_bench.reporting.document import (
    Bullets,
    Chart,
    Line,
    Part,
    Section,
    Statement,
    Table,
    listing,
    prose,
)
from infer_bench.reporting.phrases import figure
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sharing import shortener_for
from infer_bench.reporting.text import counted, end_of, listed
from infer_bench.store.files import replace_file
from infer_bench.store.run import Run

JSON_FILE, TRACE_FILE = "explain.json", "trace.json"
_LAYERS, _OPERATORS, _NAME_WIDTH = 12, 8, 44
_HEADERS = {"A share": "", "B share": "", "A in": "in", "B in": "in"}
_TIMES = ("A ms", "A in", "B ms", "B in", "B-A ms")
_TOLERANCE = 0.15  # how far the kernels may be from the call, and the profiled call from the plain
_WORTH_NAMING = 0.15  # of the gap


def sections(found: Explanation) -> Iterator[Section]:
    a, b = found.cells
    yield Section(found.model, [Bullets([_described(a)], "A:"), Bullets([_described(b)], "B:")])
    yield from _findings(found, _OPERATORS, _LAYERS)
    yield listing("", [*_notes(found), *found.notes], "note:")
    yield prose(why(found))


def page_section(scope: Scope) -> Section:
    parts = [
        part
        for result, source in scope.runs
        if result.run.header.command == "explain" and result.rows
        for part in _page_parts(result, source, scope)
    ]
    lead = "Where each cell spends a call, and gains its error. Layer times have no interval."
    return Section("Layers", parts, lead)


def save(found: Explanation, folder: Path) -> str:
    """Save the JSON, the trace and the page with its layers, and return the JSON's text."""
    text = dumps({"format": 1, "why": why(found), **to_plain(found)}, indent=1)
    replace_file(folder / JSON_FILE, text)
    replace_file(folder / TRACE_FILE, dumps(_trace(found)))
    results.store_page([results.read(Run(folder))], folder, RunKind(sections=(page_section,)))
    return text


def pictures(found: Explanation, folder: Path) -> list[Path]:
    items = [item for side in found.cells if side.errors for item in side.errors.items]
    return [folder / item.picture for item in items if item.picture]


def why(found: Explanation) -> str:
    """The claim rests on the plain calls. The profile only says where the time went."""
    ratio, names = found.ratio, [side.name for side in found.cells]
    if ratio.low is None or ratio.high is None:
        return (
            f"One block cannot tell which is slower: {names[1]} took {ratio.value:.2f} times as "
            f"long as {names[0]}, with no interval. Give --blocks 4 or more."
        )

    def takes(slow: int, found: Estimate) -> str:
        value, low, high = figures.ratio_parts(found)
        return (
            f"{names[slow]} takes {value} times as long as {names[1 - slow]} "
            f"(95% interval {low}-{high})"
        )

    if ratio.low <= 1 <= ratio.high:
        word = "Undecided" if is_wide(ratio) else "A tie"
        return f"{word}: {takes(1, ratio)}, so neither is shown to be slower."
    slow = int(ratio.value > 1)
    gap = ratio if slow else ratio.rate(1)
    claim = takes(slow, gap)
    causes = sorted(_causes(found, slow), reverse=True)
    gap_ms = sum(ms for ms, _ in causes)
    plain_gap_ms = found.cells[1 - slow].p50_ms * (gap.value - 1)
    if not 1 / 3 < gap_ms / plain_gap_ms < 3:
        return f"{claim}, but the profiles do not show that gap, and so cannot say why."
    named = [
        text for n, (ms, text) in enumerate(causes[:3]) if not n or ms > _WORTH_NAMING * gap_ms
    ]
    return f"{claim}: of a gap of {_ms(gap_ms)} ms in the profiles, it loses {listed(named)}."


def _findings(found: Explanation, operators: int, layers: int) -> Iterator[Section]:
    """The tables and errors. `operators` and `layers` limit the tables' rows, roughly."""
    yield Section("", [_totals(found)])
    yield Section("", [_rows("operator type", found.time.operators, operators, typed=False)])
    yield Section("", [_rows("layer", found.time.layers, layers, typed=True)])
    for side in found.cells:
        if side.errors:
            yield from errors_report.sections(side.errors, f"The error of {side.name}", side.scores)
        elif side.why_no_errors:
            yield prose(f"No errors by layer for {side.name}: {side.why_no_errors}")


def _page_parts(result: Result, source: str, scope: Scope) -> list[Part]:
    model = result.rows[0].model
    if not (stored := _read(result.folder)):
        text = f"No layers: the run's {JSON_FILE} is missing or damaged. Run explain again."
        return [Statement(text, model=model, source=source)]
    found = shortener_for(scope.results).within(stored)  # while its paths are whole
    (a, b), every = found.cells, len(found.time.layers)
    answer = Statement(why(found), [f"A: {_described(a)}", f"B: {_described(b)}"], source=source)
    rest = [*_findings(found, every, every), listing("", [*_notes(found)])]
    return [_tagged(model, part) for part in (answer, *(p for each in rest for p in each.parts))]


def _read(folder: Path) -> Explanation | None:
    """The stored explanation, or None if its file is missing or damaged."""
    try:
        stored: Explanation = from_plain(Explanation, json.loads((folder / JSON_FILE).read_bytes()))
    except (OSError, TypeError, ValueError):
        return None
    return stored if len(stored.cells) == len(stored.time.totals) == 2 else None


def _tagged(model: str, part: Part) -> Part:
    """Tag the part with its model, by which the page's menu filters."""
    if isinstance(part, Table):
        return replace(part, lines=[replace(line, model=model) for line in part.lines])
    return part if isinstance(part, Chart) else replace(part, model=model)


def _causes(found: Explanation, slow: int) -> Iterator[tuple[float, str]]:
    def lost_ms(row: LayerRow) -> float:
        return row.times_ms[slow] - row.times_ms[1 - slow]

    for rows in grouped(found.time.layers, lambda row: row.operator):
        operator = rows[0].operator
        ms, worst = sum(map(lost_ms, rows)), max(rows, key=lost_ms)
        mine, theirs = worst.cells[slow], worst.cells[1 - slow]
        detail = f"most in {worst.name}: {_ms(lost_ms(worst))} ms" if len(rows) > 1 else operator
        if mine and theirs and len({mine.precision, theirs.precision} - {"unknown"}) == 2:
            detail += f", {mine.precision.upper()} against {theirs.precision.upper()}"
        where = f"{operator} layers and what is fused with them" if len(rows) > 1 else worst.name
        if len(rows) > 1 and not any(row.fused for row in rows):
            where = f"{operator} layers"
        yield ms, f"{_ms(ms)} ms in {where} ({detail})"
    slower, faster = found.time.totals[slow], found.time.totals[1 - slow]
    for ms, where in (
        (slower.layout_ms - faster.layout_ms, "in layout conversions"),
        (slower.precision_ms - faster.precision_ms, "in precision conversions"),
        (_own_outside_ms(found, slow) - _own_outside_ms(found, 1 - slow), "outside any layer"),
    ):
        yield ms, f"{_ms(ms)} ms {where}"


def _own_outside_ms(found: Explanation, cell: int) -> float:
    """The time outside any layer, less the profiler's bookkeeping between the layers."""
    totals, overhead = found.time.totals[cell], max(found.cells[cell].overhead, 1)
    return max(totals.outside_ms - totals.call_ms * (1 - 1 / overhead), 0)


def _described(side: Side) -> str:
    cell, status = side.cell, f" ({side.status}: {side.reason})" if side.reason else ""
    settings = f"batch {cell.batch}, {counted(cell.threads, 'thread')}"
    settings += "".join(f", {each.title} {each.figure(each.value)}" for each in side.scores)
    return f"{cell.engine} {cell.precision_name} on {cell.device}, {settings}{status}"


def _totals(found: Explanation) -> Table:
    (a, b), (first, second) = found.cells, found.time.totals
    lines = [
        {"time": "plain call (p50)", **_times(a.p50_ms, b.p50_ms, "share")},
        {"time": "profiled call", **_times(first.call_ms, second.call_ms, "share")},
    ]
    for label, a_ms, b_ms in (
        ("layers", first.layers_ms, second.layers_ms),
        ("layout conversions", first.layout_ms, second.layout_ms),
        ("precision conversions", first.precision_ms, second.precision_ms),
        ("outside any layer", first.outside_ms, second.outside_ms),
    ):
        shares = f"{a_ms / first.call_ms:.0%}", f"{b_ms / second.call_ms:.0%}"
        lines.append({"time": f"- {label}", **_times(a_ms, b_ms, "share", shares)})
    overheads = {"A share": f"{a.overhead - 1:+.0%}", "B share": f"{b.overhead - 1:+.0%}"}
    lines.append({"time": "the profiler's overhead", **overheads})
    return Table([*map(Line, lines)], ["time"], _HEADERS)


def _rows(title: str, rows: Sequence[LayerRow], most: int, typed: bool) -> Table:
    shown, rest = (rows, ()) if len(rows) <= most + 1 else (rows[:most], rows[most:])
    lines = []
    for row in shown:
        a_ms, b_ms = (share.ms if share else None for share in row.cells)
        ran_in = [share.precision.replace("unknown", "?") if share else "" for share in row.cells]
        names = {title: _label(row), "type": row.operator[:13] if typed else ""}
        lines.append(Line(names | _times(a_ms, b_ms, "in", ran_in)))
    if rest:
        a_ms, b_ms = (sum(row.times_ms[n] for row in rest) for n in (0, 1))
        lines.append(Line({title: f"({len(rest)} others)", **_times(a_ms, b_ms, "in")}))
    return Table(lines, (title, "type", "A in", "B in"), _HEADERS, foremost=_TIMES)


def _times(
    a_ms: float | None, b_ms: float | None, beside: str, texts: Sequence[str] = ("", "")
) -> dict[str, str]:
    """Each cell's time, with a text in the column `beside` it, and their difference."""
    return {
        "A ms": "-" if a_ms is None else _ms(a_ms),
        f"A {beside}": texts[0],
        "B ms": "-" if b_ms is None else _ms(b_ms),
        f"B {beside}": texts[1],
        "B-A ms": _change((b_ms or 0) - (a_ms or 0)),
    }


def _label(row: LayerRow) -> str:
    name = row.name.replace("\n", " ")
    prefix = os.path.commonprefix([name, *row.fused])  # noqa: RUF071
    shared = max(prefix.rfind("."), prefix.rfind("/")) + 1
    whole = " +".join([name, *(other[shared:] for other in row.fused)])
    if len(whole) <= _NAME_WIDTH:
        return whole
    return end_of(f"{name} +{len(row.fused)} more" if row.fused else name, _NAME_WIDTH)


def _notes(found: Explanation) -> Iterator[str]:
    for side, totals in zip(found.cells, found.time.totals, strict=True):
        outside = totals.outside_ms / totals.call_ms
        if outside > _TOLERANCE:
            causes = "copies, and the GPU waiting for launches"
            causes = "Python, the runtime and the profiler" if side.cell.device == "cpu" else causes
            yield f"{side.name} spends {outside:.0%} of its call outside any layer: {causes}"
        elif outside < -_TOLERANCE:
            yield f"the kernels of {side.name} overlap, and add up to {1 - outside:.0%} of its call"
        if side.overhead > 1 + _TOLERANCE:
            yield (
                f"the profiler slows {side.name} by {side.overhead - 1:.0%}, so its short layers "
                "look longer than they are. A larger --batch lessens that"
            )


def _ms(value: float) -> str:
    size = abs(value)
    text = "0" if size < 0.0005 else f"{size:.3f}" if size < 1 else figure(size)
    return f"-{text}" if value < 0 and text != "0" else text


def _change(ms: float) -> str:
    return f"+{_ms(ms)}" if ms >= 0.0005 else _ms(ms)


def _trace(found: Explanation) -> dict[str, Any]:
    """Both cells' typical calls in Chrome's trace format, which Perfetto opens."""
    cells = enumerate(zip(found.cells, found.time.totals, strict=True), 1)
    events = [event for pid, (side, totals) in cells for event in _track(pid, side.name, totals)]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _track(pid: int, name: str, totals: Totals) -> Iterator[dict[str, Any]]:
    """Lay the kernels end to end, in order, since not every profiler says when each began."""

    def span(label: str, category: str, start_ns: int, ns: int, **args: str) -> dict[str, Any]:
        times = {"ts": start_ns / 1e3, "dur": ns / 1e3}
        return {"name": label, "cat": category, "ph": "X", **where, **times, "args": args}

    where = {"pid": pid, "tid": pid}
    lengths_ns = [round(step.ms * 1e6) for step in totals.steps]
    call_ns, at_ns = max(round(totals.call_ms * 1e6), sum(lengths_ns)), 0
    yield {"name": "process_name", "ph": "M", **where, "args": {"name": name}}
    yield {"name": "thread_name", "ph": "M", **where, "args": {"name": "a typical call"}}
    yield span("call", "call", 0, call_ns)
    for step, ns in zip(totals.steps, lengths_ns, strict=True):
        label = step.layer or f"{step.converts} conversion"
        about = {"kernel": step.kernel, "operator": step.operator, "precision": step.precision}
        yield span(label, step.converts or "layer", at_ns, ns, **about)
        at_ns += ns
    if call_ns > at_ns:
        yield span("outside any layer", "outside", at_ns, call_ns - at_ns)
