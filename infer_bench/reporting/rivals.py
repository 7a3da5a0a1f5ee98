"""The terminal's table for each group of rivals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from infer_bench.analysis.scores import task_scores
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row
from infer_bench.reporting import phrases
from infer_bench.reporting.document import Bullets, Fit, Line, Section, Table
from infer_bench.reporting.phrases import title
from infer_bench.reporting.text import counted

_FIT = Fit(spare=("p99 ms", "quiet ms", "SNR dB", "items/s", "mJ/item", "AP50"))
_FIT_FOR_LATENCY = Fit(spare=("p99 ms", "items/s", "quiet ms", "SNR dB", "mJ/item", "AP50"))


def sections(runs: Sequence[Sequence[Row]], for_latency: bool = True) -> Iterator[Section]:
    """Runs on one kind of machine, such as shards, come together. Times pair within a run only."""
    every = [rivals for rows in runs for rivals in grouped(rows, lambda row: row.cell.group)]
    machines = grouped(every, lambda rivals: rivals[0].machine)
    for rivals in (rivals for groups in machines for rivals in groups):
        where = f", on {rivals[0].machine}" if len(machines) > 1 else ""
        yield _section(rivals, where, _FIT_FOR_LATENCY if for_latency else _FIT)


def _section(rivals: list[Row], where: str, fit: Fit) -> Section:
    rows = sorted(rivals, key=lambda r: (not r.recommended, not r.is_ok, r.latency_ms or math.inf))
    lines = [
        Line({"cell": row.rival_name, **phrases.figures(row), "status": phrases.standing(row)})
        for row in rows
    ]
    named: dict[str, list[str]] = {}
    for row in rows:
        for remark in phrases.remarks(row):
            named.setdefault(remark, []).append(row.rival_name)
    footnotes = [f"{', '.join(names)}: {remark}" for remark, names in named.items()]
    if timed := next(filter(None, map(phrases.timed_sizes, rivals)), None):
        footnotes.append(f"timed on {timed}")
    if any(row.sizes_differ for row in rivals):
        fit = replace(fit, spare=("p99 ms", "p50 ms", *fit.spare[1:]))
    table = Table(lines, ("cell", "status"), fit=fit)
    if rivals[0].serves_raw_items:
        where += ", from raw items to answers"
    return Section(title(rivals[0]) + where + _checked_on(rivals), [table, Bullets(footnotes, "*")])


def _checked_on(rivals: list[Row]) -> str:
    row = next((row for row in rivals if row.evaluated), None)
    if not row:
        return ""
    text = f"; {counted(row.evaluated or 0, 'item')} against {phrases.reference_name(row)}"
    scores = [f"{s.title} {s.figure(s.reference)}" for s in task_scores(row)]
    if scores and row.guesses:
        scores.append("with assumed preprocessing")
    return f"{text} ({', '.join(scores)})" if scores else text
