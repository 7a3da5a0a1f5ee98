"""Print stored runs' verdict and table, and write their page. Needs no runtime."""

import argparse
import sys
from pathlib import Path

from infer_bench.cli.arguments import add_flags, given
from infer_bench.config import flags
from infer_bench.core.errors import InferBenchError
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
    choice = flags.GOAL_FLAGS | flags.DEPLOY_FLAGS
    add_flags(parser, {"the choice": choice, "places": {"workdir": flags.FLAGS["workdir"]}})


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.commands.report import output, runs
    from infer_bench.commands.sweep.preflight import check_deploy_folder
    from infer_bench.reporting import formats, next_step, terminal

    asked, file = given(arguments), arguments.file
    workdir = Path(asked.get("workdir", ".")).expanduser()
    goal_flags = {flag: asked[flag] for flag in flags.GOAL_FLAGS if flag in asked}
    form = output.format_of(arguments.format, file)
    target = Path(asked["deploy"]).expanduser() if "deploy" in asked else None
    if target:
        check_deploy_folder(target, file)
    results = runs.read_all(arguments.runs, workdir, goal_flags)

    def show() -> None:
        sections = [*output.sections(results), next_step.section(results, asked)]
        print(terminal.render(sections), flush=True)

    if form and file:
        formats.save(results, form, file)
        show()
        _say(f"\nWrote {file}")
    elif form:
        sys.stdout.buffer.write(form.render(results).encode(errors="replace"))
    else:
        show()
        try:
            _say(f"\nPage: {output.save_page(results, workdir)}")
        except InferBenchError as error:  # the table is the answer, and it has been given
            _say(f"\nnote: no page: {error}")
    if target:
        from infer_bench.commands.deploy.workflow import deploy

        text = deploy(results, target, workdir, stored=True)
        print(f"\n{text}", file=sys.stderr if form and not file else sys.stdout)
    return 0 if runs.all_succeeded(results) else 1


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
