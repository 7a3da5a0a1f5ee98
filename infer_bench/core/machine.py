"""The machine that a run was measured on."""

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

    @property
    def name(self) -> str:
        traits = [
            f"{self.usable_cores} cores",
            f"mode {self.power_mode}" if self.power_mode else None,
            "clocks pinned" if self.clocks_pinned else None,
            "emulated" if self.emulated else None,
        ]
        cpu = f"{self.cpu} ({', '.join(filter(None, traits))})"
        return " + ".join([cpu, *dict.fromkeys(self.gpus)])

    @property
    def identity(self) -> tuple[object, ...]:
        """What must not change for two times to be comparable."""
        return (self.host, self.architecture, self.name, self.cpu_features)

    @property
    def default_threads(self) -> int:
        return min(self.physical_cores, self.usable_cores)
