"""`ops`: its flags, and the cases that they select."""

import argparse
import os
import re

from infer_bench.config import flags, size_limits
from infer_bench.config.command_flags import reworded
from infer_bench.config.flags import Given
from infer_bench.config.request import Request
from infer_bench.core.errors import UsageError
from infer_bench.reporting import terminal
from infer_bench.reporting.text import printable

_CELLS = {n: flag for n, flag in flags.of(flags.Cells, flags.Cpus).items() if n != "quantizer"}
_RUN = flags.of(flags.Budget, flags.Blocks, flags.Running, flags.Workdir)
GROUPS = reworded(
    {"models": flags.of(flags.ModelNames, flags.ModelFiles), "cells": _CELLS, "the run": _RUN},
    model="take the sizes from this model's layers; named as in a sweep",
    precision=f"{flags.PRECISION_NAMES} (default: fp32, and all for tensor-cores)",
    batch="batch sizes, in place of each case's own (a GEMM's N)",
    budget="cases that would not fit in it are skipped (default: 150; 450 with a GPU)",
)


def add_ops_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("cases").add_argument
    add(
        "--suite",
        action="append",
        metavar="NAME",
        help="machine, gemm, conv, rnn, tensor-cores or allreduce (default: all); or gap, which "
        "collects what `compare` needs to say why one machine is slower than another",
    )
    add(
        "--size",
        action="append",
        help="your own case: 1760x128x1760:TN (GEMM), 54x54x64:n=8:f=64:k=3:p=1 (convolution), "
        "1024x128x25:lstm, 8192x16x1024:density=0.1 (SVM) or 16777216 (all-reduce)",
    )
    add("--backward", action="store_true", help="add the training passes, in PyTorch")
    ranks = "processes of an all-reduce (default: 2 to 4, or one a GPU)"
    add("--ranks", action="append", metavar="N", help=ranks)


def ops(arguments: argparse.Namespace, asked: Given) -> int:
    """Time single operators, and measure the machine's limits."""
    from infer_bench.commands.ops.cases.suites import ALLREDUCE, GAP, TENSOR_CORES, Selection
    from infer_bench.harness import preflight, run_folder

    ranks = _ranks(arguments.ranks)
    suites = [name.lower().replace("_", "-") for name in _listed("suite", arguments.suite)]
    own = {
        "suite": list(dict.fromkeys(suites)),
        "size": _listed("size", arguments.size),
        "backward": arguments.backward,
        "ranks": ranks and str(ranks),
    }
    asked |= {name: value for name, value in own.items() if value}
    if os.environ.get("RANK", "0") != "0":  # under torchrun, the first rank alone keeps the run
        asked = {name: value for name, value in asked.items() if name not in ("out", "resume")}
    request = run_folder.resolve(asked, "ops", own_flags=own)
    asked = request.given
    if GAP in asked.get("suite", ()):
        return _gap(request)
    selection = Selection(
        tuple(asked.get("suite", ())),
        tuple(asked.get("size", ())),
        "backward" in asked,
        int(asked.get("ranks", 0)) or None,
    )
    for name in ("weights", "shape"):
        if name in asked and "model" not in asked:
            raise UsageError(f"--{name} describes --model, so give that too")
    if "model" in asked and (fixed := {TENSOR_CORES, ALLREDUCE} & set(selection.suites)):
        raise UsageError(f"--suite {min(fixed)} takes no sizes from --model. Drop one of the two")
    preflight.check(request)

    from infer_bench.commands.ops import allreduce, report, workflow

    place = allreduce.torchrun_place(selection)
    if place and place.rank:
        allreduce.follow(request, selection, place)
        return 0
    result = workflow.ops(request, selection)
    print(terminal.render(report.sections(result)))
    print(printable(f"\nRun: {result.folder}"))
    return 0 if report.succeeded(result, selection, "model" in asked) else 1


def _gap(request: Request) -> int:
    from infer_bench.commands.ops import gap_run, gap_suite

    if len(request.given["suite"]) > 1 or {"size", "backward", "ranks"} & request.given.keys():
        raise UsageError(
            "--suite gap goes alone. Drop other suites, --size, --backward and --ranks"
        )
    result = gap_suite.collect(gap_suite.with_defaults(request))
    print(terminal.render(gap_run.sections(result)))
    print(printable(f"\nRun: {result.folder}"))
    return 0 if all(row.is_ok for row in result.rows) else 1


def _listed(name: str, typed: list[str] | None) -> list[str]:
    parts = [part.strip() for text in typed or () for part in text.split(",") if part.strip()]
    if typed and not parts:
        raise UsageError(f"--{name} needs a value")
    return parts


def _ranks(typed: list[str] | None) -> int | None:
    if not typed:
        return None
    text = ",".join(typed)
    if not (re.fullmatch("[0-9]{1,9}", text) and 2 <= int(text) <= size_limits.THREADS):
        raise UsageError(f"--ranks {text}: give one whole number from 2 to {size_limits.THREADS:,}")
    return int(text)
