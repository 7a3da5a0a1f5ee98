"""What changed between two runs, or two sides of one run. With a limit, a gate for CI."""

import argparse
import sys
from pathlib import Path

from infer_bench.cli.arguments import add_flags, given
from infer_bench.commands.request import parse
from infer_bench.config import flags
from infer_bench.config.objective import quantity
from infer_bench.core.errors import UsageError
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
    places = {"workdir": flags.FLAGS["workdir"]}
    add_flags(parser, {"limits on accuracy": flags.ACCURACY_FLAGS, "places": places})
    parser.epilog = "Exit status: 0 passed or no limit given, 1 failed, 2 bad input, 3 cannot tell."


def run(arguments: argparse.Namespace) -> int:
    request, engines = parse(given(arguments)), (arguments.base, arguments.new)
    if any(engines) if arguments.new_run else not all(engines):
        raise UsageError(
            "give two runs (compare BASE NEW), or one run and two of its engines or variants "
            "(compare RUN --base ort --new LABEL)"
        )
    slower = arguments.fail_slower
    if slower is not None:
        wanted = "a percentage with its unit, such as 5%"
        slower = quantity("fail-slower", slower, {"%": 0.01}, wanted, zero=True)

    from infer_bench.commands.compare import gap_report, gate, report, workflow
    from infer_bench.commands.report import runs
    from infer_bench.reporting import markdown

    limits = gate.Gate(slower, request.goal)
    base = runs.read(runs.find(arguments.base_run, request.workdir))
    if arguments.new_run:
        new = runs.read(runs.find(arguments.new_run, request.workdir))
        found, split = workflow.runs(base, new, limits), gap_report.find(base, new)
    else:
        found = workflow.within(base, arguments.base, arguments.new, limits)
        split = gap_report.Findings([], [])
    if arguments.format == "json":
        print(report.as_json(found, gap_report.as_plain(split)))
    else:  # a gap's cells are a means to its factors, and are listed only for a gate
        cells = [*report.sections(found)] if limits.is_set or not split.gaps else []
        sections = [*cells, *gap_report.sections(split)]
        if arguments.format == "markdown":
            sys.stdout.buffer.write(markdown.render_sections(_OPENING, *sections).encode())
        else:
            print(terminal.render(sections))
    return {gate.FAIL: 1, gate.UNSURE: 3}.get(found.verdict or gate.PASS, 0)
