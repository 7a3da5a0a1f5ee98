"""Runs as Markdown, for a pull request: the verdict in view, and what is long folded away."""

import html
import re
from collections.abc import Iterator, Sequence

from infer_bench.analysis.result import Result
from infer_bench.reporting.document import Bullets, Entry, Facts, Part, Section, Statement, Table
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import caveats, cells, provenance, rescue, verdict
from infer_bench.reporting.sharing import shared_results, shared_sections, shortener_for
from infer_bench.reporting.text import printable
from infer_bench.store.ledger import sealed

OPENING = "<!-- infer-bench report -->"
_MOST_LINES_IN_VIEW = 30
_SECTIONS = (rescue.section, cells.section, caveats.not_run, caveats.unsound, caveats.warnings)


def render(results: Sequence[Result]) -> str:
    shortener = shortener_for(results)
    scope = Scope(shared_results(results, shortener))
    makers = (verdict.section, *_SECTIONS, provenance.section)
    first, *others, setup = shortener.within([make(scope) for make in makers])
    pieces = [OPENING, "## infer-bench", _text(first.lead), _body(first)]
    pieces += filter(None, map(_titled, others))
    return sealed("\n\n".join([*pieces, _folded(setup), ""]))


def render_sections(opening: str, first: Section, *others: Section) -> str:
    """Another command's answer, whose first section has the verdict for its title."""
    first, *rest = shared_sections([first, *others])
    verdict = f"**{_text(first.title)}**" if first.title else ""
    pieces = [opening, verdict, _body(first), *map(_titled, rest)]
    return "\n\n".join(filter(None, pieces)) + "\n"


def _titled(section: Section) -> str:
    body = _body(section)
    if body.count("\n") > _MOST_LINES_IN_VIEW:
        return _folded(section)
    return f"### {_text(section.title)}\n\n{body}" if body and section.title else body


def _folded(section: Section) -> str:
    title = html.escape(printable(" ".join(section.title.split())))
    return f"<details><summary>{title}</summary>\n\n{_body(section)}\n\n</details>"


def _body(section: Section) -> str:
    return "\n\n".join("\n".join(_lines(part)) for part in section.parts)


def _lines(part: Part) -> Iterator[str]:
    match part:
        case Statement():
            source = f" ({_text(part.source)})" if part.source else ""
            yield f"**{_text(part.text)}**{source}"
            yield from _lines(Bullets(part.details))
        case Bullets():
            yield from (f"- {_text(item)}" for item in part.items)
        case Table():
            yield _row([_text(part.header(name)) for name in part.columns])
            yield _row(["---" if name in part.words else "--:" for name in part.columns])
            for line in part.lines:
                yield _row([_entry(line.entry(name)) for name in part.columns])
        case Facts():
            yield f"**{_text(part.title)}**"
            yield from _lines(Bullets([f"{name}: {text}" for name, text in part.facts.items()]))
            fence = "```" + max(re.findall("`+", part.command), key=len, default="")
            yield from ("", f"{fence}sh", printable(part.command), fence)


def _row(entries: Sequence[str]) -> str:
    return f"| {' | '.join(entries)} |"


def _entry(entry: Entry) -> str:
    badges = [badge if badge == "ok" else f"**{badge}**" for badge in entry.badges]
    return " ".join(filter(None, [_text(entry.text), *badges]))


def _text(text: str) -> str:
    """The text on one line, with nothing that Markdown would act on."""
    plain = re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(" ".join(text.split())))
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+]))", r"\1\\", plain)
