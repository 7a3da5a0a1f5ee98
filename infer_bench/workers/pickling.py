"""Picklers of users' code that omit its files' paths, which hold users' names and would ship."""

import copyreg
import io
import os
import threading
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar

import cloudpickle

_PLACES = ("__file__", "__path__", "__cached__", "__spec__", "__loader__")
_LOCKS = (type(threading.Lock()), type(threading.RLock()))


class Pickler(cloudpickle.Pickler):
    """A function that reads `__file__` itself keeps it."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            bare = value.replace(co_filename=PurePath(value.co_filename).name)
            return self.dispatch_table[CodeType](bare)
        if isinstance(value, ModuleType):
            make, (name, *variables) = self.dispatch_table[ModuleType](value)
            return make, (name, *map(_without_places, variables))
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            shared_globals = reduced[1][1]
            for name in _PLACES:
                shared_globals.pop(name, None)
        return reduced


class TolerantPickler(Pickler):
    """A pickler that also takes what refuses to be pickled. It names none of our modules.

    A lock comes back as a new one, and a log file as the null device. Whatever else has no plain
    attributes comes back as a bare object, which fails when used, as None might not.
    """

    left_out: ClassVar[set[str]]  # the names of their types; a subclass gives the set to fill

    def reducer_override(self, value: Any) -> Any:
        reduced, kind = super().reducer_override(value), type(value)
        if reduced is not NotImplemented or isinstance(value, type | FunctionType):
            return reduced
        try:
            reducer = self.dispatch_table.get(kind)
            return reducer(value) if reducer else value.__reduce_ex__(self.proto)
        except Exception:  # each class refuses in its own way
            return self._stand_in(value)

    def _stand_in(self, value: Any) -> Any:
        kind = type(value)
        if kind in _LOCKS:
            return threading.RLock, ()
        if isinstance(value, io.IOBase) and str(getattr(value, "mode", ""))[:1] in ("w", "a", "x"):
            return open, (os.devnull, "w" if isinstance(value, io.TextIOBase) else "wb")
        if kind.__new__ is object.__new__ and hasattr(value, "__dict__"):
            return copyreg.__newobj__, (kind,), dict(vars(value))  # type: ignore[attr-defined]
        self.left_out.add(kind.__name__)
        return object, ()


def _without_places(variables: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in variables.items() if name not in _PLACES}
