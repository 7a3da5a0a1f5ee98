"""`module:function`: the one way in which users' code is run. Only workers load it."""

import importlib
import re
import sys
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

from infer_bench.config.source import MODULE_PREFIX
from infer_bench.core.errors import UsageError, one_line

# The Python API writes a callable as a module that unpickles it, named by what it computes.
_PICKLED = re.compile(r"(?:.*[/\\])?pickled_(?P<hash>[0-9a-f]{16})\.py:(?P<name>\w+)")


def pickled_file_name(fingerprint: str) -> str:
    return f"pickled_{fingerprint[:16]}.py"


def pickled_hash(reference: str) -> str | None:
    """The hash of a callable that the Python API was handed, or None for any other reference."""
    parts = _PICKLED.fullmatch(reference)
    return parts["hash"] if parts else None


def shown_name(reference: str) -> str:
    parts = _PICKLED.fullmatch(reference)
    return f"{MODULE_PREFIX}{parts['name']}" if parts else reference


def import_path(reference: str, current: Path = Path()) -> str:
    """The folder to import from: the file's own for `path/file.py:name`, else the current one."""
    module = reference.rpartition(":")[0]
    return str((current / module).resolve().parent if module.endswith(".py") else current.resolve())


def load(reference: str) -> Callable[..., Any]:
    module, _, name = reference.rpartition(":")
    sys.path.insert(0, import_path(reference))
    try:
        found = attrgetter(name)(importlib.import_module(module_name(module)))
    except Exception as error:
        raise UsageError(
            f"{reference} cannot be loaded ({type(error).__name__}: {one_line(error, 200)}). "
            "Give module:function, importable from the current folder, or file.py:function"
        ) from error
    if not callable(found):
        raise UsageError(f"{reference} is a {type(found).__name__}, not a function")
    return found


def module_name(module: str) -> str:
    return Path(module).stem if module.endswith(".py") else module
