"""Programs and plug-ins that follow the user docs keep working, from commit 98f3886 on."""

import copy
import dataclasses
import inspect
import json
import os
import pickle

import numpy as np
import pytest

import infer_bench
from infer_bench.engines import base
from tests import graphs
from tests.conftest import ROOT, Cli, rows_of
from tests.store.test_stored_formats import run_script

PLUGINS = ROOT / "tests/plugins/released"
ONE_CELL = ("--data", "inputs.npy", "--fp32", "--batch", 2, "--threads", 1)
BASE_NAMES = """
    Concurrent DeviceTimed Engine Evidence Feed Job Lane Manifest ON_OFF Option Runtime Session
    Target Unsupported Work one_line require
"""
NEEDED = inspect.Parameter.empty
# In order, with their defaults, since a plug-in may give them by position or leave them out.
BASE_FIELDS = {
    "Option": {"pattern": NEEDED, "default": NEEDED, "help": NEEDED}
    | {"worth_trying": (), "devices": ()},
    "Target": {"device": NEEDED, "precision": NEEDED, "options": NEEDED, "cpu_features": ()},
    "Runtime": {"version": NEEDED, "hardware": "", "details": {}},
    "Job": dict.fromkeys(["target", "model", "source", "batch", "threads", "keepsakes"], NEEDED)
    | {"calibration": None, "lanes": 1},
    "Work": {"where": NEEDED, "precision": NEEDED, "macs": NEEDED, "kind": ""},
    "Evidence": {"asked_for": NEEDED, "work": NEEDED, "source": "reported", "cause": None}
    | {"node_share": None, "library": None},
}
HANDED_NAMES = {
    "job": "target model source batch threads keepsakes calibration lanes lane_threads",
    "target": "device precision options cpu_features",
    "model": """
        inputs outputs parameters macs weights preprocess preprocess_assumed labels fixed_batch
        per_item stored_precision torch_file import_paths notes why_fixed batch_alters_outputs
        untrained zeros image_input
    """,
    "input": "name dtype shape batch_axis valid_range shape_at image_layout",
    "output": "name kind width levels",
    "preprocess": "resize crop interpolation scale mean std channels",
}
KEYWORDS = """
    weights shape engine precision fp32 fp16 int8 batch threads device timeout data calib labels
    classes size resize crop interpolation scale mean std channels preprocess workdir bundle
    concurrency cpus scenario rate duration pipeline objective max_p50_ms max_p99_ms max_top1_drop
    min_agreement max_metric_drop max_memory_mb deploy metric budget blocks out resume shard host
    host_dir host_python power_mode max_clocks
"""


@pytest.fixture(scope="module")
def plugged(tmp_path_factory):
    """The command, with the plug-ins installed and `tiny.onnx` at hand."""
    cli = Cli(tmp_path_factory.mktemp("plugged"))
    paths = [str(PLUGINS), cli.env.get("PYTHONPATH")]
    cli.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    graphs.classifier(cli.folder / "tiny.onnx")
    samples = np.random.default_rng(0).standard_normal((10, 3, 16, 16), "f4")
    np.save(cli.folder / "inputs.npy", samples)
    return cli


@pytest.fixture(scope="module")
def handed(plugged):
    plugged.sweep("--model", "tiny.onnx", "--engine", "witness", *ONE_CELL)
    return json.loads((plugged.folder / "handed.json").read_text())


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """What `infer_bench.sweep` returned, and its run. One of the cells cannot run."""
    folder = tmp_path_factory.mktemp("swept")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(folder))
        rows = infer_bench.sweep(
            graphs.classifier(folder / "tiny.onnx"),
            engine=["ort", "torch"],
            fp32=True,
            batch=2,
            threads="1",
            blocks=2,
            max_p50_ms=10_000,
            workdir=folder,
            out=folder / "run",
        )
    return rows, folder / "run"


def is_plain(value):
    if type(value) is dict:
        return all(type(key) is str and is_plain(each) for key, each in value.items())
    if type(value) is list:
        return all(map(is_plain, value))
    return type(value) in (str, int, float, bool, type(None))


def default_of(field):
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return NEEDED if field.default is dataclasses.MISSING else field.default


def test_the_documented_plug_in_sweeps_unchanged(plugged):
    flags = ("--engine", "reference", "--int8", *ONE_CELL)
    rows = plugged.sweep("--model", "tiny.onnx", *flags)
    assert {row["precision"]: row["status"] for row in rows} == {
        "fp32": "ok",
        "int8": "unsupported",
    }


