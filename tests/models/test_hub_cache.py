"""ONNX files with external weights in the hub's cache, where each file is a link."""

import os

import pytest

from infer_bench.core.errors import UsageError
from infer_bench.models import graphs
from tests.models.test_onnx_files import rewrite_entries, with_external_weights


def move_and_link(file, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    file.rename(target)
    file.symlink_to(os.path.relpath(target, file.parent))


def cached(cache, shared=(), repository="models--owner--name"):
    """The files named in `shared` are in the store that all repositories share."""
    snapshot = cache / repository / "snapshots/c0ffee"
    snapshot.mkdir(parents=True)
    file = with_external_weights(snapshot / "onnx")
    whole = graphs.read(file)
    for number, name in enumerate(["m.onnx", "w.bin"]):
        move_and_link(file.with_name(name), blob := cache / repository / f"blobs/{number}")
        if name in shared:
            move_and_link(blob, cache / f"blobs/0{number}/hash")
    return file, whole


@pytest.mark.parametrize("shared", [(), ("w.bin",), ("m.onnx",), ("m.onnx", "w.bin")])
def test_weights_are_read_through_the_caches_links(tmp_path, shared):
    file, whole = cached(tmp_path, shared)
    assert graphs.read(file) == whole


@pytest.mark.parametrize("way", ["link out", "another's file", "no cache"])
def test_the_cache_opens_no_way_to_other_files(tmp_path, way):
    file, _ = cached(tmp_path, ["w.bin"], "plain" if way == "no cache" else "models--owner--name")
    if way == "link out":
        move_and_link(file.with_name("w.bin").resolve(), tmp_path / "token")
    if way == "another's file":
        rewrite_entries(file, location="../../../../blobs/01/hash")
    with pytest.raises(UsageError, match="outside its folder"):
        graphs.read(file)
