"""Energy, clocks and heat: what a sensor gives. Start at sampling.py."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Reading:
    """A sensor's values at one instant. What it does not know is None."""

    joules: float | None = None  # a running total, from any starting point
    watts: float | None = None
    gpu_memory_mb: float | None = None
    gpu_memory_all_mb: float | None = None
    gpu_percent: float | None = None
    gpu_clock_mhz: float | None = None
    gpu_memory_clock_mhz: float | None = None
    cpu_clock_mhz: float | None = None
    temperature_c: float | None = None
    throttled: tuple[str, ...] | None = None


class Sensor(Protocol):
    source: str  # what its energy covers

    def read(self) -> Reading: ...
