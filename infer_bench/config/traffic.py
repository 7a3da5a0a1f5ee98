"""How requests reach an engine: how many at once, at what pace, and for how long."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infer_bench.config import size_limits
from infer_bench.config.objective import quantity
from infer_bench.core.errors import UsageError, unknown_name

SERVER = "server"
_SCENARIOS = ("closed", SERVER)
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


@dataclass(frozen=True)
class Traffic:
    server: bool = False
    rates: tuple[float, ...] = ()
    duration_s: float | None = None


def parse_traffic(given: Mapping[str, Any]) -> Traffic:
    scenario = given.get("scenario", _SCENARIOS[0]).lower()
    if scenario not in _SCENARIOS:
        raise unknown_name("scenario", given["scenario"], _SCENARIOS)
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
    wanted = f"calls a second, above 0 and up to {size_limits.RATE:,}"
    rates = [
        quantity("rate", text, {"": 1, "fps": 1, "hz": 1}, wanted, size_limits.RATE)
        for text in given.get("rate", [])
    ]
    duration_s = seconds("duration", given["duration"]) if "duration" in given else None
    return Traffic(scenario == SERVER, tuple(dict.fromkeys(rates)), duration_s)


def seconds(flag: str, text: str, zero: bool = False) -> float:
    least = "of 0 or more" if zero else "above 0"
    wanted = f"a time {least}, such as 90s or 5m, up to {size_limits.SECONDS // 3600}h"
    return quantity(flag, text, _SECONDS, wanted, size_limits.SECONDS, zero)
