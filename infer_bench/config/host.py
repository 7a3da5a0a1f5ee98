"""What `--host` and its companions ask for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infer_bench.config import flags
from infer_bench.core.errors import UsageError

_USUAL_FOLDER = ".cache/infer-bench"
# ssh pastes the name into a config's ProxyCommand, so it must mean nothing to a shell.
_DESTINATION = r"(ssh://)?(\w[\w.+@-]*@)?(\w[\w.:%-]*|[:\[][\w.:%\]]+)"


@dataclass(frozen=True)
class Host:
    name: str  # as ssh takes it
    folder: str  # absolute, or from the home folder there

    @property
    def short_name(self) -> str:
        """The name of this host's run folder, where there are several hosts."""
        return re.sub(r"[^\w.@-]+", "-", self.name.removeprefix("ssh://")).strip("-")


def parse_hosts(given: Mapping[str, Any]) -> tuple[Host, ...]:
    if "host" not in given:
        if flag := next((flag for flag in flags.of(flags.Hosts) if flag in given), None):
            on_board = "" if flag.startswith("host") else ". On the board, use scripts/jetson.sh"
            raise UsageError(f"--{flag} needs --host{on_board}")
        return ()
    for name in given["host"]:
        if not re.fullmatch(_DESTINATION, name, re.ASCII):
            raise UsageError(f"--host {name}: give user@machine, or a name from your SSH config")
    if not re.fullmatch(r"[0-9]+", given.get("power-mode", "0")):
        raise UsageError(f"--power-mode {given['power-mode']}: give the number of an nvpmodel mode")
    hosts = tuple(Host(name, given.get("host-dir", _USUAL_FOLDER)) for name in given["host"])
    if len({host.short_name.lower() for host in hosts}) < len(hosts):
        raise UsageError(f"--host {','.join(given['host'])} names a machine twice. Give each once")
    return hosts
