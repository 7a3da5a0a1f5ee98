"""Sections as text for a terminal. Charts and leads wait for the page."""

import textwrap
from collections.abc import Iterable, Iterator

from infer_bench.reporting.document import Bullets, Facts, Fit, Part, Section, Statement, Table
from infer_bench.reporting.text import WIDTH, paragraph, printable

_GAP = 2  # between columns


def render(sections: Iterable[Section]) -> str:
    texts = ("\n".join(_section(section)) for section in sections if section.parts)
    return printable("\n\n".join(filter(None, texts)))


def _section(section: Section) -> Iterator[str]:
    if section.title:
        yield paragraph(section.title)
    for part in section.parts:
        yield from _lines(part, "  " if section.title else "")


def _lines(part: Part, indent: str) -> Iterator[str]:
    match part:
        case Statement():
            yield paragraph(part.text, indent)
            yield from _lines(Bullets(part.details), f"{indent}  ")
        case Bullets():
            yield from (paragraph(item, f"{indent}{part.marker} ") for item in part.items)
        case Table():
            yield from ((indent + line).rstrip() for line in _table(part, WIDTH - len(indent)))
        case Facts():
            if part.title:
                yield paragraph(part.title, indent)
            width = max(map(len, part.facts), default=0) + _GAP
            yield from (paragraph(text, indent + n.ljust(width)) for n, text in part.facts.items())
            if part.command:  # not wrapped, so that it can be copied
                yield f"{indent}  {part.command}"


def _table(table: Table, width: int) -> list[str]:
    from tabulate import tabulate

    columns = {
        name: [table.header(name), *(line.entry(name).text for line in table.lines)]
        for name in table.columns
    }
    if not columns:
        return []
    if table.fit:
        _narrow(columns, table.fit, width)
    align = ["left" if name in table.words else "right" for name in columns]
    lines = list(zip(*columns.values(), strict=True))
    return tabulate(lines, tablefmt="plain", disable_numparse=True, colalign=align).split("\n")


def _narrow(columns: dict[str, list[str]], fit: Fit, width: int) -> None:
    first = next(iter(columns))

    def room() -> int:
        return width - sum(_width(columns[name]) + _GAP for name in columns if name != first)

    for spare in fit.spare:
        if room() < min(_width(columns[first]), fit.wanted):
            columns.pop(spare, None)
    columns[first] = [textwrap.fill(name, max(room(), fit.narrowest)) for name in columns[first]]


def _width(texts: list[str]) -> int:
    return max(len(line) for text in texts for line in text.split("\n"))
