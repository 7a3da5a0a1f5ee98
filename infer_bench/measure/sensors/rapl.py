"""The energy counters of Intel and AMD processors, through Linux's powercap."""

from pathlib import Path

from infer_bench.measure.sensors.base import Reading
from infer_bench.system.sysfs import read_number, read_text


class Rapl:
    def __init__(self, root: Path) -> None:
        # A package includes its cores, `psys` includes everything, and `intel-rapl-mmio` repeats.
        zones = sorted(root.glob("sys/class/powercap/intel-rapl:*"))
        kinds = {zone: read_text(zone / "name").partition("-")[0] for zone in zones}
        counted = {zone: kind for zone, kind in kinds.items() if kind in ("package", "dram")}
        self._counters = [_Counter(zone) for zone in counted]
        self.source = f"rapl {'+'.join(dict.fromkeys(counted.values()))}"

    def read(self) -> Reading:
        totals = [total for each in self._counters if (total := each.joules()) is not None]
        whole = totals and len(totals) == len(self._counters)
        return Reading(joules=sum(totals) if whole else None)


class _Counter:
    """Must be read more often than it wraps, which can be every few minutes."""

    def __init__(self, zone: Path) -> None:
        self._file = zone / "energy_uj"
        self._range = read_number(zone / "max_energy_range_uj")
        self._last, self._wrapped = 0.0, 0.0

    def joules(self) -> float | None:
        now = read_number(self._file)
        if now is None or not self._range:
            return None
        if now < self._last:
            self._wrapped += self._range
        self._last = now
        return (self._wrapped + now) / 1e6
