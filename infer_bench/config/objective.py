"""What "best" means to the user: an objective, and limits."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from infer_bench.config import flags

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
        """Whether limits replace the default budget. A floor on SNR says nothing of a score."""
        return bool(self.accuracy_flags.keys() - {"min-snr"})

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
        names = flags.of(flags.AccuracyLimits, flags.Floors)
        return {name: text for name, text in self.flags.items() if name in names}


def parse_goal(given: Mapping[str, Any]) -> Goal:
    usual = "throughput" if given.get("scenario", "").lower() == "server" else "latency"
    return flags.filled(Goal, {"objective": usual, **given})
