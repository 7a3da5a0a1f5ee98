"""The example notebook, in a real kernel."""

import re
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import infer_bench
from tests.conftest import ROOT

WITHOUT_US = "import runpy, sys; sys.modules['infer_bench'] = None; del sys.argv[0]; " + (
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    notebook = nbformat.read(ROOT / "examples/digits.ipynb", 4)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
            patch.setenv(name, str(folder))
        NotebookClient(notebook, timeout=None, resources={"metadata": {"path": folder}}).execute()
    return folder, [output for cell in notebook.cells for output in cell.get("outputs", [])]


def printed(outputs):
    return "".join(each.text for each in outputs if each.get("name") == "stdout")


def test_the_reference_scores_what_pytorch_scores_on_the_loader(ran):
    folder, outputs = ran
    rows = infer_bench.load(next((folder / "runs").iterdir()))
    own = re.search(r"top-1 in PyTorch: (\S+)", printed(outputs))[1]
    assert [(row["model"], row["evaluated"], f"{row['top1_ref']:.1%}") for row in rows] == [
        ("Net", 300, own)
    ] * 2


def test_the_result_shows_as_a_table(ran):
    shown = next(each.data for each in ran[1] if each.output_type == "execute_result")
    assert re.search(r"Net: ship ort .*<table>.*>ort int8</td>", shown["text/html"], re.S)
    assert "Net: ship ort" in shown["text/plain"]


def test_the_deployed_folder_names_the_digit_without_infer_bench(ran):
    folder, outputs = ran
    assert re.search(r"It is a seven\s+digit.png: \W*seven", printed(outputs))
    command = [sys.executable, "-c", WITHOUT_US, folder / "shipped/run.py", folder / "digit.png"]
    assert re.search(r"digit.png: \W*seven", subprocess.check_output(command, text=True))
    needed = re.findall(r"^([\w-]+)==", (folder / "shipped/requirements.txt").read_text(), re.M)
    assert {"onnxruntime", "cloudpickle", "torch", "pillow"} <= set(needed)
    assert "scikit-learn" not in needed  # the Dataset uses it, and its transform does not
