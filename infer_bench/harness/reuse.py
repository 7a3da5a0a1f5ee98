"""Probes and checks are kept in the cache, and serve again until what they depend on changes.

That can be known only for a built-in engine on the CPU, in this Python. A plug-in or a user's
function may read anything, and a GPU's driver and state are not in any file.
"""

import contextlib
import os
import site
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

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
from infer_bench.store.cache import ENGINES, KEEPSAKES

T = TypeVar("T")
Key = dict[str, Any] | None  # None for what must be done every time

NOTE = (
    "output checks were reused, with their load times and memory, since nothing that they depend "
    "on has changed. To repeat them, first run: infer-bench cache --prune checks"
)
_PROBES, _CHECKS = "probes", "checks"
_SET_BY_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES")


def find_probe(context: Context, engine: EngineSpec, target: Target) -> Probe | None:
    return _find(context, _PROBES, _probe_key(context, engine, target), Probe)


def keep_probe(context: Context, engine: EngineSpec, target: Target, probe: Probe) -> None:
    if probe.runtime:  # what was missing may be installed anywhere
        _keep(context, _PROBES, _probe_key(context, engine, target), probe)


def find_check(context: Context, built: BuiltCell, model: ModelRecord) -> Check | None:
    return _find(context, _CHECKS, _check_key(context, built, model), Check)


def keep_check(context: Context, built: BuiltCell, model: ModelRecord, check: Check) -> None:
    if not check.drift.fault:
        _keep(context, _CHECKS, _check_key(context, built, model), check)


def _probe_key(context: Context, engine: EngineSpec, target: Target) -> Key:
    if engine.python or target.device != "cpu" or not engines.is_built_in(engine.name):
        return None
    if engine.name not in context.installations:
        context.installations[engine.name] = _installation(engine.name)
    return {
        "engine": engine.name,
        "target": target,
        "machine": context.machine,
        "installation": context.installations[engine.name],
        "variables": {k: v for k, v in os.environ.items() if k not in _SET_BY_THE_SHELL},
    }


def _check_key(context: Context, built: BuiltCell, model: ModelRecord) -> Key:
    request, runtime = context.request, _probe_key(context, built.engine, built.job.target)
    runs_users_code = (
        request.scoring.function
        or is_function(request.scoring.head)
        or any(source.is_code for source in request.models)
    )
    if not runtime or runs_users_code or sampling.may_have_sensors(built.cell.device):
        return None
    return {
        "runtime": runtime,
        "cell": built.cell,
        "job": built.job,
        "artifact": [built.artifact.hash, built.recipe, built.build_s, built.quantizer_version],
        "model": model,
        "reference": built.reference,
        "scoring": request.scoring,
    }


def _find(context: Context, area: str, key: Key, kind: type[T]) -> T | None:
    stored = context.cache.find(*_place(area, key)) if key else None
    return from_plain(kind, stored.details) if stored else None


def _keep(context: Context, area: str, key: Key, result: object) -> None:
    if key:
        with contextlib.suppress(NotBuilt, StorageError):  # a dry run, or a read-only cache
            context.cache.get(*_place(area, key), lambda folder: result)


def _place(area: str, key: Key) -> tuple[str, str, dict[str, Any]]:
    """Only the key's hash is stored, since environment variables may hold secrets."""
    return f"{ENGINES}/{KEEPSAKES}/{area}", area, {"key": digest(key)}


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
