"""The stored format of what a run keeps of each evaluated item, by which two runs are paired.

Every text field here is an array that `pack` made. Its entries are in the order of `Items`.
"""

import base64
import io
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MOST_BYTES = 2**30  # of one array


@dataclass(frozen=True)
class Items:
    keys: str  # a hash of each item's content, before any preprocessing
    names: str
    labels: str  # each one's class, or the checksum of its boxes, mask or classes; -1 for none
    classes: tuple[str, ...] = ()  # names, by the model's class index


@dataclass(frozen=True)
class ItemAnswers:
    checksums: str  # of each item's outputs
    classes: str | None = None  # a classifier's answers
    agreed: str | None = None  # whether each is the reference's
    reference_classes: str | None = None


@dataclass(frozen=True)
class ItemTallies:
    """What a built-in metric needs of each item: see `tasks/tallies.py`."""

    rows: str  # the rows of one item after another
    lengths: str  # how many rows each item has; -1 if it is not scored


@dataclass(frozen=True)
class ClassCount:
    """The right answers in one class. A detector's are the objects that it finds."""

    index: int  # the model's class index
    items: int  # how many items have the class in their labels
    reference_right: int
    right: int


def pack(array: np.ndarray) -> str:
    """Encode a `.npy` file, deflated, in base64. A table goes by column, which deflates better."""
    stream = io.BytesIO()
    np.save(stream, np.asfortranarray(array), allow_pickle=False)
    return base64.b64encode(zlib.compress(stream.getvalue())).decode()


def unpack(text: str) -> np.ndarray:
    """Raise ValueError if the text is damaged."""
    try:
        content = zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BYTES)
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (zlib.error, EOFError, MemoryError) as error:
        raise ValueError(str(error)) from error


def pack_names(names: Sequence[str]) -> str:
    return pack(np.frombuffer(json.dumps(names).encode(), "u1"))


def unpack_names(text: str) -> list[str]:
    return [str(name) for name in json.loads(unpack(text).tobytes())]
