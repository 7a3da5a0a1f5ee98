"""Probes and checks are kept in the cache, and serve again until what they depend on changes.

That can be known only for a built-in engine on the CPU, in this Python. A plug-in or a user's
function may read anything, and a GPU's driver and state are not in any file.
"""

import contextlib
import os
import site
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, TypeVar

from infer_bench import engines
from infer_bench.core.cell import EngineSpec
from infer_bench.core.errors import NotBuilt, StorageError
from infer_bench.core.records import Check, ModelRecord
from infer_bench.core.serialization import digest, from_plain
from infer_bench.core.task import is_function
from infer_bench.engines.base import Target
from infer_bench.harness.context import Context
from infer_bench.measure.bench import Probe
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.sensors import sampling
from infer_bench.store.cache import ENGINES, KEEPSAKES, Cache

T = TypeVar("T")

NOTE = (
    "output checks were reused, with their load times and memory, since nothing that they depend "
    "on has changed. To repeat them, first run: infer-bench cache --prune checks"
)
_SET_BY_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES")


@dataclass(frozen=True)
class Entry(Generic[T]):
    """The place in the cache for one result. Without a key, it must be found anew every time."""

    cache: Cache
    area: str
    kind: type[T]
    key: dict[str, Any] | None

    def find(self) -> T | None:
        stored = self.cache.find(*self._place()) if self.key else None
        return from_plain(self.kind, stored.details) if stored else None

    def keep(self, result: T) -> None:
        if self.key:
            with contextlib.suppress(NotBuilt, StorageError):  # a dry run, or a read-only cache
                self.cache.get(*self._place(), lambda folder: result)

    def _place(self) -> tuple[str, str, dict[str, Any]]:
        """Only the key's hash is stored, since environment variables may hold secrets."""
        return f"{ENGINES}/{KEEPSAKES}/{self.area}", self.area, {"key": digest(self.key)}


def probe_entry(context: Context, engine: EngineSpec, target: Target) -> Entry[Probe]:
    if engine.python or target.device != "cpu" or not engines.is_built_in(engine.name):
        return Entry(context.cache, "probes", Probe, None)
    if engine.name not in context.installations:
        context.installations[engine.name] = _installation(engine.name)
    key = {
        "engine": engine.name,
        "target": target,
        "machine": context.machine,
        "installation": context.installations[engine.name],
        "variables": {k: v for k, v in os.environ.items() if k not in _SET_BY_THE_SHELL},
    }
    return Entry(context.cache, "probes", Probe, key)


def check_entry(
    context: Context, built: BuiltCell, model: ModelRecord, preprocessing: str = ""
) -> Entry[Check]:
    request, runtime = context.request, probe_entry(context, built.engine, built.job.target).key
    runs_users_code = (
        request.scoring.function
        or is_function(request.scoring.head)
        or any(source.is_code for source in request.models)
    )
    if not runtime or runs_users_code or sampling.may_have_sensors(built.cell.device):
        return Entry(context.cache, "checks", Check, None)
    key = {
        "runtime": runtime,
        "cell": built.cell,
        "job": built.job,
        "artifact": [built.artifact.hash, built.recipe, built.build_s, built.quantizer_version],
        "model": model,
        "reference": built.reference,
        "scoring": request.scoring,
        "preprocessing": preprocessing,
    }
    return Entry(context.cache, "checks", Check, key)


def _installation(engine: str) -> str:
    """A hash of the installed packages' names, and of our own and the runtime's files."""
    packages = {"infer_bench", *(n.partition(".")[0] for n in engines.named(engine).slow_imports)}
    specs = filter(None, map(find_spec, sorted(packages)))
    folders = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
    sites = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    installed = [each.name for folder in sites for each in folder.glob("*-info")]
    return digest([sorted(installed), sorted(file for each in folders for file in _files(each))])


def _files(folder: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(folder):
        if not entry.is_dir(follow_symlinks=False):
            stat = entry.stat(follow_symlinks=entry.is_file())  # a link may be broken
            yield entry.path, stat.st_size, stat.st_mtime_ns
        elif entry.name != "__pycache__":
            yield from _files(entry.path)
