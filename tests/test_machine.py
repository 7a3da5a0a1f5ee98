import os
import platform

import pytest

from infer_bench.models import recipes
from infer_bench.system import machine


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
