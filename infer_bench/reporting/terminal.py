"""A run as a table: the answer first, then each contest, then what to bear in mind."""

import math
import textwrap
from collections.abc import Sequence

from infer_bench.analysis.summary import rival_name
from infer_bench.core.row import Row
from infer_bench.core.status import Status
from infer_bench.reporting import phrases
from infer_bench.reporting.phrases import COLUMNS, GROUP_AXES, figure, heading, merged, title
from infer_bench.reporting.text import WIDTH, paragraph, printable, table

_NAME_WIDTH = 24


def render(runs: Sequence[list[Row]], cautions: Sequence[str], more: Sequence[str] = ()) -> str:
    """Runs on the same kind of machine, such as the shards of a sweep, share one table."""
    machines: dict[str, dict[tuple[object, ...], list[Row]]] = {}
    for number, rows in enumerate(runs):
        for row in rows:
            contest = (
                number,
                *(row[axis] for axis in GROUP_AXES),
            )  # times pair within one run only
            machines.setdefault(row.machine, {}).setdefault(contest, []).append(row)
    sections = []
    for machine, contests in machines.items():
        answers = [paragraph(f"{title(c[0])}: {_answer(c)}", "  ") for c in contests.values()]
        sections += ["\n".join([paragraph(f"Best on {machine}"), *answers])]
        sections += [_contest(rivals) for rivals in contests.values()]
    sections += more
    if cautions:
        notes = merged(cautions, {row.model for rows in runs for row in rows})
        sections.append("\n".join(["Notes", *(paragraph(text, "  - ") for text in notes)]))
    return printable("\n\n".join(sections) or "The run stopped before it had a plan.")


def _answer(rivals: list[Row]) -> str:
    best = next((row for row in rivals if row.recommended), None)
    if not best:
        pending = any(row.status == Status.PENDING for row in rivals)
        return "not finished" if pending else "no cell can be recommended"
    level = [rival_name(r) for r in rivals if r.tied_with_recommended and r is not best]
    text = f"{rival_name(best)}, {figure(best.p50_ms)} ms"
    if best.max_rate:
        text = f"{rival_name(best)}, {figure(best.max_rate)} requests a second"
    if best.baseline and best.baseline != rival_name(best) and best.baseline not in level:
        text += f", {best.speedup:.2f}× {best.baseline}"
    if best.tied_with_recommended is None:
        return f"{text}; one block is too few to be sure"
    return f"{text}; a tie with {', '.join(level)}" if level else text


def _contest(rivals: list[Row]) -> str:
    ordered = sorted(rivals, key=lambda row: (row.status != Status.OK, row.p50_ms or math.inf))
    ordered.sort(key=lambda row: not row.recommended)
    columns = {name: [show(row) for row in ordered] for name, show in COLUMNS.items()}
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    lines = _fitted(columns)
    footnotes: dict[str, list[str]] = {}
    for row in ordered:
        for remark in phrases.remarks(row):
            footnotes.setdefault(remark, []).append(rival_name(row))
    remarks = [paragraph(f"{', '.join(who)}: {text}", "  * ") for text, who in footnotes.items()]
    return "\n".join([paragraph(heading(rivals)), textwrap.indent(lines, "  "), *remarks])


def _fitted(columns: dict[str, list[str]]) -> str:
    """Where room is short, long names wrap and the lesser columns give way."""

    def room() -> int:
        figures = (max(map(len, [name, *columns[name]])) + 2 for name in columns if name != "cell")
        return WIDTH - 2 - sum(figures)

    for spare in ("p99 ms", "SNR dB", "items/s", "mJ/item"):
        if room() < min(max(map(len, columns["cell"])), _NAME_WIDTH):
            columns.pop(spare, None)
    columns["cell"] = [textwrap.fill(name, max(room(), 8)) for name in columns["cell"]]
    return table(list(columns), list(zip(*columns.values(), strict=True)), (0, len(columns) - 1))
