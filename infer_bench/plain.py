"""Dataclasses to and from JSON values.

A worker may live in an environment that has only NumPy and its runtime, so this cannot come from
a validation library. Unknown keys are ignored and missing ones take their default, which lets
stored files gain fields.
"""

import dataclasses
import hashlib
import json
import types
from functools import cache
from pathlib import Path
from typing import Any, Union, get_args, get_origin, get_type_hints

_hints = cache(get_type_hints)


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


def from_plain(kind: Any, value: Any) -> Any:
    """Rebuild a value of the annotated type `kind`; TypeError if it has another form."""
    if type(value) is kind:
        return value
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        return from_plain(arguments[0], value)
    if origin is list and set(map(type, _expect(list, value))) <= {arguments[0]}:
        return value  # samples come by the million
    if origin in (list, tuple):
        return origin(from_plain(arguments[0], item) for item in _expect(list, value))
    if origin is dict:
        return {key: from_plain(arguments[1], item) for key, item in _expect(dict, value).items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = _hints(kind)
        given = _expect(dict, value).items()
        return kind(**{key: from_plain(hints[key], item) for key, item in given if key in hints})
    if kind is Path:
        return Path(_expect(str, value))
    if kind is float:
        return _expect((int, float), value)
    return _expect(kind, value) if kind in (int, str, bool) else value


def _expect(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{str(value)[:40]!r} is not of the expected type")
    return value
