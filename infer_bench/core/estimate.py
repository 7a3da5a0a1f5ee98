"""A figure with its 95% interval."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None
