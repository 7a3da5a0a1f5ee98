"""Print stored runs' verdict and table, and write their page. Needs no runtime."""

import argparse
import sys
from pathlib import Path

from infer_bench.cli.arguments import add_flags, given
from infer_bench.config.command_flags import REPORT_GROUPS
from infer_bench.reporting.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder or name")
    add("--format", metavar="FORM", help="print markdown, csv, json or html in place of the table")
    add(
        "--out",
        dest="file",
        type=lambda text: Path(text).expanduser(),
        metavar="FILE",
        help="write FILE.html, .md, .csv or .json (default: report.html, in the run or --workdir)",
    )
    add_flags(parser, REPORT_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.commands.report import output, runs, workflow
    from infer_bench.reporting import next_step, terminal

    asked = given(arguments)
    report = workflow.read(arguments.runs, asked, arguments.format, arguments.file)
    results, printed = report.results, None if report.file else report.form
    if printed:
        sys.stdout.buffer.write(printed.render(results).encode(errors="replace"))
    else:
        saved = report.save()
        sections = [*output.sections(results), next_step.section(results, asked)]
        print(terminal.render(sections), flush=True)
        print(printable(f"\n{saved}"), file=sys.stderr)
    if report.deploy_to:
        print(f"\n{report.deploy()}", file=sys.stderr if printed else sys.stdout)
    return 0 if runs.all_succeeded(results) else 1
