"""What `--host` and its companions ask for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infer_bench.config.flags import HOST_FLAGS
from infer_bench.core.errors import UsageError

_USUAL_FOLDER = ".cache/infer-bench"
# ssh pastes the name into a config's ProxyCommand, so it must mean nothing to a shell.
_DESTINATION = r"(ssh://)?(\w[\w.+@-]*@)?(\w[\w.:%-]*|[:\[][\w.:%\]]+)"


@dataclass(frozen=True)
class Host:
    name: str  # as ssh takes it
    folder: str  # absolute, or from the home folder there


def parse_host(given: Mapping[str, Any]) -> Host | None:
    if "host" not in given:
        if flag := next((flag for flag in HOST_FLAGS if flag in given), None):
            on_board = "" if flag.startswith("host") else ". On the board, use scripts/jetson.sh"
            raise UsageError(f"--{flag} needs --host{on_board}")
        return None
    if not re.fullmatch(_DESTINATION, given["host"], re.ASCII):
        raise UsageError(
            f"--host {given['host']}: give user@machine, or a name from your SSH config"
        )
    if not re.fullmatch(r"[0-9]+", given.get("power-mode", "0")):
        raise UsageError(f"--power-mode {given['power-mode']}: give the number of an nvpmodel mode")
    return Host(given["host"], given.get("host-dir", _USUAL_FOLDER))
