"""Search engines and their settings for the best within your limits, and measure it afresh."""

import argparse
from dataclasses import replace

from infer_bench import flags
from infer_bench.cli.arguments import add_flags, given
from infer_bench.cli.conclusion import conclude
from infer_bench.request import parse
from infer_bench.workflows import preflight


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, flags.TUNE_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.report import tuning
    from infer_bench.workflows import hosted, run_folder
    from infer_bench.workflows.tuning import space, tune

    asked = given(arguments)
    if "host" in asked:
        request = parse(asked)
        if not request.resume:
            space.check(request)
        # The bundle must serve whatever the search there may try.
        batches = request.batches if "batch" in asked else space.batches(request.goal)
        precisions = request.precisions or ("fp32", "fp16", "int8")
        result = hosted.run(replace(request, batches=batches, precisions=precisions), tune.COMMAND)
    else:
        request = run_folder.resolve(asked, tune.COMMAND)
        space.check(request)
        preflight.check(request)
        result = tune.tune(request)
    return conclude(result, request, tuning.render(result, request.given))
