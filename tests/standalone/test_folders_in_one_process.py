"""Deployed folders share a process, though their engines, tasks and own code differ.

Every project has a `mine.py` and a `parts/scale.py`, with numbers of its own in them.
"""

import json
import shutil
import subprocess
import sys

import pytest

from tests import graphs, scenes
from tests.conftest import Cli

DETECTING = """
import importlib
import numpy as np

def prepare(image):
    pixels = np.zeros((3, 64, 64), "f4")
    pixels[:, 16:48] = np.asarray(image.resize((64, 32), 0)).transpose(2, 0, 1) / 255
    return pixels

def head(outputs):
    half_side = importlib.import_module("parts.scale").NUMBER
    table = outputs["output0"].T
    corners = [table[:, :2] - half_side, table[:, :2] + half_side]
    return np.column_stack([*corners, table[:, 4:].max(1), table[:, 4:].argmax(1)])
"""
PREPARING = """
import numpy as np

def prepare(image):
    from parts import scale
    return np.full((3, 8, 8), image.width * scale.NUMBER, "f4")
"""
MODULE = """
import torch
import offsets

class Net(torch.nn.Module):
    def forward(self, x):
        from parts import scale
        return offsets.added(x.mean((2, 3)) * scale.NUMBER)

def make():
    return Net(), torch.ones(2, 3, 8, 8)
"""
OFFSETS = "import torch\nOFFSET = torch.tensor({}.0)\ndef added(x): return x + OFFSET\n"
# By folder: the side of a box, or the output, for a picture that is 128 wide.
WANTED = {
    "ort_boxes": 16,
    "openvino_boxes": 8,
    "ort_means": -128 * 5,
    "torch_three": 128 * 3 * 3 + 3,
    "torch_seven": 128 * 7 * 7 + 7,
}
OPENING = """
import importlib, importlib.util, json, runpy, sys
sys.modules["infer_bench"] = None
PICTURE, *names = sys.argv[1:]

def result(model):
    if model.reading.kind == "boxes":
        x1, _, x2, _ = model.answer(PICTURE).boxes[0].corners
        return round(x2 - x1)
    (outputs,) = model.predict(model.read(PICTURE))
    return round(float(next(iter(outputs.values())).flat[0]))
"""
AS_PACKAGE = """
def model_class(name):
    return importlib.import_module(name).Model
"""
BY_RELOADING = """
def model_class(name):
    sys.path.insert(0, name)
    import run
    importlib.reload(run)
    sys.path.remove(name)
    return run.Model
"""
BY_FORGETTING = """
def model_class(name):
    sys.path.insert(0, name)
    sys.modules.pop("run", None)
    from run import Model
    return Model
"""
BY_LOCATION = """
def model_class(name):
    spec = importlib.util.spec_from_file_location("run", f"{name}/run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Model
"""
IN_TURN = """
models = [each() for each in [*map(model_class, names)]]
print(json.dumps([result(model) for model in models * 2]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    scenes.write(folder / "set", seeds=range(1, 5))
    return folder


def deploy(folder, name, number, source, *flags):
    project = folder / "projects" / name
    (project / "parts").mkdir(parents=True)
    (project / "parts/scale.py").write_text(f"NUMBER = {number}\n")
    (project / "offsets.py").write_text(OFFSETS.format(number))
    (project / "mine.py").write_text(source)
    flags += ("--preprocess=mine:prepare", f"--data={folder}/set/images/val")
    flags += (f"--engine={name.partition('_')[0]}", "--fp32", "--batch=1", "--threads=1")
    Cli(project).sweep(*flags, "--deploy", folder / name)
    shutil.rmtree(project)


@pytest.fixture(scope="module")
def graph_folders(folder):
    detector = ("--model", scenes.detector(folder / "detector.onnx"), "--resize=letterbox")
    deploy(folder, "ort_boxes", 4, DETECTING, *detector, "--head=mine:head")
    deploy(folder, "openvino_boxes", 2, DETECTING, *detector, "--head=mine:head")
    text = "m (float[N,3,8,8] image) => (float[N,3,8,8] y) { y = Neg (image) }"
    deploy(folder, "ort_means", 5, PREPARING, "--model", graphs.save(folder / "neg.onnx", text))
    return ["ort_boxes", "openvino_boxes", "ort_means"]


@pytest.fixture(scope="module")
def torch_folders(folder):
    for name, number in (("torch_three", 3), ("torch_seven", 7)):
        deploy(folder, name, number, PREPARING + MODULE, "--model=mine:make")
    return ["torch_three", "torch_seven"]


def run(folder, code, names):
    command = [sys.executable, "-c", OPENING + code, "set/images/val/0001.png", *names]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "loading",
    [AS_PACKAGE, BY_RELOADING, BY_FORGETTING, BY_LOCATION],
    ids=["package", "reload", "forget", "location"],
)
def test_each_folder_uses_its_own_runner_and_code(folder, graph_folders, loading, order):
    names = graph_folders[::order]
    assert run(folder, loading + IN_TURN, names) == [WANTED[name] for name in names] * 2


@pytest.mark.parametrize("order", [1, -1])
def test_threads_may_call_all_folders_at_once(folder, graph_folders, torch_folders, order):
    names = [*torch_folders, *graph_folders][::order]
    code = """
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
models = [model_class(name)() for name in names]
print(json.dumps([*ThreadPoolExecutor(8).map(result, models * 40)]))
"""
    assert run(folder, AS_PACKAGE + code, names) == [WANTED[name] for name in names] * 40


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_compiled_modules_keep_their_own_imports(folder, torch_folders):
    for name in torch_folders:
        file = shutil.copytree(folder / name, folder / f"{name}_compiled") / "deployment.json"
        deployment = json.loads(file.read_text())
        deployment["settings"]["inductor"] = {"freezing": False}
        file.write_text(json.dumps(deployment))
    got = run(folder, AS_PACKAGE + IN_TURN, [f"{name}_compiled" for name in torch_folders])
    assert got == [WANTED[name] for name in torch_folders] * 2


def test_the_program_may_put_its_import_path_back(folder, graph_folders):
    code = """
