"""Show what models/ and engines/ hold, and prune it. Runs are never touched."""

import argparse
import shutil
from fnmatch import fnmatch

from infer_bench.cli.arguments import add_flags, given
from infer_bench.commands.request import parse
from infer_bench.config import flags
from infer_bench.core.errors import UsageError
from infer_bench.reporting.text import megabytes, printable, table

_STALE_DAYS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only entries that start so, such as resnet18")
    add(
        "--prune",
        action="store_true",
        help=f"delete those chosen (default: leftovers, and all unused for {_STALE_DAYS} days)",
    )
    add("--unused-days", type=float, metavar="N", help="only entries unused for this long")
    add("--all", action="store_true", help="every entry")
    add_flags(parser, {"places": {"workdir": flags.FLAGS["workdir"]}})


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.commands.sweep.context import alone
    from infer_bench.reporting.progress import Progress
    from infer_bench.store.inventory import items

    workdir, days = parse(given(arguments)).workdir, arguments.unused_days
    if not workdir.is_dir():
        raise UsageError(f"--workdir {workdir} is not a folder. Check the path")
    if days is None:
        days = _STALE_DAYS if arguments.prune and not (arguments.names or arguments.all) else 0
    patterns = [f"{name.lower()}-*" for name in arguments.names] + arguments.names or ["*"]
    chosen = [
        item
        for item in items(workdir)
        if any(fnmatch(item.folder.name.lower(), pattern.lower()) for pattern in patterns)
        and (item.leftover or item.unused_days >= days)
    ]
    if arguments.prune:
        with alone(Progress()):  # a running sweep may need them
            for item in (item for item in chosen if item.folder.exists()):
                shutil.rmtree(item.folder)
    rows = [(str(i.folder), megabytes(i.size_mb), f"{i.unused_days:.0f}") for i in chosen]
    if rows:
        print(printable(table(("entry", "size", "days unused"), rows)), end="\n\n")
    total = f"{len(rows)} entries, {megabytes(sum(item.size_mb for item in chosen))}"
    print(f"Deleted {total}" if arguments.prune else f"{total}. To free space, see: cache --help")
    return 0