def test_explain_shows_the_layers_from_a_plug_ins_profiler(plugged):
    flags = ("--engine", "able,ort", *ONE_CELL, "--blocks", 1, "--json")
    finished = plugged("explain", "--model", "tiny.onnx", *flags)
    assert finished.status == 0, finished.err
    steps = json.loads(finished.out)["time"]["totals"][0]["steps"]
    layers = {step["kernel"]: step["layer"] for step in steps}
    assert len(layers) == 8
    assert [layers[f"able-{name}"] for name in ("a", "c", "logits")] == ["a", "c", "logits"]


@pytest.mark.parametrize("engine", ["able", "borrowing"])
def test_the_runner_that_a_plug_in_names_deploys(plugged, engine):
    plugged.sweep("--model", "tiny.onnx", "--engine", engine, *ONE_CELL, "--deploy", engine)
    run_script(plugged.folder / engine, "--self-test", "--seconds", 0)


@pytest.mark.parametrize("thing", HANDED_NAMES)
def test_what_a_plug_in_is_handed_has_the_released_attributes(handed, thing):
    assert set(HANDED_NAMES[thing].split()) <= set(handed["names"][thing])


def test_what_a_plug_in_is_handed_has_the_released_values(handed):
    assert handed["values"] == {
        "target": ["cpu", "fp32", {}],
        "counts": [2, 1, 1, 1],
        "paths": [True, True, True],
        "input": ["image", "float32", "chw"],
        "shapes": [[3, 16, 16], [2, 3, 16, 16]],
        "zeros": {"image": [2, 3, 16, 16]},
        "output": ["logits", "classes", 10],
        "model": ["fp32", graphs.CLASSIFIER_MACS, False],
    }


def test_a_plug_in_is_handed_names_as_plain_text(handed):
    assert handed["text_types"] == ["str"]


def test_the_base_module_has_the_released_names():
    assert [name for name in BASE_NAMES.split() if not hasattr(base, name)] == []


@pytest.mark.parametrize("name", BASE_FIELDS)
def test_a_base_dataclass_takes_the_released_arguments(name):
    released, fields = BASE_FIELDS[name], dataclasses.fields(getattr(base, name))
    kept, added = fields[: len(released)], fields[len(released) :]
    assert [(field.name, default_of(field)) for field in kept] == [*released.items()]
    assert not any(field.kw_only for field in kept)
    assert all(default_of(field) is not NEEDED for field in added)


def test_an_engine_needs_only_the_released_methods():
    assert base.Engine.__abstractmethods__ <= {"probe", "recipe", "build", "load"}


def test_an_engine_inherits_the_released_defaults():
    released = {"devices": ("cpu",), "options": {}, "builds_per_batch": False, "slow_imports": ()}
    released |= {"profiler": None, "runner": None}
    assert {name: getattr(base.Engine, name) for name in released} == released


def test_require_calls_a_missing_runtime_unsupported():
    with pytest.raises(base.Unsupported, match="the fix"):
        base.require(module="no_such_runtime", fix="the fix")


def test_the_package_exports_the_released_names():
    released = {"InferBenchError", "UsageError", "sweep"}
    assert released <= set(infer_bench.__all__) & set(dir(infer_bench))


@pytest.mark.parametrize("error", [infer_bench.UsageError, base.Unsupported])
def test_one_class_catches_every_released_error(error):
    assert issubclass(error, infer_bench.InferBenchError)


def test_sweep_returns_a_list_of_plain_dicts(swept):
    rows, _ = swept
    assert isinstance(rows, list)
    assert [(type(row), row["status"]) for row in rows] == [(dict, "ok"), (dict, "unsupported")]
    assert [key for row in rows for key, value in row.items() if not is_plain(value)] == []


def test_the_result_prints_and_travels_as_a_list(swept):
    rows, _ = swept
    plain = [*rows]
    assert (repr(rows), str(rows), json.dumps(rows)) == (repr(plain), str(plain), json.dumps(plain))
    assert pickle.loads(pickle.dumps(rows)) == copy.deepcopy(rows) == plain
    assert rows + rows[:1] == [*plain, plain[0]]


def test_sweep_returns_the_released_fields(swept):
    released = rows_of(ROOT / "tests/stored/format-1/runs/before")[0]
    assert all(released.keys() <= row.keys() for row in swept[0])


def test_sweep_returns_the_rows_that_it_stores(swept):
    rows, run = swept
    assert rows == rows_of(run)


def test_sweep_takes_the_released_keywords(in_folder):
    """Keywords are checked before the model is looked for, so its absence is the only fault."""
    with pytest.raises(infer_bench.UsageError, match=r"absent\.onnx"):
        infer_bench.sweep(model="absent.onnx", **dict.fromkeys(KEYWORDS.split()))


def test_sweep_refuses_an_unknown_keyword(in_folder):
    with pytest.raises(infer_bench.UsageError, match="colour"):
        infer_bench.sweep(model="absent.onnx", colour=None)
