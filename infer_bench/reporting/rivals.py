"""For the terminal: the best of each group of rivals, and then each group's table."""

import math
from collections.abc import Iterator, Sequence

from infer_bench.core.row import Row, grouped
from infer_bench.core.status import Status
from infer_bench.reporting import phrases
from infer_bench.reporting.document import Bullets, Fit, Line, Section, Statement, Table
from infer_bench.reporting.phrases import figure, title

_FIT = Fit(spare=("p99 ms", "SNR dB", "items/s", "mJ/item", "AP50"))


def sections(runs: Sequence[Sequence[Row]]) -> Iterator[Section]:
    """Runs on one kind of machine, such as shards, come together. Times pair within a run only."""
    every = [rivals for rows in runs for rivals in grouped(rows, lambda row: row.cell.group)]
    for groups in grouped(every, lambda rivals: rivals[0].machine):
        answers = [Statement(f"{title(rivals[0])}: {_answer(rivals)}") for rivals in groups]
        yield Section(f"Best on {groups[0][0].machine}", answers)
        yield from map(_section, groups)


def _answer(rivals: list[Row]) -> str:
    best = next((row for row in rivals if row.recommended), None)
    if not best:
        pending = any(row.status == Status.PENDING for row in rivals)
        return "not finished" if pending else "no cell can be recommended"
    level = [row.rival_name for row in rivals if row.tied_with_recommended and row is not best]
    text = f"{best.rival_name}, {figure(best.p50_ms)} ms"
    if best.max_rate:
        text = f"{best.rival_name}, {figure(best.max_rate)} requests a second"
    if best.baseline and not best.is_baseline and best.baseline not in level:
        text += f", {best.speedup:.2f}× {best.baseline}"
    if best.tied_with_recommended is None:
        return f"{text}; one block is too few to be sure"
    return f"{text}; a tie with {', '.join(level)}" if level else text


def _section(rivals: list[Row]) -> Section:
    rows = sorted(rivals, key=lambda r: (not r.recommended, not r.is_ok, r.p50_ms or math.inf))
    lines = [
        Line({"cell": row.rival_name, **phrases.figures(row), "status": phrases.standing(row)})
        for row in rows
    ]
    named: dict[str, list[str]] = {}
    for row in rows:
        for remark in phrases.remarks(row):
            named.setdefault(remark, []).append(row.rival_name)
    footnotes = [f"{', '.join(names)}: {remark}" for remark, names in named.items()]
    table = Table(lines, ("cell", "status"), fit=_FIT)
    return Section(_heading(rivals), [table, Bullets(footnotes, "*")])


def _heading(rivals: list[Row]) -> str:
    checked = next((row for row in rivals if row.evaluated), None)
    if not checked:
        return title(rivals[0])
    text = f"{title(checked)}; {checked.evaluated} items against {checked.reference}"
    if checked.top1_ref is not None:
        text += f" (top-1 {checked.top1_ref:.1%})"
    if checked.metric_ref is None or checked.metric_name == "cosine":
        return text
    if checked.metric_title:
        return f"{text} ({checked.metric_title} {checked.metric_ref:.3f})"
    return f"{text} (metric {checked.metric_ref:.4g})"
