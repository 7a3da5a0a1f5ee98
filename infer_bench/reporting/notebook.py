"""Sections as HTML for a notebook's output. Charts and leads wait for the page.

It has no script and no style sheet: a notebook would strip the first, and share the second.
"""

import html
from collections.abc import Iterable

from infer_bench.reporting.document import Bullets, Facts, Part, Section, Statement, Table
from infer_bench.reporting.sharing import shared_sections
from infer_bench.reporting.text import printable

_NO_MATHS = "tex2jax_ignore mathjax_ignore"  # or a name with two dollar signs would be typeset


def render(sections: Iterable[Section]) -> str:
    body = "\n".join(_section(section) for section in shared_sections(sections) if section.parts)
    return f'<div class="{_NO_MATHS}">\n{body}\n</div>'


def _section(section: Section) -> str:
    heading = f"<p><strong>{_text(section.title)}</strong></p>" if section.title else ""
    return heading + "".join(map(_part, section.parts))


def _part(part: Part) -> str:
    match part:
        case Statement():
            return f"<p>{_text(part.text)}</p>{_list(part.details)}"
        case Bullets():
            marker = f"{part.marker} " if part.marker.endswith(":") else ""  # such as `A:`
            return _list(marker + item for item in part.items)
        case Table():
            return _table(part)
        case Facts():
            facts = _list(f"{name}: {text}" for name, text in part.facts.items())
            command = f"<pre>{_text(part.command)}</pre>" if part.command else ""
            return f"<p>{_text(part.title)}</p>{facts}{command}"
    return ""


def _table(table: Table) -> str:
    def row(tag: str, texts: Iterable[str]) -> str:
        sides = ("left" if name in table.words else "right" for name in table.columns)
        cells = (
            f'<{tag} style="text-align: {side}">{_text(text)}</{tag}>'
            for side, text in zip(sides, texts, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = row("th", map(table.header, table.columns))
    body = "".join(
        row("td", (line.entry(name).text for name in table.columns)) for line in table.lines
    )
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _list(items: Iterable[str]) -> str:
    listed = "".join(f"<li>{_text(item)}</li>" for item in items)
    return f"<ul>{listed}</ul>" if listed else ""


def _text(text: str) -> str:
    return html.escape(printable(text))
