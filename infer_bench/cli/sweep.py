"""Build what is missing, check and time every cell, write a run and print the table."""

import argparse

from infer_bench import flags
from infer_bench.cli.arguments import add_flags, given
from infer_bench.request import parse
from infer_bench.workflows import preflight


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, flags.SWEEP_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    asked = given(arguments)
    if "resume" not in asked:
        preflight.check(parse(asked))  # before the slower imports

    from infer_bench.report import terminal
    from infer_bench.workflows import run_folder, sweep

    request = run_folder.resolve(asked)
    preflight.check(request)
    result = sweep.sweep(request)
    print(terminal.render([result.rows], result.notes))
    print(f"\nRun: {result.folder}")
    return 0 if result.succeeded else 1
