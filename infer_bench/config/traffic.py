"""How requests reach an engine: how many at once, at what pace, and for how long."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infer_bench.config.flags import FLAGS, filled
from infer_bench.core.errors import UsageError

SERVER = "server"


@dataclass(frozen=True)
class Traffic:
    server: bool = False
    rates: tuple[float, ...] = ()
    duration_s: float | None = None


def parse_traffic(given: Mapping[str, Any]) -> Traffic:
    scenario = FLAGS["scenario"].read("scenario", given.get("scenario", "closed"))
    if scenario == SERVER:
        if "max-p99-ms" not in given:
            raise UsageError("--scenario server needs the limit to hold, as in --max-p99-ms 50")
        for flag in ("rate", "duration", "blocks", "budget"):
            if flag in given:
                raise UsageError(
                    f"--scenario server searches for a rate by itself, so drop --{flag}"
                )
    if "pipeline" in given:
        for flag in ("host", "bundle"):
            if flag in given:
                raise UsageError(
                    f"--pipeline reads your image files, which --{flag} does not carry"
                )
        if scenario == SERVER or "rate" in given or given.get("concurrency", ["1"]) != ["1"]:
            raise UsageError("--pipeline has one caller. Drop --concurrency, --rate and --scenario")
    return filled(Traffic, given, server=scenario == SERVER)
