"""PyTorch models of every origin. Most call the worker's task directly, to spare the imports."""

import argparse
import os

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn

import infer_bench
from infer_bench import UsageError
from infer_bench.config.source import CATALOGUE, Source, parse_models
from infer_bench.models import export, networks
from infer_bench.models.builtin import LeNet5
from infer_bench.models.traceable import without_its_library

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "no-cache"}


def network(name, weights=None, shape=None):
    (source,) = parse_models(name)
    source = Source(source.name, source.kind, source.target, weights)
    return networks.build(source, {"": shape} if shape else {}, None, None)


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogue_has_the_published_sizes(name):
    entry = CATALOGUE[name]
    architecture = networks._architecture(entry.library, entry.architecture)
    with torch.device("meta"):
        parameters = sum(each.numel() for each in architecture.create().parameters())
    assert round(parameters / 1e6, 2) == entry.parameters_m
    assert "x".join(map(str, architecture.shape)) == entry.input


@pytest.mark.parametrize("name", ["inception_v3", "mobilenet_v3", "resnet18"])
def test_untrained_weights_are_seeded_and_give_sane_outputs(name):
    made = network(name, shape=(96, 96))
    with torch.no_grad():
        logits = made.module(networks._realistic_batch(made))
    assert made.weights == "untrained"
    assert 0.3 < logits.std() < 3
    assert logits.std(0).mean() > 0.05  # they depend on the picture
    assert all(m.weight.any() for m in made.module.modules() if isinstance(m, nn.BatchNorm2d))
    again = network(name, shape=(96, 96)).module.state_dict()
    assert all(torch.equal(value, again[key]) for key, value in made.module.state_dict().items())


def test_weights_out_of_reach_give_a_marked_model_with_no_accuracy(cli):
    (cli.folder / "data/n01440764").mkdir(parents=True)
    Image.new("RGB", (40, 40), "red").save(cli.folder / "data/n01440764/a.jpg")
    arguments = ("--model", "timm:test_resnet", "--size", 32, "--engine", "ort", "--batch", 3)
    row, _ = cli.sweep(*arguments, "--data", "data", env=OFFLINE)
    assert (row["status"], row["untrained"], row["top1"]) == ("ok", True, None)
    assert "timm:test_resnet (32x32) (untrained), batch 3" in cli.last.out
    assert "1 of the evaluated items are in the calibration data too" in cli.last.out
    assert "only 1 items calibrate INT8" in cli.last.out


