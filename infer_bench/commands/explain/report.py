"""An explanation for the terminal: the times by layer, the errors, and why one cell is slower."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from infer_bench.commands.explain import errors_report
from infer_bench.commands.explain.layer_times import Row, Share
from infer_bench.commands.explain.workflow import Explanation
from infer_bench.reporting.phrases import figure
from infer_bench.reporting.text import paragraph, printable, table

_LAYERS, _OPERATORS, _NAME_WIDTH = 12, 8, 44
_LETTERS = "AB"
_PARTS = {
    "layers": "layers_ms",
    "layout conversions": "layout_ms",
    "precision conversions": "precision_ms",
    "outside any layer": "outside_ms",
}
_TRUSTED = 0.15  # how far the kernels may be from the call, and the profiled call from the plain
_WORTH_NAMING = 0.15  # of the gap


def render(found: Explanation) -> str:
    sections = [
        _heading(found),
        _totals(found),
        _rows("operator type", found.time.operators, _OPERATORS),
        _rows("layer", found.time.layers, _LAYERS),
        *_errors(found),
        "\n".join(paragraph(note, "note: ") for note in _notes(found)),
        paragraph(why(found)),
    ]
    return printable("\n\n".join(filter(None, sections)))


def why(found: Explanation) -> str:
    """The claim rests on the plain calls. The profile only says where the time went."""
    ratio, names = found.ratio, [side.name for side in found.cells]
    if ratio.low is None or ratio.high is None:
        return (
            f"One block cannot tell which is slower: {names[1]} took {ratio.value:.2f} times as "
            f"long as {names[0]}, with no interval. Give --blocks 4 or more."
        )
    if ratio.low <= 1 <= ratio.high:
        return (
            f"A tie: {names[1]} takes {ratio.value:.2f} times as long as {names[0]} "
            f"(95% interval {ratio.low:.2f}-{ratio.high:.2f}), so neither is shown to be slower."
        )
    slow = int(ratio.value > 1)
    low, value, high = sorted(x if slow else 1 / x for x in (ratio.low, ratio.value, ratio.high))
    claim = (
        f"{names[slow]} takes {value:.2f} times as long as {names[1 - slow]} "
        f"(95% interval {low:.2f}-{high:.2f})"
    )
    causes = sorted(_causes(found, slow), reverse=True)
    gap_ms = sum(ms for ms, _ in causes)
    plain_gap_ms = found.cells[1 - slow].p50_ms * (value - 1)
    if not 1 / 3 < gap_ms / plain_gap_ms < 3:
        return f"{claim}, but the profiles do not show that gap, and so cannot say why."
    named = [
        text for n, (ms, text) in enumerate(causes[:3]) if not n or ms > _WORTH_NAMING * gap_ms
    ]
    return f"{claim}: of a gap of {_ms(gap_ms)} ms in the profiles, it loses {_and(named)}."


def _causes(found: Explanation, slow: int) -> Iterator[tuple[float, str]]:
    def lost_ms(row: Row) -> float:
        return row.times_ms[slow] - row.times_ms[1 - slow]

    by_type = defaultdict(list)
    for row in found.time.layers:
        by_type[row.operator].append(row)
    for operator, rows in by_type.items():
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
    """Less the profiler's bookkeeping, which is done between the layers."""
    totals, overhead = found.time.totals[cell], max(found.cells[cell].overhead, 1)
    return max(totals.outside_ms - totals.call_ms * (1 - 1 / overhead), 0)


def _heading(found: Explanation) -> str:
    lines = []
    for letter, side in zip(_LETTERS, found.cells, strict=True):
        cell, status = side.cell, f" ({side.status}: {side.reason})" if side.reason else ""
        settings = f"batch {cell.batch}, {cell.threads} thread{'s' * (cell.threads > 1)}"
        where = f"{cell.engine} {cell.precision} on {cell.device}"
        lines.append(paragraph(f"{where}, {settings}{status}", f"  {letter}: "))
    return "\n".join([found.model, *lines])


