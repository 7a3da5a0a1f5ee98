"""The clock, heat and energy of the CPUs that the workers may use."""

from pathlib import Path

from infer_bench.measure.sensors import Reading
from infer_bench.system import cpus
from infer_bench.system.sysfs import read_number, read_text

_CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "soc_thermal")


class Cpu:
    source = "cpu"

    def __init__(self, root: Path) -> None:
        self._root, self._heat_events = root, cpus.heat_events(root)
        chips = (
            chip for chip in root.glob("sys/class/hwmon/*") if read_text(chip / "name") in _CHIPS
        )
        self._thermometers = [file for chip in chips for file in chip.glob("temp*_input")]

    def read(self) -> Reading:
        before, self._heat_events = self._heat_events, cpus.heat_events(self._root)
        degrees = filter(None, (read_number(file, 1000) for file in self._thermometers))
        clocks = cpus.clocks_mhz(self._root)
        return Reading(
            # An idle core's clock says nothing of the work.
            cpu_clock_mhz=max(clocks, default=None),
            temperature_c=max(degrees, default=None),
            throttled=("heat",) if self._heat_events > before else None,
        )


class Rapl:
    """The energy counters of Intel and AMD processors, through Linux's powercap."""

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
    """An energy counter. It must be read more often than it wraps, which can take only minutes."""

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
