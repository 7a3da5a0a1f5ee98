"""The machine that a run is measured on."""

import math
import os
import platform
import re
from pathlib import Path

import psutil

from infer_bench.core.machine import Machine
from infer_bench.system import board, cpus, nvml, processor
from infer_bench.system.sysfs import board_root, read_text

_FEATURES = r"sse2|sse4_\d|fma|f16c|avx.*|amx.*|asimd.*|neon|i8mm|bf16|sve.*|sme.*"
_ARM = ("aarch64", "arm64", "armv7l")


def describe(root: Path = Path("/")) -> Machine:
    architecture = platform.machine()
    cpu = processor.describe(root)
    # qemu-user fakes /proc/self but not /proc/thread-self; old ones show the host's CPU, too.
    host_cpu_shows = architecture in _ARM and "sse2" in cpu.flags
    emulated = (
        host_cpu_shows or "qemu-" in Path(os.path.realpath(root / "proc/thread-self/exe")).name
    )
    features = tuple(sorted(flag for flag in cpu.flags if re.fullmatch(_FEATURES, flag)))
    allowed = len(cpus.allowed())
    return Machine(
        host=platform.node(),
        system=platform.platform(),
        architecture=architecture,
        cpu=architecture if emulated else cpu.name or architecture,
        cpu_features=() if host_cpu_shows else features,
        physical_cores=cpus.physical_cores(root) or psutil.cpu_count(logical=False) or allowed,
        usable_cores=usable_cores(root),
        memory_mb=psutil.virtual_memory().total // 10**6,
        python=platform.python_version(),
        emulated=emulated,
        gpus=nvml.gpu_names(),
        power_mode=board.power_mode(board_root()),
        clocks_pinned=board.clocks_pinned(board_root()),
        allowed_cpus=allowed,
        governors=cpus.governors(root),
        performance_cores=cpu.performance_cores,
        jetson=board.is_jetson(board_root()),
    )


def usable_cores(root: Path = Path("/")) -> int:
    limits = [len(cpus.allowed())]
    for group in _control_groups(root):
        v1 = [read_text(group / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
        quota, period = read_text(group / "cpu.max").split() or v1
        if quota.isdigit():
            limits.append(max(1, math.floor(int(quota) / int(period))))
    return min(limits)


def free_memory_mb(root: Path = Path("/")) -> float:
    free = [psutil.virtual_memory().available]
    for group in _control_groups(root):
        limit = read_text(group / "memory.max") or read_text(group / "memory.limit_in_bytes")
        if limit.isdigit():
            # The group's usage counts file cache that would be given up, so take off only ours.
            free.append(int(limit) - psutil.Process().memory_info().rss)
    return min(free) / 1e6


def _control_groups(root: Path) -> list[Path]:
    """This process's groups and their ancestors, since a limit on any of them binds."""
    groups = []
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        groups += [root / "sys/fs/cgroup" / controllers / level for level in (own, *own.parents)]
    return groups
