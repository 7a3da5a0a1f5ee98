import contextlib
import ctypes
import os
import platform
import struct
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from infer_bench.core.errors import Unsupported
from infer_bench.core.precision import Precision
from infer_bench.engines.base import Target
from infer_bench.engines.openvino.evidence import is_emulated
from infer_bench.models import ort_session, recipes
from infer_bench.store.run import Run
from infer_bench.system import cpus, machine, peak_memory, processor
from tests import runs
from tests.runs import MACHINE


def tree(root, **files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 16),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"proc/self/cgroup": "0::/pod/app", "sys/fs/cgroup/pod/cpu.max": "50000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "4:cpu,cpuacct:/docker/abc",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            4,
        ),
    ],
)
def test_usable_cores_keep_within_the_containers_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    assert machine.usable_cores(tree(tmp_path, **files)) == cores


@pytest.mark.parametrize(
    ("architecture", "cpuinfo", "recipe"),
    [
        ("x86_64", "flags\t\t: fpu sse2 avx2", recipes.INT8_X86_NO_VNNI),
        ("x86_64", "flags\t\t: fpu sse2 avx2 avx_vnni", recipes.INT8_X86),
        ("aarch64", "Features\t: fp asimd asimddp", recipes.INT8_ARM),
    ],
)
def test_the_cpus_features_pick_the_int8_recipe(
    tmp_path, monkeypatch, architecture, cpuinfo, recipe
):
    monkeypatch.setattr(platform, "machine", lambda: architecture)
    found = machine.describe(tree(tmp_path, **{"proc/cpuinfo": cpuinfo}))
    assert (recipes.cpu_int8(found.cpu_features), found.emulated) == (recipe, False)


def test_qemu_is_recognised(tmp_path):
    tree(tmp_path, **{"proc/cpuinfo": "Features\t: asimd", "proc/thread-self/stat": ""})
    (tmp_path / "proc/thread-self/exe").symlink_to("/usr/bin/qemu-aarch64")
    assert "emulated" in machine.describe(tmp_path).name


def arm_cpuinfo(*parts, name=""):
    core = "processor\t: 0\n{}Features\t: fp asimd\nCPU implementer\t: {}\nCPU part\t: {}\n\n"
    named = f"model name\t: {name}\n" if name else ""
    return {"proc/cpuinfo": "".join(core.format(named, *part.split(":")) for part in parts)}


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (arm_cpuinfo("0x41:0xd0c"), "Neoverse-N1"),
        (arm_cpuinfo("0x41:0xd42", name="ARMv8 Processor rev 1 (v8l)"), "Cortex-A78AE"),
        (arm_cpuinfo("0x41:0xd05", "0x41:0xd0b"), "Cortex-A55 and Cortex-A76"),
        (arm_cpuinfo("0xc0:0xac3"), "ARM core 0xc0:0xac3"),
        (arm_cpuinfo("0x41:0xd0b") | {"proc/device-tree/model": "A Board\0"}, "A Board"),
    ],
)
def test_an_arm_chip_is_named_by_its_cores(tmp_path, monkeypatch, files, name):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert machine.describe(tree(tmp_path, **files)).cpu == name


def as_format_1_described(folder, **fields):
    return runs.as_format_1(Run.create(folder, {}, MACHINE), **fields).header.machine


def test_two_arm_chips_differ_and_a_run_from_before_their_names_fits_either(tmp_path):
    old = as_format_1_described(tmp_path, architecture="aarch64", cpu="aarch64")
    one, other = (replace(old, cpu=f"Neoverse-{core}", unrecorded=()) for core in ("N1", "V1"))
    assert not one.is_like(other)
    assert old.is_like(one) and other.is_like(old)
    assert not old.is_like(replace(one, cpu_features=("sve",)))


def test_a_mac_s_run_from_before_its_features_were_read_fits_it(tmp_path):
    old = as_format_1_described(tmp_path, system="macOS-15", cpu="Apple M2", cpu_features=())
    assert old.is_like(replace(old, unrecorded=(), cpu_features=("asimdhp",)))
    assert not old.is_like(replace(old, unrecorded=(), cpu="Apple M3"))


def topology(cores, nodes=1, **more):
    """Each core is its CPUs, its socket and its capacity."""
    files = {f"sys/devices/system/node/node{n}/cpulist": "" for n in range(nodes)}
    for numbers, socket, capacity in cores:
        for cpu in numbers:
            place = f"sys/devices/system/cpu/cpu{cpu}"
            files[f"{place}/topology/thread_siblings_list"] = ",".join(map(str, numbers))
            files[f"{place}/topology/physical_package_id"] = str(socket)
            files[f"{place}/cpu_capacity"] = str(capacity)
    return files | more


