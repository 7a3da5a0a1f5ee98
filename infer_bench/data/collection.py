"""What every kind of data set looks like before it is preprocessed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from infer_bench.core.task import TaskKind

if TYPE_CHECKING:
    from infer_bench.data.instances import Instances

PICTURES, TEXTS, ARRAYS = "pictures", "texts", "arrays"


@dataclass(frozen=True)
class Quantities:
    values: tuple[float, ...]


# As the user wrote it; a tuple if an item may have several classes.
Label = str | tuple[str, ...] | Quantities | None


class Unreadable(Exception):
    """One item is damaged. It is named and counted, and the rest go on."""


@dataclass(frozen=True)
class Annotations:
    """The labels of all items. `read` gives an item's target, or None if it has none.

    Detection: rows of x1, y1, x2, y2 in shares of the upright picture, class, and 1 for a crowd.
    Segmentation: each pixel's class. Multi-label: the item's classes. Regression: its numbers.
    Similarity and ranking: its group's number, 1 if it is the group's query, and its grade.
    """

    kind: TaskKind | None = None  # None if there are no labels
    read: Callable[[int], np.ndarray | None] = lambda index: None
    classes: tuple[str, ...] = ()
    class_ids: tuple[int, ...] = ()  # COCO's category ids
    indices: np.ndarray | None = None  # a classification has these in place of targets
    instances: "Instances | None" = None  # if they are to be scored


@dataclass
class Collection:
    names: Sequence[str]
    read: Callable[[int], Any]  # a PIL image, a text, or arrays by input name
    content: Callable[[int], bytes]  # what identifies an item
    kind: str  # PICTURES, TEXTS or ARRAYS
    labels: Sequence[Label] | None = None
    class_count: int | None = None  # where the data set itself fixes it
    notes: list[str] = field(default_factory=list)
    annotations: Annotations | None = None
    folder: Path | None = None  # where `names` are, if they are picture files
    unread_texts: tuple[str, ...] = ()  # the headings of further columns of text
    guesses: dict[str, str] = field(default_factory=dict)  # by the flag that settles each
    groups: Sequence[int] | None = None  # of each item. A group is scored as one, so is never split


def some_of(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
