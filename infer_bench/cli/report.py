"""Print the table of stored runs. Needs no runtime."""

import argparse
from pathlib import Path

from infer_bench import flags
from infer_bench.cli.arguments import add_flags, given
from infer_bench.request import parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder or name")
    add_flags(parser, {"places": {"workdir": flags.FLAGS["workdir"]}})


def run(arguments: argparse.Namespace) -> int:
    from infer_bench.report import outcome
    from infer_bench.workflows.results import find_run, read

    workdir = parse(given(arguments)).workdir
    results = [read(find_run(path, workdir)) for path in dict.fromkeys(arguments.runs)]
    print(outcome.render(results))
    return 0 if any(result.succeeded for result in results) else 1