PAIRS = [((n, n + 1), 0, 1024) for n in range(0, 12, 2)]
SINGLES = [((n,), 0, 1024) for n in range(12, 16)]


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        (topology(PAIRS + SINGLES), 10),
        (topology(PAIRS + SINGLES, **{"sys/devices/cpu_core/cpus": "0-11"}), 6),
        (topology([((n, n + 8), n // 4, 1024) for n in range(8)], nodes=2), 4),
        (topology([((n,), n // 4, 414 if n < 12 else 1024) for n in range(16)]), 4),
        (topology([((n,), n // 4, 1024) for n in range(16)]), 16),  # clusters, as on an Orin
    ],
)
def test_the_default_threads_are_one_sockets_performance_cores(
    tmp_path, monkeypatch, files, threads
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    root = tree(tmp_path, **files, **{"proc/cpuinfo": "flags\t: sse2"})
    assert machine.describe(root).default_threads == threads


def test_windows_says_which_cores_are_for_performance():
    def record(relationship, efficiency_class=0):
        return struct.pack("<IIBB38x", relationship, 48, 0, efficiency_class)

    records = record(3) + record(0, 1) * 6 + record(2) + record(0, 0) * 8
    assert cpus.performance_cores_among(records) == 6


def test_apple_silicon_has_half_precision():
    found = processor.of_apple_silicon(
        {
            "machdep.cpu.brand_string": "Apple M1",
            "hw.optional.neon": "1",
            "hw.optional.arm.FEAT_FP16": "1",
            "hw.optional.arm.FEAT_BF16": "0",
            "hw.perflevel0.physicalcpu": "4",
        }
    )
    assert found == processor.Processor("Apple M1", ["asimd", "asimdhp"], 4)
    assert Precision.FP16.is_native(found.flags) and not Precision.BF16.is_native(found.flags)


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86"
)
def test_cpuid_gives_the_features_that_linux_lists():
    from archspec.vendor.cpuid.cpuid import CPUID

    asked, listed = processor.of_x86(CPUID(), None), processor.describe(Path("/"))
    known = {flag for bits in processor.X86_FEATURES.values() for flag in bits}
    assert set(asked.flags) >= known & set(listed.flags)  # an old kernel may list fewer
    assert "sse2" in asked.flags and asked.name.split() == listed.name.split()


def test_vnni_without_avx512_is_seen_by_cpuid():
    leaves = {(0, 0): (7, 0, 0, 0), (1, 0): (0, 0, 0, 1 << 26), (7, 1): (1 << 4, 0, 0, 0)}
    found = processor.of_x86(lambda *leaf: leaves.get(leaf, (0, 0, 0, 0)), None)
    assert recipes.cpu_int8(found.flags) == recipes.INT8_X86


@pytest.mark.parametrize(
    ("features", "emulated"),
    [
        (("sse2", "avx512_bf16", "avx512_fp16", "amx_bf16"), ["fp16"]),  # Sapphire Rapids
        (("sse2", "avx512_bf16", "avx512_fp16", "amx_bf16", "amx_fp16"), []),  # Granite Rapids
        (("sse2", "avx2", "avx_vnni"), ["fp16", "bf16"]),  # Lunar Lake
    ],
)
def test_a_type_that_onednn_converts_is_not_native(features, emulated):
    targets = [Target("cpu", precision, {}, features) for precision in ("fp16", "bf16")]
    assert [t.precision for t in targets if is_emulated(t, ["FP32", "FP16", "BF16"])] == emulated
    assert [
        t.precision for t in targets if not Precision(t.precision).is_native(features)
    ] == emulated


@pytest.mark.parametrize(("version", "refused"), [("1.22.1", True), ("1.23.0", False)])
def test_onnx_runtime_is_not_started_where_it_would_abort(tmp_path, monkeypatch, version, refused):
    place = "sys/devices/system/cpu"
    files = {f"{place}/present": "0-7", f"{place}/online": "0-3"}
    files["onnxruntime_gpu-1.dist-info/METADATA"] = f"Name: onnxruntime-gpu\nVersion: {version}\n"
    monkeypatch.syspath_prepend(tree(tmp_path, **files))
    monkeypatch.setenv("INFER_BENCH_SYSROOT", str(tmp_path))
    ort_session.import_runtime()  # while this is no ARM
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(Unsupported, match="as 4-7 are") if refused else contextlib.nullcontext():
        ort_session.import_runtime()


def test_peak_memory_is_read_on_windows(monkeypatch):
    def fill(process, counters, size):
        assert size == 8 + 8 * ctypes.sizeof(ctypes.c_size_t)
        counters.contents.peak_working_set = 250_000_000
        return 1

    kernel32 = SimpleNamespace(K32GetProcessMemoryInfo=fill)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), raising=False)
    monkeypatch.setattr(sys, "platform", "win32")
    assert peak_memory.peak_rss_mb() == 250
