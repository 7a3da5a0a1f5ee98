"""Search engines and their settings for the best within your limits, and measure it afresh."""

import argparse

from infer_bench.cli.arguments import add_flags, given
from infer_bench.commands.request import parse
from infer_bench.commands.sweep import preflight
from infer_bench.config import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, flags.TUNE_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.cli.conclusion import conclude
    from infer_bench.commands.remote.workflow import Fleet, run_on_hosts
    from infer_bench.commands.sweep import run_folder
    from infer_bench.commands.tune import report, space, workflow

    asked = given(arguments)
    if "host" in asked:
        request = parse(asked)
        if not request.resume:
            space.check(request)
        fleet = run_on_hosts(space.for_a_bundle(request), workflow.COMMAND)
    else:
        request = run_folder.resolve(asked, workflow.COMMAND)
        space.check(request)
        preflight.check(request)
        fleet = Fleet.of_one(workflow.tune(request))
    return conclude(fleet, request, [report.section(each, request.given) for each in fleet.results])
