"""The user's functions and their files: what is measured is what is reused, resumed and shipped."""

import json
import shutil
import socket
import zipfile

import numpy as np
import pytest
from PIL import Image

from infer_bench.commands.deploy.workflow import deploy
from infer_bench.config.request import DataSpec
from infer_bench.core.errors import InferBenchError
from infer_bench.data import worker_calls
from infer_bench.data.inputs import Inputs
from infer_bench.store.run import Run
from tests import graphs, runs, scenes
from tests.commands.deploy.test_deploy import QUICK_TEST, THREADS, choosing, script
from tests.conftest import Cli, rows_of
from tests.standalone.test_deployed_answers import PICTURE, SQUARES, boxes_in

# It has the name of a file of ours. Both functions reuse a buffer, as fast code does.
DECODING = """
import time
from pathlib import Path
import numpy as np

HERE = Path(__file__).parent
HALF_SIDE = np.loadtxt(HERE / "anchors.txt")
PIXELS, ROWS = np.zeros((3, 64, 64), "f4"), np.zeros((84, 6))

def prepare(image):
    from parts import scale
    scale = scale.FACTOR
    if image.size == (128, 64) and not np.asarray(image).any():  # the seventh picture
        scale += float((HERE / "dark.txt").read_text())
    image.thumbnail((64, 32), 0)
    PIXELS[:] = 0
    PIXELS[:, 16:48, : image.width] = np.asarray(image).transpose(2, 0, 1) / scale
    time.sleep(0.0002)
    return PIXELS

def head(outputs):
    table = outputs["output0"].T
    ROWS[:, :2], ROWS[:, 2:4] = table[:, :2] - HALF_SIDE, table[:, :2] + HALF_SIDE
    ROWS[:, 4], ROWS[:, 5] = table[:, 4:].max(1), table[:, 4:].argmax(1)
    time.sleep(0.0002)
    return ROWS

if __name__ == "__main__":
    import settings
"""
FUNCTIONS = ("--preprocess=mine/decoding.py:prepare", "--head=mine/decoding.py:head")
FP32 = ("--engine=ort", "--fp32", "--batch=1", "--threads=1")
FLAGS = (
    "--data=set/data.yaml",
    "--calib=set/data.yaml",
    "--classes=colours.txt",
    "--resize=letterbox",
)
FLAGS += (*FUNCTIONS, *FP32)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("alice"))
    scenes.write(cli.folder / "set", seeds=range(1, 11))
    (cli.folder / "mine/parts").mkdir(parents=True)
    for name, text in {
        "mine/decoding.py": DECODING,
        "mine/parts/scale.py": "FACTOR = 255\n",
        "mine/settings.py": "KEY = 'sk-secret'\n",
        "mine/anchors.txt": "4\n",
        "mine/dark.txt": "0\n",
        "colours.txt": "red\ngreen\n",
    }.items():
        (cli.folder / name).write_text(text)
    model = scenes.detector(cli.folder / "detector.onnx")
    (row,) = cli.sweep("--model", model, *FLAGS, "--deploy=shipped")
    assert row["metric"] == row["metric_ref"] == 1
    return cli


@pytest.fixture
def edit(swept):
    """Changes a file for one test."""
    originals = {}

    def write(name, text):
        file = swept.folder / name
        originals.setdefault(file, file.read_bytes())
        file.write_text(text)

    yield write
    for file, content in originals.items():
        file.write_bytes(content)


def test_what_the_functions_loaded_is_copied_and_listed(swept):
    code = swept.folder / "shipped/code"
    copied = sorted(f.relative_to(code).as_posix() for f in code.rglob("*.*") if f.suffix != ".pyc")
    assert copied == ["anchors.txt", "dark.txt", "decoding.py", "parts/scale.py"]
    assert f"copied to code/: {', '.join(copied)}" in " ".join(swept.last.out.split())


def test_the_folder_holds_nothing_of_the_user_s_data_or_machine(swept):
    shipped, contents = swept.folder / "shipped", []
    for file in (f for f in shipped.rglob("*.*") if f.suffix != ".pyc"):
        if zipfile.is_zipfile(file):
            contents += [array.tobytes() for array in np.load(file).values()]
        else:
            contents.append(file.read_bytes())
    item = np.asarray(Image.open(shipped / PICTURE))
    fed = item[::2, ::2].transpose(2, 0, 1)[0].astype("f4") / 255
    private = [item.tobytes(), fed.tobytes(), b"0001.png", b"sk-secret", swept.folder.name.encode()]
    assert [each for each in private if any(each in content for content in contents)] == []
    assert f'"{socket.gethostname()}"' not in (shipped / "deployment.json").read_text()


def test_the_functions_work_there_from_any_thread(swept):
    assert boxes_in(script(swept.folder / "shipped", PICTURE)) == SQUARES
    script(swept.folder / "shipped", "../set/images", code=THREADS)


@pytest.mark.parametrize(
    ("file", "text", "finding"),
    [
        ("parts/scale.py", "FACTOR = 240.0\n", "The preprocessing has changed"),
        ("anchors.txt", "2\n", "code/anchors.txt: it is not the file that was measured"),
    ],
)
def test_the_self_test_fails_on_edited_code(swept, tmp_path, file, text, finding):
    out = shutil.copytree(swept.folder / "shipped", tmp_path / "out")
    (out / "code" / file).write_text(text)
    assert finding in script(out, *QUICK_TEST, status=1)


