"""Pickles users' code without the paths of its files, which hold their names and would ship."""

from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_PLACES = ("__file__", "__path__", "__cached__", "__spec__", "__loader__")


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


def _without_places(variables: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in variables.items() if name not in _PLACES}
