"""Search engines and their settings for the best within your limits, and measure it afresh."""

import argparse

from infer_bench.cli.arguments import add_flags, given
from infer_bench.config.command_flags import TUNE_GROUPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, TUNE_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.cli.conclusion import conclude
    from infer_bench.commands.remote.workflow import dispatch
    from infer_bench.commands.tune import report
    from infer_bench.commands.tune.workflow import TUNE

    fleet, request = dispatch(TUNE, given(arguments))
    return conclude(fleet, request, [report.section(each, request.given) for each in fleet.results])
