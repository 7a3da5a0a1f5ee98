"""The machine that a run was measured on."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    host: str
    system: str
    architecture: str
    cpu: str
    cpu_features: tuple[str, ...]
    physical_cores: int  # within the affinity mask
    usable_cores: int  # within the affinity mask and the container's quota
    memory_mb: int
    python: str
    emulated: bool = False
    gpus: tuple[str, ...] = ()
    power_mode: str | None = None  # a Jetson's
    clocks_pinned: bool = False
    allowed_cpus: int | None = None  # in the affinity mask; a quota may leave fewer usable
    governors: tuple[str, ...] = ()
    performance_cores: int | None = None  # physical ones, on one socket
    jetson: bool | None = None
    unrecorded: tuple[str, ...] = ()  # the fields that a stored run gives vaguely, or not at all

    @property
    def name(self) -> str:
        return " + ".join([f"{self.cpu} ({self._traits})", *dict.fromkeys(self.gpus)])

    @property
    def default_threads(self) -> int:
        return min(self.performance_cores or self.physical_cores, self.usable_cores)

    @property
    def has_nvidia_gpu(self) -> bool:
        return bool(self.gpus or self.jetson)

    def is_like(self, other: "Machine") -> bool:
        """Whether times on the two compare. Host names are ignored: each container has its own."""
        compared = {"cpu", "cpu_features", "architecture", "_traits"}
        if not (self.unrecorded and other.unrecorded):  # two vague descriptions do compare
            compared -= {*self.unrecorded, *other.unrecorded}
        same = all(getattr(self, name) == getattr(other, name) for name in compared)
        return same and set(self.gpus) == set(other.gpus)

    @property
    def _traits(self) -> str:
        traits = [
            f"{self.usable_cores} cores",
            f"mode {self.power_mode}" if self.power_mode else None,
            "clocks pinned" if self.clocks_pinned else None,
            "emulated" if self.emulated else None,
        ]
        return ", ".join(filter(None, traits))


def names_no_chip(cpu: str) -> bool:
    """Whether the name is generic, such as `aarch64` or `ARMv8 Processor rev 1 (v8l)`."""
    return bool(re.fullmatch(r"|aarch64|arm64|armv\d+l|ARMv\d+ Processor.*", cpu))