def _totals(found: Explanation) -> str:
    def row(label: str, first: float, second: float, *extra: str) -> list[str]:
        extra = extra or ("", "")
        return [label, _ms(first), extra[0], _ms(second), extra[1], _change(second - first)]

    totals, (a, b) = found.time.totals, found.cells
    rows = [
        row("plain call (p50)", a.p50_ms, b.p50_ms),
        row("profiled call", totals[0].call_ms, totals[1].call_ms),
    ]
    for label, field in _PARTS.items():
        first, second = (getattr(each, field) for each in totals)
        shares = (f"{getattr(each, field) / each.call_ms:.0%}" for each in totals)
        rows.append(row(f"- {label}", first, second, *shares))
    overheads = [f"{side.overhead - 1:+.0%}" for side in found.cells]
    rows.append(["the profiler's overhead", "", overheads[0], "", overheads[1], ""])
    return _table(["time", "A ms", "", "B ms", "", "B-A ms"], rows, (0,))


def _rows(title: str, rows: Sequence[Row], most: int) -> str:
    def columns(share: Share | None) -> list[str]:
        return [_ms(share.ms), share.precision.replace("unknown", "?")] if share else ["-", ""]

    shown, rest = (rows, ()) if len(rows) <= most + 1 else (rows[:most], rows[most:])
    lines = []
    for row in shown:
        first, second = row.times_ms
        kind = row.operator[:13] if title == "layer" else ""
        cells = [text for share in row.cells for text in columns(share)]
        lines.append([_label(row), kind, *cells, _change(second - first)])
    if rest:
        first, second = (sum(row.times_ms[n] for row in rest) for n in (0, 1))
        others = f"({len(rest)} others)"
        lines.append([others, "", _ms(first), "", _ms(second), "", _change(second - first)])
    headers = [title, "type" if title == "layer" else "", "A ms", "in", "B ms", "in", "B-A ms"]
    return _table(headers, lines, (0, 1, 3, 5))


def _table(headers: list[str], rows: list[list[str]], left: tuple[int, ...]) -> str:
    return "\n".join(line.rstrip() for line in table(headers, rows, left).splitlines())


def _label(row: Row) -> str:
    """`layer1.0.conv2 +add +act2`, as far as there is room."""
    name = row.name.replace("\n", " ")
    prefix = os.path.commonprefix([name, *row.fused])  # noqa: RUF071
    shared = max(prefix.rfind("."), prefix.rfind("/")) + 1
    whole = " +".join([name, *(other[shared:] for other in row.fused)])
    if len(whole) <= _NAME_WIDTH:
        return whole
    short = f"{name} +{len(row.fused)} more" if row.fused else name
    return short if len(short) <= _NAME_WIDTH else "…" + short[1 - _NAME_WIDTH :]


def _errors(found: Explanation) -> Iterator[str]:
    for side in found.cells:
        if side.errors:
            yield errors_report.render(side.errors, f"The error of {side.name}")
        elif side.why_no_errors:
            yield paragraph(f"No errors by layer for {side.name}: {side.why_no_errors}")


def _notes(found: Explanation) -> Iterator[str]:
    for side, totals in zip(found.cells, found.time.totals, strict=True):
        outside = totals.outside_ms / totals.call_ms
        if outside > _TRUSTED:
            causes = "copies, and the GPU waiting for launches"
            causes = "Python, the runtime and the profiler" if side.cell.device == "cpu" else causes
            yield f"{side.name} spends {outside:.0%} of its call outside any layer: {causes}"
        elif outside < -_TRUSTED:
            yield f"the kernels of {side.name} overlap, and add up to {1 - outside:.0%} of its call"
        if side.overhead > 1 + _TRUSTED:
            yield (
                f"the profiler slows {side.name} by {side.overhead - 1:.0%}, so its short layers "
                "look longer than they are. A larger --batch lessens that"
            )
    yield from found.notes


def _ms(value: float) -> str:
    size = abs(value)
    text = "0" if size < 0.0005 else f"{size:.3f}" if size < 1 else figure(size)
    return f"-{text}" if value < 0 and text != "0" else text


def _change(ms: float) -> str:
    return f"+{_ms(ms)}" if ms >= 0.0005 else _ms(ms)


def _and(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
