"""A single-board computer's release, power mode, clocks and temperatures."""

import re
from pathlib import Path

from infer_bench.system.sysfs import read_number, read_text

# The Jetson Linux (L4T) release with which each JetPack began.
_JETPACKS = {
    (32, 6, 1): "4.6",
    (35, 1, 0): "5.0",
    (35, 2, 1): "5.1",
    (36, 2, 0): "6.0",
    (36, 4, 0): "6.1",
    (36, 4, 3): "6.2",
    (38, 2, 0): "7.0",
    (38, 4, 0): "7.1",
    (39, 0, 0): "7.2",
}
_CPU_POLICIES = "sys/devices/system/cpu/cpufreq/policy*"


def is_jetson(root: Path) -> bool:
    tegra = "nvidia,tegra" in read_text(root / "proc/device-tree/compatible")
    return tegra or (root / "etc/nv_tegra_release").exists()


def release(root: Path) -> str | None:
    text = read_text(root / "etc/nv_tegra_release")
    found = re.match(r"# R(\d+) .*?REVISION: (\d+)\.(\d+)", text)
    if not found:
        return None
    l4t, name = tuple(map(int, found.groups())), f"L4T {'.'.join(found.groups())}"
    since = [first for first in _JETPACKS if first[0] == l4t[0] and first <= l4t]
    return f"JetPack {_JETPACKS[max(since)]} ({name})" if since else name


def power_mode(root: Path) -> str | None:
    """Read the mode from nvpmodel's files, since its command may need root."""
    mode = re.search(r"pmode:0*(\d+)", read_text(root / "var/lib/nvpmodel/status"))
    if not mode:
        return None
    pattern = rf"^< *POWER_MODEL +ID={mode[1]} +NAME=([^\s>]+)"
    named = re.search(pattern, read_text(root / "etc/nvpmodel.conf"), re.MULTILINE)
    return named[1] if named else mode[1]


def gpu_devfreq(root: Path) -> Path | None:
    """The folder of a Jetson's GPU clock: Thor's, Orin's and the Nano's, Xavier's, the TX2's."""
    names = ("gpu-gpc-0", "*.gpu", "*.ga10b", "*.gv11b", "*.gp10b")
    return next((f for name in names for f in root.glob(f"sys/class/devfreq/{name}")), None)


def gpu_clock_mhz(root: Path) -> float | None:
    gpu = gpu_devfreq(root)
    return (read_number(gpu / "cur_freq", 1e6) or None) if gpu else None


def used_memory_mb(root: Path) -> float | None:
    """The use of the one memory that a Jetson's CPU and GPU share."""
    sizes = dict(re.findall(r"(MemTotal|MemAvailable): +(\d+)", read_text(root / "proc/meminfo")))
    if len(sizes) < 2:
        return None
    return (int(sizes["MemTotal"]) - int(sizes["MemAvailable"])) * 1024 / 1e6


def clocks_pinned(root: Path) -> bool:
    """Whether each clock's floor is raised to its ceiling, as jetson_clocks leaves it."""
    gpu = gpu_devfreq(root)
    if not gpu or not is_jetson(root):
        return False
    pairs = [(gpu / "min_freq", gpu / "max_freq")]
    pairs += [(p / "scaling_min_freq", p / "scaling_max_freq") for p in root.glob(_CPU_POLICIES)]
    limits = [(read_text(low), read_text(high)) for low, high in pairs]
    # The policy of a cluster that the power mode has switched off cannot be read.
    return all(limits[0]) and all(low == high for low, high in limits)


def temperatures_c(root: Path) -> dict[str, float]:
    zones = sorted(root.glob("sys/class/thermal/thermal_zone*"))
    found = {read_text(zone / "type"): read_number(zone / "temp", 1000) for zone in zones}
    # A zone that is powered down gives an error or -256 °C. PMIC-Die always gives 100 °C.
    return {
        name.lower().removesuffix("-thermal").removesuffix("-therm"): value
        for name, value in found.items()
        if value is not None and value > -100 and name != "PMIC-Die"
    }


def state(root: Path) -> str | None:
    """One line for a run's notes, or None on a machine that is not a board."""
    if not is_jetson(root) and not read_text(root / "proc/device-tree/model"):
        return None
    mode, gpu = power_mode(root), gpu_devfreq(root)
    cpus = (read_number(policy / "scaling_cur_freq", 1e3) for policy in root.glob(_CPU_POLICIES))
    cpu_mhz = max(filter(None, cpus), default=None)
    gpu_mhz = gpu_clock_mhz(root)
    heat = ", ".join(f"{zone} {value:.0f} °C" for zone, value in temperatures_c(root).items())
    parts = [release(root)]
    if mode:
        parts.append(f"power mode {mode}")
    if gpu:
        parts.append("clocks pinned" if clocks_pinned(root) else "clocks follow the load")
    if cpu_mhz:
        parts.append(f"CPU at {cpu_mhz:.0f} MHz")
    if gpu_mhz:
        parts.append(f"GPU at {gpu_mhz:.0f} MHz")
    return "; ".join(filter(None, [*parts, heat])) or None
