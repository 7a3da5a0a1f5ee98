"""Which logical CPUs the workers may use."""

import contextlib
import ctypes
import os
import re
import struct
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from infer_bench.core.errors import UsageError
from infer_bench.system.sysfs import read_text

_NODE = r"(?:node|numa):?(\d{1,4})"
_SYSTEM = "sys/devices/system"
_EFFICIENCY_CORE = 2 / 3  # its capacity is under this share of the strongest core's
_CORE, _PACKAGE, _ALL = 0, 3, 0xFFFF  # Windows' LOGICAL_PROCESSOR_RELATIONSHIP


def allowed() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def resolve(parts: tuple[str, ...], root: Path = Path("/")) -> set[int]:
    chosen: set[int] = set()
    for part in parts:
        node = re.fullmatch(_NODE, part)
        listed = read_text(root / _SYSTEM / f"node/node{int(node[1])}/cpulist") if node else part
        found = _numbers(listed) & allowed() if node else _numbers(listed)
        if not found or not found <= allowed():
            raise UsageError(
                f"--cpus {part}: there is no such {'node' if node else 'range'} for this process. "
                f"It may use CPUs {as_text(allowed())}"
            )
        chosen |= found
    return chosen


@contextlib.contextmanager
def pinned(parts: tuple[str, ...]) -> Iterator[None]:
    """Workers inherit the mask, and Linux gives them memory from the node that they run on."""
    if not parts:
        yield
        return
    if not hasattr(os, "sched_setaffinity"):
        raise UsageError("--cpus needs Linux. Drop it here")
    before = allowed()
    os.sched_setaffinity(0, resolve(parts))
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def physical_cores(root: Path) -> int | None:
    """The number of cores among the allowed CPUs. Hyper-threads of one core count once."""
    siblings = {_about(root, cpu, "topology/thread_siblings_list") for cpu in allowed()}
    return None if "" in siblings else len(siblings)


def performance_cores(root: Path) -> int | None:
    """The number of fast cores among the allowed CPUs, on the socket that has the most."""
    # Intel lists its performance cores, and ARM gives each core a capacity.
    strong = allowed() & _numbers(read_text(root / "sys/devices/cpu_core/cpus")) or allowed()
    capacities = {cpu: int(_about(root, cpu, "cpu_capacity") or 1) for cpu in strong}
    least = _EFFICIENCY_CORE * max(capacities.values())
    # Old ARM kernels call each cluster a package, so a socket must also be a node of memory.
    nodes = len(list(root.glob(f"{_SYSTEM}/node/node[0-9]*")))
    sockets = {
        _about(root, cpu, "topology/thread_siblings_list"): (
            _about(root, cpu, "topology/physical_package_id") if nodes > 1 else ""
        )
        for cpu in strong
        if capacities[cpu] >= least
    }
    return None if "" in sockets else max(Counter(sockets.values()).values())


def performance_cores_on_windows() -> int | None:
    if sys.platform != "win32":
        return None
    size = ctypes.c_uint32(1 << 20)
    records = ctypes.create_string_buffer(size.value)
    if not ctypes.windll.kernel32.GetLogicalProcessorInformationEx(
        _ALL, records, ctypes.pointer(size)
    ):
        return None
    return performance_cores_among(records.raw[: size.value])


def performance_cores_among(records: bytes) -> int:
    """Read Windows' SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX. A higher class is a faster core."""
    classes, sockets, offset = [], 0, 0
    while offset < len(records):
        relationship, size, _, efficiency_class = struct.unpack_from("<IIBB", records, offset)
        if relationship == _CORE:
            classes.append(efficiency_class)
        elif relationship == _PACKAGE:
            sockets += 1
        offset += size
    return max(classes.count(max(classes)) // max(sockets, 1), 1)


def offline(root: Path) -> set[int]:
    present, online = (
        _numbers(read_text(root / _SYSTEM / "cpu" / n)) for n in ("present", "online")
    )
    return present - online


def governors(root: Path) -> tuple[str, ...]:
    return tuple(
        sorted({_about(root, cpu, "cpufreq/scaling_governor") for cpu in allowed()} - {""})
    )


def clocks_mhz(root: Path) -> list[float]:
    clocks = (_about(root, cpu, "cpufreq/scaling_cur_freq") for cpu in allowed())
    return [int(khz) / 1e3 for khz in clocks if khz.isdecimal()]


def heat_events(root: Path) -> int:
    """How often the allowed CPUs have been slowed for heat since boot. Intel's alone count."""
    counters = [f"thermal_throttle/{part}_throttle_count" for part in ("core", "package")]
    return sum(int(_about(root, cpu, name) or 0) for cpu in allowed() for name in counters)


def as_text(cpus: set[int]) -> str:
    firsts = sorted(cpu for cpu in cpus if cpu - 1 not in cpus)
    lasts = sorted(cpu for cpu in cpus if cpu + 1 not in cpus)
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def _numbers(listed: str) -> set[int]:
    ranges = (part.split("-") for part in listed.split(",") if part)
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def _about(root: Path, cpu: int, name: str) -> str:
    return read_text(root / _SYSTEM / f"cpu/cpu{cpu}" / name)
