"""Which logical CPUs the workers may use."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from infer_bench.core.errors import UsageError
from infer_bench.system.sysfs import read_text

_NODE = r"(?:node|numa):?(\d{1,4})"
_SYSTEM = "sys/devices/system"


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
    """Among the allowed CPUs; hyper-threads of one core count once."""
    siblings = {_about(root, cpu, "topology/thread_siblings_list") for cpu in allowed()}
    return None if "" in siblings else len(siblings)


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
