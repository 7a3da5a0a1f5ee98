import json
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from infer_bench.core.artifact import MODULE
from infer_bench.core.errors import Unsupported, UsageError
from infer_bench.harness import bundle as bundles
from infer_bench.harness.request import parse
from infer_bench.pipeline.recipe import Recipe
from tests import graphs
from tests.conftest import Cli
from tests.store.test_foreign_cache import forge

CELLS = ("--engine", "ort", "--batch", "3", "--threads", "1")
SOURCE = ("--model", "tiny.onnx", "--data", "data.npz")


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    cli, random = Cli(tmp_path_factory.mktemp("desktop")), np.random.default_rng(0)
    graphs.classifier(cli.folder / "tiny.onnx")
    images = random.normal(size=(200, 3, 1, 1)) * 2 + random.normal(size=(200, 3, 16, 16))
    np.savez(cli.folder / "data.npz", image=images.astype("f4"), labels=random.integers(0, 10, 200))
    exported = cli("export", *SOURCE, "--bundle", "bundle")
    assert exported.status == 0, exported.err
    return cli


@pytest.fixture
def bundle(desktop, tmp_path):
    return shutil.copytree(desktop.folder / "bundle", tmp_path / "bundle")


def entry_of(bundle):
    return json.loads((bundle / "bundle.json").read_text())["models"][0]


def rewrite(bundle, entry):
    (bundle / "bundle.json").write_text(json.dumps({"format": 1, "models": [entry]}))


def read(flags):
    return bundles.read(SimpleNamespace(request=parse(flags)))


def refusal(cli, bundle, *more):
    return cli.refuses("sweep", "--bundle", bundle, *CELLS, *more)


def test_accuracy_from_a_bundle_equals_the_local_one(desktop, cli, bundle):
    fields = ["cell_id", "model_hash", "status", "top1", "top5", "top1_ref", "top1_delta_lo"]
    fields += ["agreement", "snr_db", "max_abs_err", "evaluated", "reference", "recipe"]
    local, bundled = desktop.sweep(*SOURCE, *CELLS), cli.sweep("--bundle", bundle, *CELLS)
    assert [row["precision"] for row in bundled] == ["fp32", "int8"]
    assert all(row["top1"] > 0 and row["evaluated"] >= 100 for row in bundled)
    assert [[row[f] for f in fields] for row in bundled] == [[r[f] for f in fields] for r in local]


def test_a_bundle_has_a_graph_for_every_target_and_no_code(bundle):
    recipes = {"model", "fp16", "int8-u8s8", "int8-u8s7", "int8-s8s8", "int8-symmetric"}
    recipes |= {"int8-fused-u8s8", "int8-fused-u8s7"}
    assert recipes <= set(entry_of(bundle)["folders"])
    kinds = {file.suffix for file in bundle.rglob("*") if file.is_file()}
    assert kinds <= {".json", ".jsonl", ".onnx", ".npy", ".bin", ".data", ".param", ".mnn"}


def test_a_precision_that_the_bundle_lacks_costs_only_its_cells(desktop, cli):
    assert desktop("export", *SOURCE, "--fp32", "--bundle", cli.folder / "plain").status == 0
    fp32, int8 = cli.sweep("--bundle", "plain", *CELLS)
    assert (fp32["status"], int8["status"]) == ("ok", "unsupported")
    assert "--precision int8" in int8["reason"]


@pytest.mark.parametrize("role", ["model", "evaluation", "reference-1"])
def test_an_altered_part_is_refused(cli, bundle, role):
    part = bundle / entry_of(bundle)["folders"][role]
    largest = max(part.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-1])
    assert f"{part.name} is damaged" in refusal(cli, bundle)
    assert not list(cli.folder.glob("runs/*"))


@pytest.mark.parametrize(
    ("index", "said"),
    [
        ('{"format": 1, "mod', "is damaged"),
        ('{"format": 1, "models": [{"name": 3}]}', "is damaged"),
        ('{"format": 1, "models": []}', "holds no model"),
        ('{"format": 3}', "later infer-bench"),
    ],
)
def test_a_bad_index_is_refused(cli, bundle, index, said):
    (bundle / "bundle.json").write_text(index)
    assert said in refusal(cli, bundle)


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_a_folder_outside_the_bundle_is_not_read(cli, bundle, how):
    entry = entry_of(bundle)
    inside = bundle / entry["folders"]["model"]
    outside = inside.rename(cli.folder / "outside")
    if how == "link":
        inside.symlink_to(outside)
    else:
        entry["folders"]["model"] = "../outside" if how == "relative" else str(outside)
        rewrite(bundle, entry)
    assert ("is a link" if how == "link" else "is damaged") in refusal(cli, bundle)


def test_a_torch_file_is_never_taken_from_a_bundle(bundle):
    entry = entry_of(bundle)
    entry["manifest"] |= {"torch_file": "model.onnx", "import_paths": [str(bundle)]}
    rewrite(bundle, entry)
    (model,) = read({"bundle": str(bundle)})
    assert model.manifest.import_paths == ()
    with pytest.raises(Unsupported, match="only its ONNX graph"):
        model.made_by(Recipe(start=MODULE))


def test_a_graph_that_embeds_a_compiled_engine_is_refused(bundle):
    graph = bundle / entry_of(bundle)["folders"]["model"] / "model.onnx"
    forge(graph, onnx.helper.make_node("EPContext", ["x"], ["y"]).SerializeToString())
    (model,) = read({"bundle": str(bundle)})
    with pytest.raises(UsageError, match="holds a compiled engine, which is code"):
        model.made_by(Recipe())


def test_a_bundle_cannot_name_the_steps_that_run(bundle):
    entry = entry_of(bundle) | {"substitutes": {"fp16": "fuse"}}
    (bundle / "bundle.json").write_text(json.dumps({"format": 2, "models": [entry]}))
    (model,) = read({"bundle": str(bundle)})
    assert model.fitted(Recipe.of("fp16")).name == "fp16"


def test_a_head_is_taken_from_wherever_the_reader_keeps_its_file(bundle):
    entry = entry_of(bundle)
    entry["task"] |= {"head": "own.py:head"}
    rewrite(bundle, entry)
    same, other = (
        read({"bundle": str(bundle), "head": f"/srv/code/own.py:{name}"})[0]
        for name in ("head", "tail")
    )
    assert same.task.head == "/srv/code/own.py:head"
    with pytest.raises(UsageError, match="--head was settled"):
        _ = other.task


def test_what_was_settled_at_export_cannot_be_given_again(cli, bundle):
    assert "settled when the bundle was made" in refusal(cli, bundle, "--mean", "0.5")
    assert "tiny.onnx" in refusal(cli, bundle, "--model", "resnet18")


def test_export_does_not_write_over_a_folder(desktop):
    assert "exists already" in desktop.refuses("export", *SOURCE, "--bundle", "bundle")
