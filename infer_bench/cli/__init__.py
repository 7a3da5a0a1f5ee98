"""The command line. Each command imports its workflow late, to keep `--help` quick."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from infer_bench.cli import build, doctor, explain, listings, ops, stored, sweep
from infer_bench.config import command_flags
from infer_bench.config.command_flags import Groups
from infer_bench.config.flags import Given
from infer_bench.config.request import normalise
from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.core.version import __version__
from infer_bench.reporting.text import printable

# Each has its function, whose docstring is its help; what adds its own arguments; and its flags.
_COMMANDS: list[tuple[Callable[..., int], Callable[..., None] | None, Groups]] = [
    (doctor.doctor, doctor.add_doctor_arguments, doctor.GROUPS),
    (listings.models, None, {}),
    (build.export, None, command_flags.GROUPS["build"]),
    (build.build, None, command_flags.GROUPS["build"]),
    (sweep.sweep, sweep.add_sweep_arguments, command_flags.GROUPS["sweep"]),
    (stored.report, stored.add_report_arguments, command_flags.GROUPS["report"]),
    (stored.compare, stored.add_compare_arguments, command_flags.GROUPS["compare"]),
    (explain.explain, explain.add_explain_arguments, command_flags.GROUPS["explain"]),
    (sweep.tune, None, command_flags.GROUPS["tune"]),
    (ops.ops, ops.add_ops_arguments, ops.GROUPS),
    (listings.cache, listings.add_cache_arguments, command_flags.GROUPS["cache"]),
]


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
    for run, add_own_arguments, groups in _COMMANDS:
        # Without abbreviations, a flag added later cannot break a script.
        name, about = run.__name__, run.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        if add_own_arguments:
            add_own_arguments(command)
        _add_flags(command, groups)
        command.set_defaults(run=run, groups=groups)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as a scheduler's time limit sends
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        parsed = parser.parse_args(arguments)
        status = parsed.run(parsed, _given(parsed))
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


def _add_flags(parser: argparse.ArgumentParser, groups: Groups) -> None:
    for title, flags in groups.items():
        add = parser.add_argument_group(title).add_argument
        for name, flag in flags.items():
            if flag.form == "switch":
                add(f"--{name}", action="store_true", help=flag.help)
            else:
                add(f"--{name}", action="append", metavar=flag.example, help=flag.help)


def _given(parsed: argparse.Namespace) -> Given:
    names = (name for flags in parsed.groups.values() for name in flags)
    return normalise({name: getattr(parsed, name.replace("-", "_")) for name in names})