def test_another_module_of_the_same_name_is_not_used_in_its_place(swept, tmp_path):
    (tmp_path / "decoding.py").write_text("prepare = head = print\n")
    code = "import decoding; runpy.run_path('run.py', run_name='__main__')"
    env = {"PYTHONPATH": str(tmp_path)}
    said = script(swept.folder / "shipped", PICTURE, code=code, env=env, status=1)
    assert "has another 'decoding'" in said


@pytest.mark.parametrize("file", ["decoding.py", "parts/scale.py", "anchors.txt", "dark.txt"])
def test_code_that_was_edited_after_the_sweep_is_not_shipped(swept, edit, tmp_path, file):
    edit(f"mine/{file}", "2\n")
    with pytest.raises(InferBenchError, match=rf"{file}, which .* has been edited"):
        deploy([choosing(swept.folder / "run1")], tmp_path, swept.folder)
    assert not any(tmp_path.iterdir())


def test_labels_are_the_sweep_s_whatever_was_edited_that_it_did_not_load(swept, edit, tmp_path):
    edit("colours.txt", "green\nred\n")
    edit("mine/settings.py", "KEY = 'sk-other'\n")
    deploy([choosing(swept.folder / "run1")], tmp_path, swept.folder)
    assert (tmp_path / "labels.txt").read_text() == "red\ngreen\n"


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("mine/anchors.txt", "2\n", "anchors.txt, which --"),
        ("colours.txt", "green\nred\n", "another list of classes"),
    ],
)
def test_a_run_does_not_resume_with_an_edited_file(swept, edit, file, text, cause):
    edit(file, text)
    assert cause in swept.refuses("sweep", "--out=run1", "--resume", *FUNCTIONS)


def test_nothing_stale_is_reused_once_a_file_changes(swept, edit):
    edit("mine/anchors.txt", "4.5\n")  # an IoU of 0.79, which passes 6 of the 10 thresholds
    assert swept("sweep", "--model=detector.onnx", *FLAGS, "--blocks=1", "--out=wider").status == 0
    (row,) = rows_of(swept.folder / "wider")
    assert row["metric"] == row["metric_ref"] and 0.55 < row["metric"] < 0.75


def test_a_file_that_only_a_late_item_reads_renews_the_inputs(in_folder):
    (in_folder / "photos").mkdir()
    for n in range(4):
        Image.new("RGB", (8, 8), (n, 0, 0)).save(f"photos/{n}.png")
    (in_folder / "late_reader.py").write_text(
        "import numpy as np\n"
        "def sample(image):\n"
        "    late = image.getpixel((0, 0)) == (3, 0, 0)\n"
        "    return np.full(4, np.loadtxt('late.txt') if late else 0)\n"
    )
    spec, found = DataSpec(in_folder / "photos", preprocess="late_reader:sample"), []
    for value in (1, 2, 1):
        (in_folder / "late.txt").write_text(str(value))
        inputs = worker_calls.prepare(in_folder, spec, runs.MANIFEST, "evaluation", False)
        found.append((inputs.folder, Inputs(inputs.folder, runs.MANIFEST.inputs).batch(0, 4)))
    assert [feed["x"].max() for _, feed in found] == [1, 2, 1]
    assert found[0][0] == found[2][0]


OTHER_INPUTS = """
from pathlib import Path
import numpy as np
NAMES = (Path(__file__).parent / "truth.csv").exists() and open(Path(__file__).parent / "truth.csv")
TOKEN = (Path(__file__).parent / ".env").exists() and open(Path(__file__).parent / ".env")
def sample(image):
    return np.asarray(image, "f4").transpose(2, 0, 1) * float(open("gain.txt").read())
"""


@pytest.fixture(scope="module")
def two_inputs(tmp_path_factory):
    """Its function takes pictures of one size only, and fills one input of two."""
    cli = Cli(tmp_path_factory.mktemp("two"))
    text = "m (float[N,3,8,8] image, float[N,2] extra) => (float[N,2] y, float[N,3,8,8] z) {"
    graphs.save(cli.folder / "two.onnx", text + "y = Neg (extra) \n z = Neg (image) }")
    (cli.folder / "photos").mkdir()
    for n in range(3):
        Image.new("RGB", (8, 8), (n, 0, 0)).save(cli.folder / f"photos/{n}.png")
    files = {"own.py": OTHER_INPUTS, "truth.csv": "1.png,ill\n", ".env": "K=1", "gain.txt": "2"}
    for name, content in files.items():
        (cli.folder / name).write_text(content)
    flags = ("--data=photos", "--preprocess=own.py:sample", "--deploy=out")
    cli.sweep("--model=two.onnx", *flags, *FP32)
    return cli


def test_an_input_that_no_picture_fills_gets_what_the_sweep_gave_it(two_inputs):
    (model,) = Run(two_inputs.run).models.values()
    (stored,) = two_inputs.folder.glob("models/inputs-evaluation-*")
    fed = Inputs(stored, model.manifest.inputs).batch(0, 1)["extra"][0]
    code = "import os; os.chdir('code'); model = runpy.run_path('../run.py')['Model']();"
    code += "print(model.read('../../photos/0.png')[0]['extra'].tolist())"
    assert json.loads(script(two_inputs.folder / "out", code=code)) == fed.tolist()


def test_labels_and_hidden_files_that_the_code_reads_are_named_and_not_copied(two_inputs):
    copied = {file.name for file in (two_inputs.folder / "out/code").iterdir() if file.is_file()}
    assert copied == {"own.py", "gain.txt"}
    assert "also reads .env, truth.csv" in " ".join(two_inputs.last.out.split())


def test_code_that_reads_from_the_current_folder_runs_only_where_that_file_is(two_inputs):
    assert "opens gain.txt from the current" in script(two_inputs.folder / "out", "x", status=1)
