"""`build` and `export`."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from infer_bench.config.flags import Given
from infer_bench.config.request import as_arguments
from infer_bench.harness import preflight
from infer_bench.harness.request import parse
from infer_bench.reporting.text import printable

if TYPE_CHECKING:
    from infer_bench.commands.build import Outcome

_FOR_THE_TARGET = ("engine", "precision", "quantizer", "batch", "device")


def build(arguments: argparse.Namespace, asked: Given) -> int:
    """Build each engine's artifact, in engines/, exporting first where needed."""
    request = parse(asked)
    preflight.check(request)

    from infer_bench.commands import build as building

    outcomes = building.build(request)
    status = _show(outcomes)
    if any(outcome.error and outcome.path for outcome in outcomes) and not request.bundle:
        print(printable(_how_to_finish(request.given)), file=sys.stderr)
    return status


def _show(outcomes: Sequence["Outcome"]) -> int:
    for outcome in outcomes:
        if outcome.path:
            graph_only = " (the graph only)" if outcome.error else ""
            print(printable(f"{outcome.what}{graph_only}: {outcome.path}"), flush=True)
        if outcome.error:
            print(printable(f"infer-bench: {outcome.what}: {outcome.error}"), file=sys.stderr)
    return int(any(outcome.error for outcome in outcomes))


def _how_to_finish(asked: Given) -> str:
    there = {flag: asked[flag] for flag in _FOR_THE_TARGET if flag in asked}
    return (
        "To finish on the target, pack the graphs here, copy the folder over, and build there:\n"
        f"  infer-bench export {shlex.join(as_arguments(asked))} --bundle bundle\n"
        f"  infer-bench build {shlex.join(as_arguments(there))} --bundle bundle"
    )


def export(arguments: argparse.Namespace, asked: Given) -> int:
    """Export models to ONNX, in models/; with --bundle, pack them for another machine."""
    request = parse(asked)
    preflight.check(request, reads_bundle=False)

    from infer_bench.commands import build as building

    return _show(building.export(request))
