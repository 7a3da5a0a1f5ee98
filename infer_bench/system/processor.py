"""The CPU's name and its features, spelt on every system as Linux spells them."""

import platform
import re
import struct
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from infer_bench.core.machine import names_no_chip
from infer_bench.system import cpus
from infer_bench.system.sysfs import read_text

# By the implementer's number, then the part's.
_ARM_CORES = {
    0x41: {
        0xD03: "Cortex-A53",
        0xD05: "Cortex-A55",
        0xD07: "Cortex-A57",
        0xD08: "Cortex-A72",
        0xD09: "Cortex-A73",
        0xD0B: "Cortex-A76",
        0xD0C: "Neoverse-N1",
        0xD40: "Neoverse-V1",
        0xD41: "Cortex-A78",
        0xD42: "Cortex-A78AE",
        0xD49: "Neoverse-N2",
        0xD4F: "Neoverse-V2",
        0xD83: "Neoverse-V3AE",
        0xD84: "Neoverse-V3",
    },
    0x4E: {0x003: "Denver 2", 0x004: "Carmel"},
}
_APPLE_FEATURES = {
    "hw.optional.neon": "asimd",
    "hw.optional.neon_fp16": "asimdhp",
    "hw.optional.arm.FEAT_FP16": "asimdhp",
    "hw.optional.arm.FEAT_DotProd": "asimddp",
    "hw.optional.arm.FEAT_I8MM": "i8mm",
    "hw.optional.arm.FEAT_BF16": "bf16",
    "hw.optional.arm.FEAT_SME": "sme",
}
_EAX, _EBX, _ECX, _EDX = range(4)
# By CPUID's leaf, subleaf and register: the bit of each.
X86_FEATURES = {
    (1, 0, _ECX): {"fma": 12, "sse4_1": 19, "sse4_2": 20, "avx": 28, "f16c": 29},
    (1, 0, _EDX): {"sse2": 26},
    (7, 0, _EBX): {"avx2": 5, "avx512f": 16, "avx512bw": 30, "avx512vl": 31},
    (7, 0, _ECX): {"avx512_vnni": 11},
    (7, 0, _EDX): {"amx_bf16": 22, "avx512_fp16": 23, "amx_int8": 25},
    (7, 1, _EAX): {"avx_vnni": 4, "avx512_bf16": 5, "amx_fp16": 21},
}
_BRAND_LEAVES = (0x80000002, 0x80000003, 0x80000004)


@dataclass(frozen=True)
class Processor:
    name: str
    flags: list[str]
    performance_cores: int | None  # on one socket


def describe(root: Path) -> Processor:
    if text := read_text(root / "proc/cpuinfo"):
        return _on_linux(text, root)
    if sys.platform == "darwin":
        said = subprocess.run(["/usr/sbin/sysctl", "hw", "machdep.cpu"], capture_output=True)
        values = _fields(said.stdout.decode(errors="replace"))
        if platform.machine() == "arm64":
            return of_apple_silicon(values)
    cores = cpus.performance_cores_on_windows()
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return Processor(platform.processor(), ["asimd"], cores)
    from archspec.vendor.cpuid.cpuid import CPUID

    return of_x86(CPUID(), cores)


def of_apple_silicon(sysctl: Mapping[str, str]) -> Processor:
    flags = {flag for name, flag in _APPLE_FEATURES.items() if sysctl.get(name) == "1"}
    cores = int(sysctl.get("hw.perflevel0.physicalcpu", 0)) or None
    return Processor(sysctl.get("machdep.cpu.brand_string", ""), sorted(flags), cores)


def of_x86(cpuid: Callable[[int, int], tuple[int, ...]], cores: int | None) -> Processor:
    last_leaf = cpuid(0, 0)[_EAX]
    flags = [
        flag
        for (leaf, subleaf, register), bits in X86_FEATURES.items()
        for flag, bit in bits.items()
        if leaf <= last_leaf and cpuid(leaf, subleaf)[register] >> bit & 1
    ]
    brand = b"".join(struct.pack("<4I", *cpuid(leaf, 0)) for leaf in _BRAND_LEAVES)
    return Processor(brand.partition(b"\0")[0].decode().strip(), flags, cores)


def _on_linux(cpuinfo: str, root: Path) -> Processor:
    fields = _fields(cpuinfo)
    name = (read_text(root / "proc/device-tree/model") or fields.get("model name", "")).strip()
    if names_no_chip(name):
        name = _arm_cores(cpuinfo) or name
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    return Processor(name, flags, cpus.performance_cores(root))


def _arm_cores(cpuinfo: str) -> str:
    numbers = re.findall(r"CPU implementer\s*: (0x\w+).*?CPU part\s*: (0x\w+)", cpuinfo, re.DOTALL)
    names = {
        _ARM_CORES.get(int(maker, 16), {}).get(int(part, 16), f"ARM core {maker}:{part}")
        for maker, part in numbers
    }
    return " and ".join(sorted(names))


def _fields(text: str) -> dict[str, str]:
    return dict(re.findall(r"^([\w. ]+?)\s*: (.*)$", text, re.MULTILINE))
