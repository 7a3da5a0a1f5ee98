"""`--deploy`: the folder runs without infer-bench, and gives what the engine gave."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from infer_bench.commands.deploy import own_code
from infer_bench.commands.deploy.workflow import deploy
from infer_bench.commands.sweep.preflight import check_deploy_folder
from infer_bench.commands.sweep.results import read
from infer_bench.core import records
from infer_bench.core.cell import Cell
from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.core.manifest import Input, Preprocess
from infer_bench.core.records import Costs, Prepared
from infer_bench.data import images, inputs, picture_input
from infer_bench.data.folders import IMAGE_SUFFIXES
from infer_bench.data.normalising import normalise
from infer_bench.engines.base import Job, Target
from infer_bench.engines.pytorch.engine import Torch
from infer_bench.models.ort_session import plain_session
from infer_bench.store.cache import Cache
from infer_bench.store.run import Run
from infer_bench.system.machine import describe
from infer_bench.workers import user_code
from tests import graphs, runs
from tests.conftest import Cli

STANDINS = Path(__file__).parent / "trt" / "standins"
WITHOUT_US = "import sys, runpy; sys.modules['infer_bench'] = None; sys.argv.pop(0); "
RUN = "runpy.run_path(sys.argv[0], run_name='__main__')"
QUICK_TEST = ("--self-test", "--seconds", "0")


def script(folder, *arguments, status=0, code=RUN, env=None):
    """From another folder, in a Python that cannot import infer_bench."""
    command = [sys.executable, "-c", WITHOUT_US + code, folder / "run.py", *arguments]
    env = os.environ | {"PYTHONPATH": ""} | (env or {})
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def choosing(run, **axes):
    """The run, as if the cell with these axes had won."""
    result = read(Run(run))
    for row in result.rows:
        row.chosen = axes.items() <= row.as_dict().items()
    return result


def picture(seed, size=(40, 30)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), "u1"))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("swept"))
    graphs.classifier(cli.folder / "tiny.onnx")
    for n in range(30):
        (cli.folder / "photos" / "abcdefghij"[n % 10]).mkdir(parents=True, exist_ok=True)
        picture(n).save(cli.folder / "photos" / "abcdefghij"[n % 10] / f"{n}.png")
    engines = "ort:optimize=extended:label=mine,openvino"
    flags = (
        "--model tiny.onnx --batch 2 --threads 1 --data photos --calib photos --resize letterbox"
    )
    cli.sweep(*flags.split(), "--engine", engines)
    return cli


def test_pictures_and_arrays_give_the_graph_s_own_outputs(swept, tmp_path):
    out, photos = tmp_path / "out", sorted((swept.folder / "photos").glob("*/?.png"))[:3]
    said = deploy([choosing(swept.run, engine="mine", precision="fp32")], out, swept.folder)
    assert "mine fp32" in said and "--self-test" in said
    spec, how = Input("image", "float32", (3, 16, 16)), Preprocess("letterbox")
    pixels = np.stack([picture_input.to_pixels(images.decode(file), spec, how) for file in photos])
    feed = normalise(pixels, spec, how)
    (wanted,) = plain_session(swept.folder / "tiny.onnx").run(None, {"image": feed})
    np.savez(tmp_path / "arrays.npz", x=feed[:2], labels=[0, 1])
    printed = script(out, *photos, tmp_path / "arrays.npz", "--out", tmp_path / "got.npz")
    got = np.stack([*np.load(tmp_path / "got.npz").values()])
    assert got == pytest.approx(np.concatenate([wanted, wanted[:2]]), abs=1e-5)
    assert f"{photos[0]}: {'abcdefghij'[wanted[0].argmax()]} (" in printed
    version = read(Run(swept.run)).rows[0].engine_version
    assert f"\nonnxruntime=={version}\n" in (out / "requirements.txt").read_text()
    np.save(tmp_path / "flat.npy", np.zeros(7))
    assert "'image' takes" in script(out, tmp_path / "flat.npy", status=2)
    # Its self-test can fail.
    graphs.classifier(out / "model.onnx", seed=1)
    assert "FAILED" in script(out, *QUICK_TEST, status=1)


@pytest.mark.parametrize(
    ("engine", "settings"),
    [
        (
            "mine",
            "o = model.runner.session.get_session_options(); "
            "key = 'optimization.disable_specified_optimizers'; "
            "assert o.get_session_config_entry(key) == model.deployment['settings'][key]; "
            "assert 'EXTENDED' in str(o.graph_optimization_level) and o.intra_op_num_threads == 1",
        ),
        (
            "openvino",
            "wanted, get = model.deployment['settings'], model.runner.compiled.get_property; "
            "assert {key: str(get(key)) for key in wanted} == wanted",
        ),
    ],
    ids=["ort", "openvino"],
)
def test_int8_runs_with_the_measured_settings(swept, tmp_path, engine, settings):
    deploy([choosing(swept.run, engine=engine, precision="int8")], tmp_path, swept.folder)
    code = f"run = runpy.run_path('run.py'); model = run['Model'](); {settings}; "
    printed = script(tmp_path, code=code + "assert run['self_test'](model, 0)")
    assert "equal to the measured engine's output" in printed and "the report has" in printed


def test_a_fetched_run_brings_its_engines_and_is_tested_against_the_reference(swept, tmp_path):
    run = shutil.copytree(swept.run, tmp_path / "run")
    shutil.copytree(swept.folder / "models", tmp_path / "models")
    result = choosing(run, engine="mine", precision="int8")
    with pytest.raises(InferBenchError, match="--workdir"):
        deploy([result], tmp_path / "out", tmp_path)
    shutil.copytree(swept.folder / "engines", run / "engines")
    nothing = replace(result, rows=[replace(row, chosen=False) for row in result.rows])
    assert "Not deployed" in deploy([result, nothing, result], tmp_path / "out", tmp_path)
    assert sorted(each.name for each in (tmp_path / "out").iterdir()) == ["tiny", "tiny-2"]
    assert "against ort unoptimised" in script(tmp_path / "out" / "tiny", *QUICK_TEST)


def test_a_python_that_a_stored_run_names_is_not_started(swept, tmp_path):
    run, theirs = shutil.copytree(swept.run, tmp_path / "run"), tmp_path / "python"
    theirs.write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'")
    theirs.chmod(0o755)
    header = run / "run.json"
    header.write_text(header.read_text().replace("label=mine", f"label=mine:python={theirs}"))
    result = choosing(run, engine="mine", precision="fp32")
    deploy([result], tmp_path / "out", swept.folder, stored=True)
    assert not (tmp_path / "ran").exists()
    assert "ort unoptimised" in script(tmp_path / "out", *QUICK_TEST)


MINE = """
import numpy as np, torch
from parts import scale

