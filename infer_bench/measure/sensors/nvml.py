"""An NVIDIA GPU, through NVML."""

from typing import Any

from infer_bench.measure.sensors import Reading
from infer_bench.system.nvml import Nvml

# Bits of the clock event mask. Idling, and clocks that the user has set, are not throttling.
THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "heat",
    0x40: "heat (hardware)",
    0x80: "power brake",
}


class NvmlGpu:
    source = "nvml"

    def __init__(self, nvml: Nvml, handle: Any, pid: int) -> None:
        self._nvml, self._handle, self._pid = nvml, handle, pid

    def read(self) -> Reading:
        names = self._nvml.library
        millijoules = self._ask("nvmlDeviceGetTotalEnergyConsumption")
        milliwatts = self._ask("nvmlDeviceGetPowerUsage")
        memory = self._ask("nvmlDeviceGetMemoryInfo")
        busy = self._ask("nvmlDeviceGetUtilizationRates")
        return Reading(
            joules=None if millijoules is None else millijoules / 1e3,
            watts=None if milliwatts is None else milliwatts / 1e3,
            gpu_memory_mb=self._own_memory_mb(),
            gpu_memory_all_mb=memory.used / 1e6 if memory else None,
            gpu_percent=busy.gpu if busy else None,
            gpu_clock_mhz=self._ask("nvmlDeviceGetClockInfo", names.NVML_CLOCK_SM) or None,
            gpu_memory_clock_mhz=self._ask("nvmlDeviceGetClockInfo", names.NVML_CLOCK_MEM) or None,
            temperature_c=self._temperature_c(),
            throttled=self._throttled(),
        )

    def _ask(self, function: str, *arguments: Any) -> Any:
        return self._nvml.ask(function, self._handle, *arguments)

    def _own_memory_mb(self) -> float | None:
        # In a container NVML may list the host's process ids, and Windows gives no sizes.
        processes = self._ask("nvmlDeviceGetComputeRunningProcesses") or []
        used = next((each.usedGpuMemory for each in processes if each.pid == self._pid), None)
        return used / 1e6 if used else None

    # NVIDIA is retiring the second name in each of these, and older drivers lack the first.
    def _temperature_c(self) -> float | None:
        die = self._nvml.library.NVML_TEMPERATURE_GPU
        newer = self._ask("nvmlDeviceGetTemperatureV", die)
        return self._ask("nvmlDeviceGetTemperature", die) if newer is None else newer

    def _throttled(self) -> tuple[str, ...] | None:
        mask = self._ask("nvmlDeviceGetCurrentClocksEventReasons")
        if mask is None:
            mask = self._ask("nvmlDeviceGetCurrentClocksThrottleReasons")
        if mask is None:
            return None
        return tuple(reason for bit, reason in THROTTLE_REASONS.items() if mask & bit)
