"""Build what is missing, check and time every cell, write a run and print the table."""

import argparse
from pathlib import Path

from infer_bench.cli.arguments import add_flags, given
from infer_bench.commands.sweep import sweep_file
from infer_bench.config.command_flags import SWEEP_GROUPS
from infer_bench.core.errors import UsageError
from infer_bench.harness import preflight
from infer_bench.harness.request import parse
from infer_bench.reporting import terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="FILE.toml", help="settings; flags override them")
    add(
        "--dry-run", action="store_true", help="list the cells, the builds, and their time and disk"
    )
    add_flags(parser, SWEEP_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    asked = given(arguments)
    if arguments.file:
        if arguments.file.suffix.lower() != ".toml":
            raise UsageError(
                f"{arguments.file} is not a sweep file (.toml). For a model, use --model"
            )
        asked = sweep_file.read(arguments.file, asked)
    if "host" in asked and arguments.dry_run:
        raise UsageError("--dry-run looks at this machine only. Drop it, or drop --host")
    if "resume" not in asked and "host" not in asked:
        preflight.check(parse(asked))  # before the slower imports

    from infer_bench.cli.conclusion import conclude
    from infer_bench.commands.remote.workflow import dispatch
    from infer_bench.commands.sweep import dry_run, dry_run_report
    from infer_bench.commands.sweep.workflow import SWEEP

    if arguments.dry_run:
        print(terminal.render(dry_run_report.sections(dry_run.forecast(SWEEP.request(asked)))))
        return 0
    return conclude(*dispatch(SWEEP, asked))
