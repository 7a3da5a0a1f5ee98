"""The conversion of dataclasses to and from JSON values, and the hashes of values and files.

A worker may live in an environment that has only NumPy and its runtime, so this cannot come from
a validation library. Unknown keys are ignored and missing ones take their default, which lets
stored files gain fields.
"""

import dataclasses
import enum
import hashlib
import json
import types
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, Union, get_args, get_origin, get_type_hints


class TextEnum(str, enum.Enum):
    """An enum that compares, prints and is stored as its text, like Python 3.11's StrEnum."""

    def __str__(self) -> str:
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not plain data")


def dumps(value: Any, **options: Any) -> str:
    return json.dumps(value, default=_encode, **options)


def to_plain(value: Any) -> Any:
    return json.loads(dumps(value))


def digest(value: Any) -> str:
    return hashlib.sha256(dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_hash(file: Path) -> str:
    hasher = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest()


def from_plain(kind: Any, value: Any) -> Any:
    """Rebuild a value of the annotated type `kind`, or raise TypeError or ValueError."""
    return value if type(value) is kind else _reader(kind)(value)


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """A reader is made once for each type, since a run holds turns by the ten thousand."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        optional, first = type(None) in arguments, next(a for a in arguments if a is not type(None))
        return lambda value: None if value is None and optional else from_plain(first, value)
    if origin in (list, tuple):
        return partial(_sequence, origin, arguments[0])
    if origin is dict:
        return lambda value: {
            k: from_plain(arguments[1], v) for k, v in _expect(dict, value).items()
        }
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return partial(_instance, kind, get_type_hints(kind))
    if isinstance(kind, type) and issubclass(kind, tuple):  # a NamedTuple, which is sent as a list
        return lambda value: kind(*_expect(list, value))
    if isinstance(kind, enum.EnumMeta):
        return kind
    if kind is Path:
        return lambda value: Path(_expect(str, value))
    if kind is float:
        return partial(_expect, (int, float))
    return partial(_expect, kind) if kind in (int, str, bool) else lambda value: value


def _sequence(origin: Any, kind: Any, value: Any) -> Any:
    if set(map(type, _expect(list, value))) <= {kind}:  # samples come by the million
        return origin(value)
    return origin(from_plain(kind, item) for item in value)


def _instance(kind: Any, hints: dict[str, Any], value: Any) -> Any:
    given = _expect(dict, value).items()
    return kind(**{key: from_plain(hints[key], item) for key, item in given if key in hints})


def _expect(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{str(value)[:40]!r} is not of the expected type")
    return value