before, models = [*sys.path], []
for name in names:
    models.append(model_class(name)())
    sys.path[:] = before
print(json.dumps([result(model) for model in models[::-1]]))
"""
    wanted = [WANTED[name] for name in graph_folders[::-1]]
    assert run(folder, BY_FORGETTING + code, graph_folders) == wanted


def test_a_folder_that_is_replaced_is_loaded_afresh(folder, graph_folders):
    code = """
import shutil
results = []
for name in names:
    shutil.rmtree("current", ignore_errors=True)
    shutil.copytree(name, "current")
    results.append(result(model_class("current")()))
print(json.dumps(results))
"""
    assert run(folder, BY_LOCATION + code, graph_folders) == [WANTED[n] for n in graph_folders]


def test_a_name_that_is_no_identifier_is_loaded_as_the_docs_say(folder, graph_folders):
    shutil.copytree(folder / "ort_means", folder / "means-v1.2")
    code = 'print(result(runpy.run_path("means-v1.2/run.py")["Model"]()))'
    assert run(folder, code, []) == WANTED["ort_means"]


def test_the_program_s_own_module_is_never_displaced(folder, graph_folders, tmp_path):
    (tmp_path / "mine.py").write_text("")
    code = f"""
sys.path.append({str(tmp_path)!r})
import mine
refusals = []
for name in names:
    try:
        model_class(name)()
    except RuntimeError as error:
        refusals.append("has another 'mine'" in str(error))
print(json.dumps([refusals, sys.modules["mine"] is mine]))
"""
    assert run(folder, AS_PACKAGE + code, graph_folders) == [[True] * 3, True]