def prepare(image):
    return np.asarray(image.resize((8, 8)), "f4").transpose(2, 0, 1) / scale.FACTOR

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)

    def forward(self, x):
        return self.conv(x).mean((2, 3))
"""


def torch_run(folder):
    """The real engine's INT8 artifact in a written run, since an export takes many seconds."""
    from infer_bench.models import torch_file

    spec, cell = (
        Input("x", "float32", (3, 8, 8)),
        Cell("net", "torch", "cpu", "int8", 1, 2, concurrency=2),
    )
    manifest = replace(
        runs.MANIFEST, inputs=(spec,), torch_file="module.pt", import_paths=(str(folder),)
    )
    machine, cache = describe(), Cache(folder)
    samples = ((str(n), 0, {"x": user_code.load("mine:prepare")(picture(n))}) for n in range(6))
    data = cache.get("models", "inputs", {}, lambda f: inputs.write_inputs(f, [spec], samples))
    torch_file.save(user_code.load("mine:Net")().eval(), folder / "module.pt")
    options = {key: option.default for key, option in Torch.options.items()}
    target = Target("cpu", "int8", options, machine.cpu_features)
    job = Job(target, manifest, folder / "module.pt", 1, 2, folder, data.folder, 2)
    artifact = cache.get("engines", "net", {}, lambda f: Torch().build(job, f))
    costs = Costs(0, 0, None, Torch().load(job, artifact.folder).settings)
    runtime = replace(Torch().probe(target), details={"python": "3", "numpy": np.__version__})
    run = Run.create(folder / "run", {"preprocess": "mine:prepare"}, machine)
    for record in (
        records.Plan((cell,), {cell.runtime: runtime}),
        records.ModelRecord(cell.model_key, "m", manifest, "", Prepared("user", 6, 0), data.hash),
        replace(runs.check(cell), artifact_hash=artifact.hash, costs=costs),
        *runs.steady({cell: 1}, 1),
        records.Quota({cell.group: 1}),
    ):
        run.append(record)
    return run.folder


