"""Search engines and their settings for the best within your limits, and measure it afresh."""

import argparse
from dataclasses import replace

from infer_bench.cli.arguments import add_flags, given
from infer_bench.cli.conclusion import conclude
from infer_bench.commands.request import parse
from infer_bench.commands.sweep import preflight
from infer_bench.config import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, flags.TUNE_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.commands.remote.workflow import run_on_host
    from infer_bench.commands.sweep import run_folder
    from infer_bench.commands.tune import report, space, workflow

    asked = given(arguments)
    if "host" in asked:
        request = parse(asked)
        if not request.resume:
            space.check(request)
        # The bundle must serve whatever the search there may try.
        batches = request.batches if "batch" in asked else space.batches(request.goal)
        precisions = request.precisions or ("fp32", "fp16", "int8")
        result = run_on_host(
            replace(request, batches=batches, precisions=precisions), workflow.COMMAND
        )
    else:
        request = run_folder.resolve(asked, workflow.COMMAND)
        space.check(request)
        preflight.check(request)
        result = workflow.tune(request)
    return conclude(result, request, report.render(result, request.given))
