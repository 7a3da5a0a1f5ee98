"""Export models to ONNX, in models/; with --bundle, pack them for another machine."""

import argparse

from infer_bench.cli.arguments import add_flags, given
from infer_bench.cli.build import show
from infer_bench.config.command_flags import BUILD_GROUPS
from infer_bench.harness import preflight
from infer_bench.harness.request import parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, BUILD_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    request = parse(given(arguments))
    preflight.check(request, reads_bundle=False)

    from infer_bench.commands import build

    return show(build.export(request))
