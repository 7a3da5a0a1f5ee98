"""Show what models/ and engines/ hold, and prune it. Runs are never touched."""

import argparse

from infer_bench.cli.arguments import add_flags, given
from infer_bench.config.command_flags import WORKDIR_GROUP
from infer_bench.harness.request import parse
from infer_bench.reporting import terminal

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
    add_flags(parser, WORKDIR_GROUP)


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.commands import cache

    workdir, days = parse(given(arguments)).workdir, arguments.unused_days
    if days is None:
        days = _STALE_DAYS if arguments.prune and not (arguments.names or arguments.all) else 0
    chosen = cache.choose(workdir, arguments.names, days)
    if arguments.prune:
        cache.prune(chosen)
    print(terminal.render(cache.sections(chosen, arguments.prune)))
    return 0
