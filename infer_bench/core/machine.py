"""The machine that a run was measured on."""

import re
from dataclasses import dataclass

REVISION = 2  # of how a machine is described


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
    # Revision 1 lacks these. It also had no names for ARM's cores, and few features off Linux.
    revision: int = 1
    performance_cores: int | None = None  # physical ones, on one socket
    jetson: bool | None = None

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
        """Whether times on the two are comparable. Not by host name: each container has its own."""
        old, new = sorted((self, other), key=lambda machine: machine.revision)
        redescribed = old.revision < new.revision
        same_cpu = old.cpu == new.cpu or (redescribed and names_no_chip(old.cpu))
        same_features = old.cpu_features == new.cpu_features or (
            redescribed and not old.system.startswith("Linux")
        )
        return (
            same_cpu
            and same_features
            and (old.architecture, old._traits) == (new.architecture, new._traits)
            and set(old.gpus) == set(new.gpus)
        )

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
    """As `aarch64` and `ARMv8 Processor rev 1 (v8l)` do not."""
    return bool(re.fullmatch(r"|aarch64|arm64|armv\d+l|ARMv\d+ Processor.*", cpu))
