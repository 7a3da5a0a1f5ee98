"""Modules that pickle or copy.deepcopy refuses."""

import copy
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import infer_bench
from infer_bench.api.arguments import as_flags
from infer_bench.commands.deploy.torch_files import pickled_modules
from infer_bench.config.source import Source
from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.models import export, networks, torch_file
from infer_bench.workers import user_code

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
SHAPE = (3, 8, 8)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
        self.head = nn.Linear(288, 40)  # more weights than the exporter would fold

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).relu().flatten(1))


def with_computed_weights(*appliers):
    net = Net()
    for apply in appliers:
        apply(net.conv)
        apply(net.head)
    return net


class Holder(Net):
    """Uses its lock, its log and its tensor, and only holds the rest."""

    def __init__(self):
        super().__init__()
        self.lock, self.log = threading.Lock(), Path("calls.log").open("w")  # noqa: SIM115
        self.scale = self.conv.bias.sum() + 2
        self.counter, self.pool = (n for n in range(9)), ThreadPoolExecutor(1)

    def forward(self, x):
        with self.lock:
            self.log.write("called\n")
            return super().forward(x) * self.scale

    def __getstate__(self):
        raise TypeError("not to be copied")


class PerThread(Net):
    """Its copy runs, but silently without the scale."""

    def __init__(self):
        super().__init__()
        self.settings = threading.local()
        self.settings.scale = 3.0

    def forward(self, x):
        return super().forward(x) * getattr(self.settings, "scale", 1.0)


def with_script():
    net = Net()
    net.norm = torch.jit.script(nn.Sequential(net.norm, nn.Conv2d(8, 8, 1)))
    return net


def pruned(layer):
    prune.l1_unstructured(layer, "weight", 0.5)


FIXED, TRACED = "computed once", "torch.export traced"
MODULES = {
    "weight_norm": (lambda: with_computed_weights(parametrizations.weight_norm), FIXED),
    "old weight_norm": (lambda: with_computed_weights(nn.utils.weight_norm), FIXED),
    "spectral_norm, orthogonal": (
        lambda: with_computed_weights(parametrizations.orthogonal, parametrizations.spectral_norm),
        FIXED,
    ),
    "old spectral_norm": (lambda: with_computed_weights(nn.utils.spectral_norm), FIXED),
    "pruned": (lambda: with_computed_weights(pruned, pruned), FIXED),
    "lock, log, generator": (Holder, ""),
    "thread's own": (PerThread, TRACED),
    "scripted": (with_script, ""),
}


def exported(net, through, folder, monkeypatch):
    if through == "function":
        monkeypatch.setattr(user_code, "load", lambda target: net)
        return export.export(Source("net", "function", "a:b"), {"": SHAPE}, None, None, folder)
    with as_flags("sweep", net, {"shape": "3x8x8"}) as flags:
        source = Source("net", "module", str(flags.module))
        return export.export(source, {"": SHAPE}, None, None, folder)


@pytest.mark.parametrize("through", ["function", "api"])
@pytest.mark.parametrize("name", MODULES)
def test_the_saved_module_gives_the_originals_outputs(name, through, in_folder, monkeypatch):
    make, note = MODULES[name]
    net = make()
    state, kinds = copy.deepcopy(net.state_dict()), [*map(type, net.modules())]
    manifest = exported(net, through, in_folder, monkeypatch)

    assert all(each.training for each in net.modules()) or through == "function"
    assert kinds == [*map(type, net.modules())]
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)
    file, x = in_folder / manifest.torch_file, torch.randn(5, *SHAPE)
    (got,) = torch_file.output_tensors(torch_file.load(file)(x))
    torch.testing.assert_close(got, net.eval()(x))
    assert [note in each for each in manifest.notes] == ([True] if note else [])
    assert manifest.fixed_batch is None
    graph = onnx.load(in_folder / GRAPH_FILE).graph
    weights = {node.input[1] for node in graph.node if node.op_type in ("Conv", "Gemm")}
    assert len(weights) >= 2 and weights <= {each.name for each in graph.initializer}
    assert {m.partition(".")[0] for m in pickled_modules(file)} <= {
        "torch",
        "tests",
        *sys.stdlib_module_names,
    }
    with zipfile.ZipFile(file) as archive:
        assert not any(b"site-packages" in archive.read(each) for each in archive.namelist())


def test_a_module_that_cannot_be_saved_keeps_its_export(in_folder, monkeypatch):
    net = PerThread()
    net.head.register_forward_hook(lambda layer, inputs, output: output * 2)  # a trace has it twice
    manifest = exported(net, "function", in_folder, monkeypatch)
    assert manifest.torch_file is None and not list(in_folder.glob("*.pt"))
    assert "cannot be saved for PyTorch (its copy gives other outputs)" in manifest.notes[0]


def test_a_trace_serves_only_the_shape_that_it_was_made_at(in_folder):
    class Pooled(nn.Conv2d):
        def forward(self, x):
            return super().forward(x) * self.settings.scale

    net = Pooled(3, 4, 1)
    net.settings = PerThread().settings
    with (
        as_flags("sweep", net, {"shape": "3x8x8"}) as flags,
        pytest.raises(infer_bench.UsageError, match=r"holds a _local.*file.py:function"),
    ):
        networks.build(Source("net", "module", str(flags.module)), {"": (3, 9, 9)}, None, None)


def test_weight_norm_and_a_script_are_swept_at_int8_too_and_deployed(in_folder):
    scripted = torch.jit.script(nn.Flatten())
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), scripted)
    parametrizations.weight_norm(net[0])
    nn.utils.weight_norm(net[2])
    items = np.random.default_rng(0).normal(size=(32, *SHAPE)).astype("f4")
    cells = {"engine": "torch,ort", "precision": "fp32,int8", "batch": 1, "threads": 1}
    rows = infer_bench.sweep(net, data=items, calib=items, blocks=1, **cells)
    assert [row["status"] for row in rows] == ["ok"] * 4
    assert any(FIXED in note for note in rows.notes)

    only_torch = cells | {"engine": "torch", "precision": "fp32"}
    infer_bench.sweep(net, data=items, blocks=1, deploy="shipped", **only_torch)
    np.save("x.npy", items[:1])
    subprocess.run([sys.executable, "shipped/run.py", "x.npy"], check=True)
    (file,) = Path("shipped").glob("*.pt")
    x = torch.from_numpy(items)
    torch.testing.assert_close(torch_file.load(file)(x), net(x))
