"""`cache`: the entries of models/ and engines/, chosen, shown and deleted."""

import shutil
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from infer_bench.core.errors import UsageError
from infer_bench.harness.context import alone
from infer_bench.reporting.document import Line, Section, Table, prose
from infer_bench.reporting.progress import Progress
from infer_bench.reporting.text import megabytes
from infer_bench.store.inventory import Item, items


def choose(workdir: Path, names: Sequence[str], unused_days: float) -> list[Item]:
    if not workdir.is_dir():
        raise UsageError(f"--workdir {workdir} is not a folder. Check the path")
    patterns = [*names, *(f"{name}-*" for name in names)] if names else ["*"]
    return [
        item
        for item in items(workdir)
        if any(fnmatch(item.folder.name.lower(), pattern.lower()) for pattern in patterns)
        and (item.leftover or item.unused_days >= unused_days)
    ]


def prune(chosen: Sequence[Item]) -> None:
    with alone(Progress()):  # a running sweep may need them
        for item in (item for item in chosen if item.folder.exists()):
            shutil.rmtree(item.folder)


def sections(chosen: Sequence[Item], pruned: bool) -> list[Section]:
    total = f"{len(chosen)} entries, {megabytes(sum(item.size_mb for item in chosen))}"
    ending = f"Deleted {total}" if pruned else f"{total}. To free space, see: cache --help"
    return [Section("", [Table([*map(_line, chosen)], ["entry"])]), prose(ending)]


def _line(item: Item) -> Line:
    size, days = megabytes(item.size_mb), f"{item.unused_days:.0f}"
    return Line({"entry": str(item.folder), "size": size, "days unused": days})