SAVED_AS = {
    "plain": lambda state: state,
    "wrapped": lambda state: {"epoch": 3, "best": np.float64(0.9), "model": state},
    "parallel": lambda state: {f"module._orig_mod.{key}": value for key, value in state.items()},
    "lightning": lambda state: {
        "args": argparse.Namespace(lr=0.1),
        "state_dict": {f"net.{key}": value for key, value in state.items()}
        | {"loss.w": torch.ones(1)},
    },
    "new head": lambda state: {key.replace("fc3.", "fc3.1."): v for key, v in state.items()},
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_checkpoints_load_as_training_scripts_save_them(tmp_path, form):
    trained, image = LeNet5(num_classes=7), torch.randn(1, 1, 28, 28)
    torch.save(SAVED_AS[form](trained.state_dict()), tmp_path / "best.pth")
    assert torch.equal(network("lenet5", tmp_path / "best.pth").module(image), trained(image))


def test_a_checkpoint_of_another_architecture_is_refused(tmp_path):
    torch.save(timm.create_model("resnet34").state_dict(), tmp_path / "deeper.pth")
    with pytest.raises(UsageError, match=r"does not fit resnet18: it adds layer1\.2"):
        network("resnet18", tmp_path / "deeper.pth")


def test_a_checkpoint_runs_no_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": LeNet5().state_dict(), "extra": Planted()}, tmp_path / "a.pth")
    with pytest.raises(UsageError, match="would run code"):
        network("lenet5", tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


def test_a_fine_tuned_mobilenet_scores_what_its_training_script_gave_it(cli):
    random = np.random.default_rng(0)
    colours = random.uniform(70, 190, (7, 3))
    for n in range(140):
        pixels = colours[n % 7] + random.normal(0, 12, 3) + random.normal(0, 30, (50, 70, 3))
        file = cli.folder / ("val" if n < 70 else "train") / "GabcDef"[n % 7] / f"{n}.JPG"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(file)
    steps = torchvision.transforms
    transform = steps.Compose(
        [steps.Resize(40), steps.CenterCrop(32), steps.ToTensor(), steps.Normalize([0.5], [0.25])]
    )
    (x, y), (val_x, val_y) = (
        torch.utils.data.default_collate(
            list(torchvision.datasets.ImageFolder(cli.folder / part, transform))
        )
        for part in ("train", "val")
    )
    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v2(num_classes=7)
    for norm in (m for m in model.modules() if isinstance(m, nn.BatchNorm2d)):
        norm.momentum = 1.0
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(20):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    with torch.no_grad():
        model(x)
        its_own = (model.eval()(val_x).argmax(1) == val_y).sum().item() / 70
    torch.save({"state_dict": nn.DataParallel(model).state_dict()}, cli.folder / "best.pth")

    arguments = (
        "--model",
        "mobilenet_v2",
        "--weights",
        "best.pth",
        "--data",
        "val",
        "--calib",
        "train",
    )
    arguments += ("--size", 32, "--crop", 0.8, "--mean", 0.5, "--std", 0.25)
    rows = cli.sweep(*arguments, "--engine", "torch,ort", "--fp32", "--batch", 4)
    assert 0.3 < its_own < 1
    assert [(row["top1"], row["evaluated"]) for row in rows] == [(its_own, 70)] * 2
    assert "preprocessing used: centre crop 0.8, bilinear, RGB" in cli.last.out


def test_a_module_from_a_notebook_with_two_inputs_and_outputs(in_folder):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(11, 8), nn.Linear(8, 3)

        def forward(self, ids, mask):
            states = self.table(ids) * mask[..., None]
            return {"tags": self.head(states), "pooled": states.sum(1)}

    model = Tagger()
    examples = (torch.zeros(1, 5, dtype=torch.long), torch.ones(1, 5))
    rows = infer_bench.sweep((model, examples), engine="torch,ov", fp32=True, batch=3, blocks=1)
    assert [(row["model"], row["status"]) for row in rows] == [("Tagger", "ok")] * 2
    assert len([field for field in rows[1] if field.startswith("snr_db.")]) == 2
    assert rows[1]["agreement"] is None
    assert model.training  # the caller's module is left as it was


USERS_FILE = """
import torch
class Net(torch.nn.Conv2d):
    def forward(self, x):
        return super().forward(x){tail}
def make():
    return Net(3, 4, 3)
"""


def test_module_function_and_pt2_sweep_on_pytorch_too(cli):
    (cli.folder / "mine.py").write_text(USERS_FILE.format(tail=".relu()"))
    program = torch.export.export(nn.Conv2d(3, 4, 3).eval(), (torch.randn(2, 3, 8, 8),))
    torch.export.save(program, cli.folder / "saved.pt2")
    arguments = ("--model", "mine:make,saved.pt2", "--shape", "3x8x8", "--engine", "torch")
    rows = cli.sweep(*arguments, "--fp32", "--batch", "1,2")
    assert [row["status"] for row in rows] == ["ok", "ok", "unsupported", "ok"]
    assert "fixed at 2" in rows[2]["reason"]


def test_an_edit_to_a_users_module_changes_its_key(tmp_path):
    keys = []
    for n, tail in enumerate((".relu()", ".relu()", ".tanh()")):
        (tmp_path / f"edit{n}.py").write_text(USERS_FILE.format(tail=tail))
        (source,) = parse_models(f"{tmp_path}/edit{n}.py:make")
        keys.append(export.fingerprint(source, {"": (3, 8, 8)}))
    assert keys[0] == keys[1] != keys[2]


def test_a_batch_size_baked_in_by_the_export_is_found(tmp_path):
    (tmp_path / "baked.py").write_text(USERS_FILE.format(tail=".reshape(2, 144)"))
    (source,) = parse_models(f"{tmp_path}/baked.py:make")
    assert export.export(source, {"": (3, 8, 8)}, None, None, tmp_path).fixed_batch == 2


def test_an_export_that_differs_from_pytorch_is_refused(tmp_path):
    tail = " + (1 if torch.compiler.is_exporting() else 0)"
    (tmp_path / "unfaithful.py").write_text(USERS_FILE.format(tail=tail))
    (source,) = parse_models(f"{tmp_path}/unfaithful.py:make")
    with pytest.raises(infer_bench.InferBenchError, match="differs from PyTorch at batch 1"):
        export.export(source, {"": (3, 8, 8)}, None, None, tmp_path)


def test_a_librarys_model_is_traced_through_its_size_checks():
    class Branching(nn.Conv2d):
        def forward(self, x):
            return super().forward(x if x.shape[-1] >= 3 else x.repeat(1, 1, 3, 3))

    module = nn.Sequential(Branching(3, 4, 3))
    for size in (1, 8):
        example = torch.randn(2, 3, size, size)
        traced = without_its_library(module, example)
        assert isinstance(traced, torch.fx.GraphModule)
        assert torch.equal(traced(example), module(example))
