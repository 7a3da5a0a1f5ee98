"""The command line. Each command's module imports its workflow late, to keep `--help` quick."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from infer_bench.cli import (
    build,
    cache,
    compare,
    doctor,
    explain,
    export,
    models,
    ops,
    report,
    sweep,
    tune,
)
from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.core.version import __version__
from infer_bench.reporting.text import printable

_COMMANDS = (doctor, models, export, build, sweep, report, compare, explain, tune, ops, cache)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="infer-bench",
        description="Which engine, precision and batch size to ship, and how sure that is.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        # Without abbreviations, a flag added later cannot break a script.
        name, about = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as a scheduler's time limit sends
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        parsed = parser.parse_args(arguments)
        status = parsed.run(parsed)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InferBenchError, OSError) as error:
        print(f"infer-bench: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("infer-bench: interrupted", file=sys.stderr)
        return 130
