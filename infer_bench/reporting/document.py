"""What a section is made of. All text is plain; whatever shows it escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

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


@dataclass(frozen=True)
class Chart:
    """A colour may be a variable of page.css, such as `var(--ink)`. Text may hold line breaks.

    A trace that has a `name` is in the legend.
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


@dataclass(frozen=True)
class Line:
    entries: Sequence[Entry]
    model: str = ""
    tone: str = ""  # a status


@dataclass(frozen=True)
class Table:
    kind: ClassVar = "table"
    headers: Sequence[str]
    lines: Sequence[Line]
    words: int  # the first columns, which hold words; figures follow


@dataclass(frozen=True)
class Statement:
    kind: ClassVar = "statement"
    text: str
    details: Sequence[str] = ()
    tone: str = ""  # a status
    model: str = ""
    source: str = ""


@dataclass(frozen=True)
class Bullets:
    kind: ClassVar = "bullets"
    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    kind: ClassVar = "facts"
    title: str
    facts: dict[str, str] = field(default_factory=dict)
    command: str = ""


Part = Chart | Table | Statement | Bullets | Facts


@dataclass(frozen=True)
class Section:
    title: str
    lead: str  # how to read it
    parts: Sequence[Part]

    @property
    def cards(self) -> list[list[Chart]]:
        """Where charts are many, those of one title share a card, with a menu of their views."""
        charts = [part for part in self.parts if isinstance(part, Chart)]
        if len(charts) <= _MOST_SIDE_BY_SIDE:
            return [[chart] for chart in charts]
        cards: dict[tuple[str, str], list[Chart]] = {}
        for chart in charts:
            cards.setdefault((chart.caption.title, chart.caption.source), []).append(chart)
        return list(cards.values())
