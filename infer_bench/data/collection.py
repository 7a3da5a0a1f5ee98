"""What every kind of data set looks like before it is preprocessed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any


class Unreadable(Exception):
    """One item is damaged. It is named and counted, and the rest go on."""


@dataclass
class Collection:
    names: Sequence[str]
    read: Callable[[int], Any]  # a PIL image if `pictures`, else arrays by input name
    content: Callable[[int], bytes]  # what identifies an item
    pictures: bool
    labels: Sequence[str | None] | None = None  # as the user wrote them
    class_count: int | None = None  # where the data set itself fixes it
    notes: list[str] = field(default_factory=list)


def some_of(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
