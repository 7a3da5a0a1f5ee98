"""The flags that several commands share."""

import argparse

from infer_bench.config.command_flags import Groups
from infer_bench.config.flags import FLAGS, Given
from infer_bench.config.request import normalise


def add_flags(parser: argparse.ArgumentParser, groups: Groups) -> None:
    for title, flags in groups.items():
        group = parser.add_argument_group(title)
        for name, flag in flags.items():
            if flag.form == "switch":
                group.add_argument(f"--{name}", action="store_true", help=flag.help)
            else:
                group.add_argument(
                    f"--{name}", action="append", metavar=flag.example, help=flag.help
                )


def given(arguments: argparse.Namespace) -> Given:
    typed = {name.replace("_", "-"): value for name, value in vars(arguments).items()}
    return normalise({name: value for name, value in typed.items() if name in FLAGS})