def test_pytorch_int8_and_a_user_s_own_code_go_along(cli, monkeypatch):
    for name in ("parts", "photos"):
        (cli.folder / name).mkdir()
    (cli.folder / "parts" / "scale.py").write_text("FACTOR = 100\n")
    (cli.folder / "unrelated.py").write_text("")
    (cli.folder / "mine.py").write_text(MINE)
    for n in range(6):
        picture(n).save(cli.folder / "photos" / f"{n}.png")
    monkeypatch.chdir(cli.folder)
    # In a process of its own, since the engine sets PyTorch's global switches.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = pool.submit(torch_run, cli.folder).result()
    out = cli.folder / "out"
    deploy([choosing(run)], out, cli.folder)
    copied = {file.relative_to(out / "code").as_posix() for file in (out / "code").rglob("*.py")}
    assert copied == {"mine.py", "parts/scale.py"}
    assert "not found" not in (out / "requirements.txt").read_text()
    assert "mine" in own_code.pickled_modules(cli.folder / "module.pt")
    (cli.folder / "mine.py").unlink()
    code = (
        "run = runpy.run_path('run.py'); model = run['Model'](); assert run['self_test'](model, 0);"
        "samples = [s for n in range(6) for s in model.read(f'../photos/{n}.png')];"
        "print([float(*v.ravel()[:1]) for each in model.predict(samples) for v in each.values()])"
    )
    printed = script(out, code=code)
    firsts = json.loads(next(line for line in printed.splitlines() if line.startswith("[")))
    assert "equal to" in printed and len(firsts) == 6
    assert float(np.load(out / "self_test_outputs.npz")["arr_0"][0, 0]) in firsts


@pytest.mark.parametrize("engine", ["trt", "trt:cuda-graph=on"], ids=["pycuda", "cuda-python"])
def test_tensorrt_on_the_stand_ins(cli, monkeypatch, engine):
    env = {"PYTHONPATH": str(STANDINS), "STANDIN_TENSORRT": "10.3.0", "STANDIN_GPUS": "Orin:8.7"}
    # Without a graph, one output's shape depends on the data.
    last = "NonZero (y)" if engine == "trt" else "ArgMax <axis = 1> (y)"
    text = f"""net (float[N,8] x) => (float[N,4] y, int64[?,?] where) {{
        y = MatMul (x, w)
        where = {last}
    }}"""
    graphs.save(cli.folder / "net.onnx", text, **graphs.random_weights(w=(8, 4)))
    path = os.pathsep.join(filter(None, [env["PYTHONPATH"], os.getenv("PYTHONPATH")]))
    flags = ("--model", "net.onnx", "--engine", engine, "--fp32", "--batch", 2, "--concurrency", 2)
    cli.sweep(*flags, env=env | {"PYTHONPATH": path})
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    deploy([choosing(cli.run)], cli.folder / "out", cli.folder)
    assert script(cli.folder / "out", *QUICK_TEST, env=env).count("equal to the measured") == 2


def test_the_standalone_decoder_takes_every_kind_of_file_that_a_sweep_lists():
    assert set(picture_input._SUFFIXES.split()) == set(IMAGE_SUFFIXES)


def test_nothing_is_overwritten(tmp_path):
    check_deploy_folder(tmp_path)
    check_deploy_folder(tmp_path / "new" / "deeper", tmp_path, None)
    (tmp_path / ".mine").write_text("kept")
    for folder, reason in ((tmp_path, "has files"), (tmp_path / ".mine" / "x", "not a folder")):
        with pytest.raises(UsageError, match=reason):
            deploy([], folder, tmp_path)
    with pytest.raises(UsageError, match="of its own"):
        check_deploy_folder(tmp_path / "out", tmp_path / "out" / "run")
