"""The clock and heat of the CPUs that the workers may use."""

from pathlib import Path

from infer_bench.measure.sensors.base import Reading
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
