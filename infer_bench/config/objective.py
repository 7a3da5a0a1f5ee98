"""What "best" means to the user: an objective, and limits."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from infer_bench.config.flags import ACCURACY_FLAGS, FLOOR_FLAGS, SNR_FLAGS
from infer_bench.core.errors import UsageError, unknown_name

OBJECTIVES = ("latency", "throughput")
_NUMBER = r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_UNITS = {"max_top1_drop": (100, "pt"), "min_top1": (100, "%")}


@dataclass(frozen=True)
class Goal:
    objective: str = "latency"
    max_p50_ms: float | None = None
    max_p99_ms: float | None = None
    max_top1_drop: float | None = None  # a fraction: 0.01 is one point
    min_agreement: float | None = None
    max_metric_drop: float | None = None
    max_memory_mb: float | None = None
    min_top1: float | None = None  # a fraction
    min_metric: float | None = None
    min_snr: float | None = None  # dB

    @property
    def has_limits(self) -> bool:
        return any(getattr(self, field.name) is not None for field in fields(self)[1:])

    @property
    def has_floor(self) -> bool:
        return self.min_top1 is not None or self.min_metric is not None

    @property
    def limits_accuracy(self) -> bool:
        """In place of the default budget. A floor on SNR says nothing of a task's score."""
        return bool(self.accuracy_flags.keys() - SNR_FLAGS.keys())

    @property
    def flags(self) -> dict[str, str]:
        """The flags that set it. Each field is named for its flag."""
        found = {"objective": self.objective}
        for field in fields(self)[1:]:
            if (limit := getattr(self, field.name)) is not None:
                factor, unit = _UNITS.get(field.name, (1, ""))
                found[field.name.replace("_", "-")] = f"{factor * limit:.10g}{unit}"
        return found

    @property
    def accuracy_flags(self) -> dict[str, str]:
        """The flags that set its limits on accuracy."""
        names = ACCURACY_FLAGS | FLOOR_FLAGS | SNR_FLAGS
        return {name: text for name, text in self.flags.items() if name in names}


def parse_goal(given: Mapping[str, Any]) -> Goal:
    usual = "throughput" if given.get("scenario", "").lower() == "server" else "latency"
    objective = given.get("objective", usual).lower()
    if objective not in OBJECTIVES:
        raise unknown_name("objective", given["objective"], OBJECTIVES)

    def read(flag: str, units: Mapping[str, float], wanted: str, **bounds: Any) -> float | None:
        return quantity(flag, given[flag], units, wanted, **bounds) if flag in given else None

    in_ms = ({"": 1, "ms": 1}, "milliseconds above 0, such as 20")
    share = {"most": 1, "zero": True}
    points = dict.fromkeys(("pt", "pts", "pp", "point", "points"), 0.01)
    return Goal(
        objective,
        read("max-p50-ms", *in_ms),
        read("max-p99-ms", *in_ms),
        read("max-top1-drop", points, "percentage points with their unit, such as 1pt", **share),
        read("min-agreement", {"": 1, "%": 0.01}, "a share, such as 0.98 or 98%", **share),
        read("max-metric-drop", {"": 1}, "a number in the metric's own unit", zero=True),
        read("max-memory-mb", {"": 1, "mb": 1}, "megabytes above 0, such as 500"),
        read("min-top1", {"": 1, "%": 0.01}, "a share, such as 90% or 0.9", **share),
        read("min-metric", {"": 1}, "a number in the metric's own unit, such as 0.3", signed=True),
        read("min-snr", {"": 1, "db": 1}, "decibels, such as 30", signed=True),
    )


def quantity(
    flag: str,
    text: str,
    units: Mapping[str, float],
    wanted: str,
    most: float = math.inf,
    zero: bool = False,
    signed: bool = False,
) -> float:
    """A number and one of `units`, which maps each to its factor; "" allows a bare number."""
    sign = "-?" if signed else ""
    found = re.fullmatch(rf"(?P<number>{sign}{_NUMBER})\s*(?P<unit>\D*)", text.strip().lower())
    if found and found["unit"] in units:
        value = float(found["number"]) * units[found["unit"]]
        if (value > 0 or zero or signed) and value <= most and math.isfinite(value):
            return value
    raise UsageError(f"--{flag} {text}: give {wanted}")
