"""A Jetson's power rails, GPU load and temperatures, through sysfs."""

import math
from pathlib import Path

from infer_bench.measure.sensors import Reading
from infer_bench.system import board
from infer_bench.system.sysfs import read_number, read_text

_TOTALS = ("VDD_IN", "VIN", "POM_5V_IN")  # where there is one, it feeds all the other rails
_NOT_SUMMED = ("NC", "VDDQ_VDD2_1V8AO")  # not connected; a part of VIN_SYS_5V0 on AGX Orin

Rail = tuple[float, tuple[Path, ...]]  # a factor and files, whose product is microwatts


class Jetson:
    def __init__(self, root: Path, uses_gpu: bool) -> None:
        self._root, self._gpu = root, board.gpu_devfreq(root) if uses_gpu else None
        self._rails = _rails(root)
        self.source = f"rails {'+'.join(self._rails)}"

    def read(self) -> Reading:
        gpu = self._gpu
        return Reading(
            watts=self._watts(),
            gpu_percent=read_number(gpu / "device/load", 10) if gpu else None,
            gpu_clock_mhz=board.gpu_clock_mhz(self._root) if gpu else None,
            gpu_memory_all_mb=board.used_memory_mb(self._root) if gpu else None,
            temperature_c=max(board.temperatures_c(self._root).values(), default=None),
        )

    def _watts(self) -> float | None:
        microwatts = 0.0
        for unit, files in self._rails.values():
            factors = [value for file in files if (value := read_number(file)) is not None]
            if len(factors) < len(files):
                return None  # a part of the sum would pass for the whole
            microwatts += unit * math.prod(factors)
        return microwatts / 1e6 or None


def _rails(root: Path) -> dict[str, Rail]:
    """The rails that add up to the module's draw, each counted once."""
    rails: dict[str, Rail] = {}
    for chip in sorted(root.glob("sys/class/hwmon/hwmon*")):
        name = read_text(chip / "name")
        if name == "ina238":  # on Thor's carrier board, at the input
            rails["VIN"] = (1, (chip / "power1_input",))
        elif name == "ina3221":
            for channel in (1, 2, 3):  # the higher numbers are shunt voltages
                label = read_text(chip / f"in{channel}_label")
                if label and label not in _NOT_SUMMED:
                    files = (chip / f"in{channel}_input", chip / f"curr{channel}_input")
                    rails[label] = (1, files)
    # JetPack 4 has another driver, which gives milliwatts.
    for named in sorted(root.glob("sys/bus/i2c/drivers/ina3221x/*/iio:device*/rail_name_?")):
        if (label := read_text(named)) and label not in _NOT_SUMMED:
            rails[label] = (1000, (named.with_name(f"in_power{named.name[-1]}_input"),))
    return next(({total: rails[total]} for total in _TOTALS if total in rails), rails)
