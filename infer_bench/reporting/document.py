"""What a section is made of. All text is plain; whatever shows it escapes it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

from infer_bench.core.grouping import grouped

Plotly = dict[str, Any]  # a trace, an axis or a layout, as plotly.js takes it
_MOST_SIDE_BY_SIDE = 6


@dataclass(frozen=True)
class Caption:
    model: str  # for the page's filter
    title: str
    view: str = ""  # what tells it from other charts of the same title, such as the batch size
    source: str = ""  # the run, if there are several
    untrained: bool = False
    leads: bool = False  # is shown first among its views
    menu: Literal["", "all", "one"] = ""  # shown only while the filter is on all models, or on one


@dataclass(frozen=True)
class Chart:
    """A colour may be a variable of page.css, such as `var(--ink)`. Text may hold line breaks.

    Traces that have a `name` are in the legend, once for each name. In a chart of several models,
    a trace's `meta` names its model, for the page's filter. Only a trace with a `hovertext` answers
    a pointer.
    """

    kind: ClassVar = "chart"
    caption: Caption
    traces: list[Plotly]
    layout: Plotly
    height: int = 280

    def as_plotly(self) -> Plotly:
        return {"data": self.traces, "layout": self.layout | {"height": self.height}}


@dataclass(frozen=True)
class Entry:
    text: str
    order: float | None = None  # to sort by, where the text does not begin with it
    badges: tuple[str, ...] = ()  # statuses and the like, coloured by page.css
    aside: str = ""  # under the text on a narrow page, whose other columns are out of view

    def __bool__(self) -> bool:
        return bool(self.text or self.badges)


@dataclass(frozen=True)
class Line:
    entries: Mapping[str, str | Entry]  # by column
    model: str = ""
    tone: str = ""  # a status

    def entry(self, column: str) -> Entry:
        found = self.entries.get(column, "")
        return found if isinstance(found, Entry) else Entry(found)


@dataclass(frozen=True)
class Fit:
    """How a table narrows to a terminal: lesser columns give way, and the first one wraps."""

    spare: Sequence[str] = ()  # in the order in which they go
    wanted: int = 24  # for the first column; they go while it has less
    narrowest: int = 8


@dataclass(frozen=True)
class Table:
    kind: ClassVar = "table"
    lines: Sequence[Line]
    words: Collection[str]  # the columns that hold words; the others hold figures
    headers: Mapping[str, str] = field(default_factory=dict)  # where not the column's name
    fit: Fit | None = None
    foremost: Sequence[str] = ()  # the columns that follow the names on a narrow page
    repeats: Sequence[str] = ()  # columns that repeat others, for a narrow page alone

    @cached_property
    def columns(self) -> list[str]:
        names = dict.fromkeys(name for line in self.lines for name in line.entries)
        own = (name for name in names if name not in self.repeats)
        return [name for name in own if any(line.entry(name) for line in self.lines)]

    @property
    def names(self) -> list[str]:
        """The first columns, which say what a line is about."""
        return self.columns[: self.columns.index("cell") + 1 if "cell" in self.columns else 1]

    def header(self, column: str) -> str:
        return self.headers.get(column, column)


@dataclass(frozen=True)
class Statement:
    kind: ClassVar = "statement"
    text: str
    details: Sequence[str] = ()
    tone: str = ""  # a status, or `caption` for a table's
    model: str = ""
    source: str = ""


@dataclass(frozen=True)
class Bullets:
    kind: ClassVar = "bullets"
    items: Sequence[str]
    marker: str = "-"  # in a terminal
    model: str = ""


@dataclass(frozen=True)
class Facts:
    kind: ClassVar = "facts"
    title: str
    facts: dict[str, str] = field(default_factory=dict)
    command: str = ""
    model: str = ""


Part = Chart | Table | Statement | Bullets | Facts


@dataclass(frozen=True)
class Section:
    """A section with no parts is left out."""

    title: str
    parts: Sequence[Part]
    lead: str = ""  # how to read it, on the page

    @property
    def cards(self) -> list[list[Chart]]:
        """Where charts are many, those of one title share a card, with a menu of their views."""
        charts = [part for part in self.parts if isinstance(part, Chart)]
        if len(charts) <= _MOST_SIDE_BY_SIDE:
            return [[chart] for chart in charts]
        return grouped(charts, lambda chart: (chart.caption.title, chart.caption.source))


def listing(title: str, items: Sequence[str], marker: str = "-") -> Section:
    return Section(title, [Bullets(items, marker)] if items else [])


def prose(text: str) -> Section:
    return Section("", [Statement(text)])
