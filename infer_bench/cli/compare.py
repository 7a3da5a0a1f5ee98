"""What changed between two runs, or two sides of one run. With a limit, a gate for CI."""

import argparse
import sys
from pathlib import Path

from infer_bench.cli.arguments import add_flags, given
from infer_bench.config.command_flags import COMPARE_GROUPS
from infer_bench.reporting import terminal

_FORMATS = ("text", "markdown", "json")
_OPENING = "<!-- infer-bench compare -->"  # by which a CI job finds its earlier comment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base_run", type=Path, metavar="BASE", help="a run's folder or name")
    add("new_run", type=Path, metavar="NEW", nargs="?", help="another; or give --base and --new")
    add(
        "--base",
        metavar="NAME",
        help="within one run: the engine, label, quantiser, precision or variant to beat. "
        "`original` is the model itself. Combine them with commas: ort,original",
    )
    add("--new", metavar="NAME", help="within one run: the one to judge, named likewise")
    add("--fail-slower", metavar="PERCENT", help="the limit on added time, such as 5%%")
    add("--format", type=str.lower, choices=_FORMATS, help="markdown is for a pull request")
    add("--json", dest="format", action="store_const", const="json", help="as --format json")
    add_flags(parser, COMPARE_GROUPS)
    parser.epilog = "Exit status: 0 passed or no limit given, 1 failed, 2 bad input, 3 cannot tell."


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.commands.compare import gate
    from infer_bench.commands.report import comparing
    from infer_bench.reporting import markdown

    sides = arguments.base, arguments.new
    found = comparing.compare(
        arguments.base_run, arguments.new_run, sides, arguments.fail_slower, given(arguments)
    )
    if arguments.format == "json":
        print(found.as_json())
    elif arguments.format == "markdown":
        sys.stdout.buffer.write(markdown.render_sections(_OPENING, *found.sections()).encode())
    else:
        print(terminal.render(found.sections()))
    return {gate.FAIL: 1, gate.UNSURE: 3}.get(found.comparison.verdict or gate.PASS, 0)
