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
import onnx
import pytest
from PIL import Image

from infer_bench.commands.deploy import torch_files
from infer_bench.commands.deploy.workflow import deploy, drafted
from infer_bench.core import records
from infer_bench.core.cell import Cell
from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.core.manifest import Input, Output, Preprocess
from infer_bench.core.records import Costs, Prepared
from infer_bench.data import images, inputs
from infer_bench.data.folders import IMAGE_SUFFIXES
from infer_bench.engines.base import Job, Target
from infer_bench.engines.pytorch.engine import Torch
from infer_bench.harness.preflight import DEPLOY_MOVES_FILE, check_deploy_folder
from infer_bench.harness.results import read
from infer_bench.measure.own_code import run_module
from infer_bench.models.ort_session import plain_session
from infer_bench.standalone import picture_input
from infer_bench.standalone.array_samples import normalise
from infer_bench.store.cache import Cache
from infer_bench.store.run import Run
from infer_bench.system.machine import describe
from infer_bench.workers import user_code
from infer_bench.workers.worker import Worker
from tests import graphs, runs
from tests.conftest import Cli
from tests.engines.test_shipped_sessions import session_files

STANDINS = Path(__file__).parents[2] / "engines" / "trt" / "standins"
WITHOUT_US = "import sys, runpy; sys.modules['infer_bench'] = None; sys.argv.pop(0); "
RUN = "runpy.run_path(sys.argv[0], run_name='__main__')"
SIMULATED = {"PYTHONPATH": str(STANDINS), "STANDIN_TENSORRT": "10.3.0", "STANDIN_GPUS": "Orin:8.7"}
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


def assert_ships_the_timed_files(folder, engine):
    shipped = [*folder.glob("engine_runner.py"), *folder.glob("engine_runner/*.py")]
    assert sorted(map(Path.read_bytes, shipped)) == sorted(
        map(Path.read_bytes, session_files(engine))
    )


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


@pytest.fixture(scope="module")
def shipped(swept):
    out = swept.folder / "shipped"
    deploy([choosing(swept.run, engine="mine", precision="fp32")], out, swept.folder)
    return out


@pytest.fixture(scope="module")
def photos(swept):
    """Three files, their preprocessed batch, and the graph's own outputs for it."""
    files = sorted((swept.folder / "photos").glob("*/?.png"))[:3]
    spec, how = Input("image", "float32", (3, 16, 16)), Preprocess("letterbox")
    pixels = np.stack([picture_input.to_pixels(images.decode(file), spec, how) for file in files])
    feed = normalise(pixels, spec, how)
    (wanted,) = plain_session(swept.folder / "tiny.onnx").run(None, {"image": feed})
    return files, feed, wanted


def test_pictures_and_arrays_give_the_graph_s_own_outputs(shipped, photos, tmp_path):
    files, feed, wanted = photos
    np.savez(tmp_path / "arrays.npz", x=feed[:2], labels=[0, 1])
    script(shipped, *files, tmp_path / "arrays.npz", "--out", tmp_path / "got.npz")
    got = np.stack([*np.load(tmp_path / "got.npz").values()])
    assert got == pytest.approx(np.concatenate([wanted, wanted[:2]]), abs=1e-5)


def test_the_best_class_is_named_after_its_folder(shipped, photos):
    files, _, wanted = photos
    assert f"{files[0]}: {'abcdefghij'[wanted[0].argmax()]} (" in script(shipped, files[0])


def test_a_folder_stands_for_its_pictures(swept, shipped):
    assert len(script(shipped, swept.folder / "photos").splitlines()) == 30
    assert "holds no file that this model takes" in script(shipped, swept.run, status=2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system of bytes")
def test_a_class_folder_may_have_a_name_that_is_not_utf8(swept, cli, tiny):
    photos = shutil.copytree(swept.folder / "photos", cli.folder / "photos")
    (photos / "j").rename(photos / os.fsdecode(b"j caf\xe9"))
    flags = "--engine ort --fp32 --batch 1 --data photos --deploy out"
    cli.sweep("--model", tiny, *flags.split())
    assert (cli.folder / "out/labels.txt").read_text().splitlines()[-1] == "j caf?"
    assert len(script(cli.folder / "out", photos).splitlines()) == 30


def test_the_measured_version_is_required(swept, shipped):
    version = read(Run(swept.run)).rows[0].engine_version
    assert f"onnxruntime=={version}" in (shipped / "requirements.txt").read_text().splitlines()


def test_an_array_of_another_shape_is_refused(shipped, tmp_path):
    np.save(tmp_path / "flat.npy", np.zeros(7))
    assert "'image' takes" in script(shipped, tmp_path / "flat.npy", status=2)


def test_the_self_test_fails_on_other_weights(shipped, tmp_path):
    out = shutil.copytree(shipped, tmp_path / "out")
    graphs.classifier(out / "model.onnx", seed=1)
    assert "FAILED" in script(out, *QUICK_TEST, status=1)


def test_the_script_stops_if_the_measured_provider_does_not_load(shipped, tmp_path):
    out = shutil.copytree(shipped, tmp_path / "out")
    deployment = json.loads((out / "deployment.json").read_text())
    deployment["settings"]["providers"]["ACLExecutionProvider"] = {}
    (out / "deployment.json").write_text(json.dumps(deployment))
    assert "ACLExecutionProvider did not load" in script(out, *QUICK_TEST, status=1)


def test_the_user_is_told_what_was_deployed_and_how_to_check_it(swept, tmp_path):
    said = deploy([choosing(swept.run, engine="mine", precision="fp32")], tmp_path, swept.folder)
    assert "mine fp32" in said and f"{tmp_path / 'run.py'} --self-test" in said


@pytest.mark.parametrize(("label", "engine"), [("mine", "ort"), ("openvino", "openvino")])
def test_the_timed_session_is_shipped_byte_for_byte(swept, tmp_path, label, engine):
    deploy([choosing(swept.run, engine=label, precision="fp32")], tmp_path, swept.folder)
    assert_ships_the_timed_files(tmp_path, engine)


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


def test_an_artifact_that_is_gone_is_not_built_again(swept, tmp_path):
    shutil.copytree(swept.folder / "models", tmp_path / "models")
    with pytest.raises(InferBenchError, match="--workdir"):
        deploy([choosing(swept.run, engine="mine", precision="int8")], tmp_path / "out", tmp_path)


def test_a_fetched_run_brings_its_engines_and_needs_no_cache_for_its_self_test(swept, tmp_path):
    run = shutil.copytree(swept.run, tmp_path / "run")
    shutil.copytree(swept.folder / "engines", run / "engines")
    deploy([choosing(run, engine="mine", precision="int8")], tmp_path / "out", tmp_path)
    assert "equal to the measured engine's" in script(tmp_path / "out", *QUICK_TEST)


def test_the_self_test_fails_on_other_preprocessing(shipped, tmp_path):
    out = shutil.copytree(shipped, tmp_path / "out")
    deployment = json.loads((out / "deployment.json").read_text())
    deployment["preprocess"]["resize"] = "stretch"
    (out / "deployment.json").write_text(json.dumps(deployment))
    assert "The preprocessing has changed" in script(out, *QUICK_TEST, status=1)


def test_a_run_without_recorded_outputs_tests_shapes_and_finiteness_and_says_so(swept, tmp_path):
    run, out = shutil.copytree(swept.run, tmp_path / "run"), tmp_path / "out"
    lines = (run / "records.jsonl").read_text()
    (run / "records.jsonl").write_text(lines.replace('"self_test":', '"unknown":'))
    said = deploy([choosing(run, engine="mine", precision="fp32")], out, swept.folder)
    assert "checks only shapes and finiteness" in " ".join(said.split())
    assert "checks only shapes and finiteness" in script(out, *QUICK_TEST)
    graph = onnx.load(out / "model.onnx")
    for weight in (each for each in graph.graph.initializer if each.data_type == 1):
        spoilt = np.full(weight.dims, np.nan, "f4")
        weight.CopyFrom(onnx.numpy_helper.from_array(spoilt, weight.name))
    onnx.save(graph, out / "model.onnx")
    assert "NaN" in script(out, *QUICK_TEST, status=1)


THREADS = """
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
sys.setswitchinterval(1e-5)
model, files = runpy.run_path('run.py')['Model'](), sorted(Path(sys.argv[1]).rglob('*.png'))
alone = [model.answer(file).text for file in files]
(first,) = model.predict(model.read(files[0]))
kept = {name: array.tolist() for name, array in first.items()}
with ThreadPoolExecutor(4) as pool:
    together = [answer.text for answer in pool.map(model.answer, files * 8)]
assert len(set(alone)) > len(alone) / 2
assert together == alone * 8
assert {name: array.tolist() for name, array in first.items()} == kept
"""


@pytest.mark.parametrize("engine", ["mine", "openvino"])
def test_each_thread_gets_its_own_answer(swept, tmp_path, engine):
    deploy([choosing(swept.run, engine=engine, precision="fp32")], tmp_path, swept.folder)
    script(tmp_path, swept.folder / "photos", code=THREADS)


def test_two_folders_in_one_process_keep_their_own_engines(swept, shipped, tmp_path):
    deploy([choosing(swept.run, engine="openvino", precision="fp32")], tmp_path, swept.folder)
    code = (
        "first, second = (runpy.run_path(f)['Model']() for f in sys.argv);"
        "assert first.runner.session and second.runner.compiled"
    )
    script(shipped, tmp_path / "run.py", code=code)


@pytest.mark.parametrize("moved", [[], ["run.py", "task_runner"]])
def test_a_killed_deploy_does_not_block_the_next(swept, shipped, tmp_path, moved):
    (draft := tmp_path / ".draft-k3v9x_2a").mkdir()
    (draft / "model.onnx").write_text("half")
    if moved:
        (draft / DEPLOY_MOVES_FILE).write_text(json.dumps([*moved, "model.onnx"]))
        (tmp_path / "run.py").touch()
        shutil.copytree(shipped / "task_runner", tmp_path / "task_runner")
    deploy([choosing(swept.run, engine="mine", precision="fp32")], tmp_path, swept.folder)
    assert not draft.exists()
    assert (tmp_path / "run.py").read_bytes() == (shipped / "run.py").read_bytes()


def test_a_draft_that_is_being_written_is_left_alone(tmp_path):
    with drafted(tmp_path) as first:
        (first / "model.onnx").write_text("whole")
        with pytest.raises(UsageError, match="another command"), drafted(tmp_path):
            pass
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]


def test_a_pytorch_program_ships_without_its_example_or_its_paths(tmp_path):
    import torch

    item, module = torch.full((1, 64), 1234.5), torch.nn.Linear(64, 2)
    torch.export.save(torch.export.export(module, (item,)), tmp_path / "own.pt2")
    torch_files.copy_to_ship(tmp_path / "own.pt2", tmp_path / "shipped.pt2")
    for private in (item.numpy().tobytes(), os.fsencode(Path(torch.__file__).parent.parent.name)):
        assert private in (tmp_path / "own.pt2").read_bytes()
        assert private not in (tmp_path / "shipped.pt2").read_bytes()
    assert torch.equal(torch.export.load(tmp_path / "shipped.pt2").module()(item), module(item))


def test_each_model_with_a_chosen_cell_gets_a_folder(swept, tmp_path):
    result, nothing = (
        choosing(swept.run, engine="mine", precision="int8"),
        choosing(swept.run, batch=0),
    )
    assert "Not deployed" in deploy([result, nothing, result], tmp_path, swept.folder)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["tiny", "tiny-2"]


def test_a_python_that_a_stored_run_names_is_not_started(swept, tmp_path):
    run, theirs = shutil.copytree(swept.run, tmp_path / "run"), tmp_path / "python"
    theirs.write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'")
    theirs.chmod(0o755)
    header = run / "run.json"
    header.write_text(header.read_text().replace("label=mine", f"label=mine:python={theirs}"))
    result = choosing(run, engine="mine", precision="fp32")
    deploy([result], tmp_path / "out", swept.folder)
    assert not (tmp_path / "ran").exists()
    assert str(tmp_path) not in (tmp_path / "out/deployment.json").read_text()


MINE = """
import numpy as np, torch
from parts import scale

if __name__ == "__main__":
    import unrelated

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
        runs.MANIFEST,
        inputs=(spec,),
        outputs=(Output("y", "classes", 4),),
        torch_file="module.pt",
        import_paths=(str(folder),),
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


@pytest.fixture(scope="module")
def own_module(tmp_path_factory):
    """The workdir of a user's module in PyTorch's INT8, deployed to `out`."""
    cli = Cli(tmp_path_factory.mktemp("own"))
    for name in ("parts", "photos"):
        (cli.folder / name).mkdir()
    (cli.folder / "parts" / "scale.py").write_text("FACTOR = 100\n")
    (cli.folder / "unrelated.py").write_text("")
    (cli.folder / "mine.py").write_text(MINE)
    for n in range(6):
        picture(n).save(cli.folder / "photos" / f"{n}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(cli.folder)
        # In a process of its own, since the engine sets PyTorch's global switches.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            run = pool.submit(torch_run, cli.folder).result()
        deploy([choosing(run)], cli.folder / "out", cli.folder)
    (cli.folder / "mine.py").unlink()
    return cli.folder


def test_an_older_run_s_code_goes_along_with_what_it_imports_as_a_library(own_module):
    code = own_module / "out" / "code"
    copied = {file.relative_to(code).as_posix() for file in code.rglob("*.py")}
    assert copied == {"mine.py", "parts/scale.py"}


def test_a_pickle_s_modules_are_read_without_running_it(own_module):
    assert "mine" in torch_files.pickled_modules(own_module / "module.pt")


def test_a_saved_module_needs_what_it_imports_as_it_runs(own_module, tmp_path):
    spec = Input("x", "float32", (3, 8, 8))
    manifest = replace(
        runs.MANIFEST, inputs=(spec,), torch_file="module.pt", import_paths=(str(tmp_path),)
    )
    lazy = MINE.replace("return self.conv", "import late\n        return self.conv")
    shutil.copytree(own_module / "parts", tmp_path / "parts")
    for name, text in {"mine.py": lazy, "late.py": "", "unrelated.py": ""}.items():
        (tmp_path / name).write_text(text)
    (data,) = own_module.glob("models/inputs-*")
    with Worker.spawn() as worker:
        files = worker.call(run_module, manifest, own_module, data)
    assert [file.place for file in files] == ["late.py", "mine.py", "parts/scale.py"]


def test_an_int8_pickle_names_no_module_of_ours(own_module):
    pickled = (own_module / "out" / "int8.pt").read_bytes()  # its archive is not compressed
    assert b"quantized.modules.conv" in pickled and b"infer_bench" not in pickled


def test_the_timed_pytorch_session_is_shipped_byte_for_byte(own_module):
    assert_ships_the_timed_files(own_module / "out", "torch")


def test_pytorch_int8_gives_each_thread_its_own_answer_in_two_lanes(own_module):
    script(own_module / "out", own_module / "photos", code=THREADS)


@pytest.fixture(scope="module", params=["trt", "trt:cuda-graph=on"], ids=["plain", "cuda-graph"])
def shipped_plan(request, tmp_path_factory):
    cli, engine = Cli(tmp_path_factory.mktemp("trt")), request.param
    # Without a graph, one output's shape depends on the data.
    last = "NonZero (y)" if engine == "trt" else "ArgMax <axis = 1> (y)"
    text = f"""net (float[N,8] x) => (float[N,4] y, int64[?,?] where) {{
        y = MatMul (x, w)
        where = {last}
    }}"""
    graphs.save(cli.folder / "net.onnx", text, **graphs.random_weights(w=(8, 4)))
    path = os.pathsep.join(filter(None, [str(STANDINS), os.getenv("PYTHONPATH")]))
    flags = ("--model", "net.onnx", "--engine", engine, "--fp32", "--batch", 2, "--concurrency", 2)
    cli.sweep(*flags, env=SIMULATED | {"PYTHONPATH": path})
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SIMULATED.items():
            patch.setenv(name, value)
        deploy([choosing(cli.run)], cli.folder / "out", cli.folder)
    return cli.folder / "out"


def test_tensorrt_gives_the_measured_outputs_on_the_stand_ins(shipped_plan):
    assert script(shipped_plan, *QUICK_TEST, env=SIMULATED).count("equal to the measured") == 2


def test_tensorrt_answers_other_threads_than_the_one_that_made_it(shipped_plan, tmp_path):
    out = shutil.copytree(shipped_plan, tmp_path / "out")
    deployment = json.loads((out / "deployment.json").read_text())
    (out / "deployment.json").write_text(json.dumps(deployment | {"lanes": 1}))
    code = """from concurrent.futures import ThreadPoolExecutor
run = runpy.run_path('run.py')
assert ThreadPoolExecutor().submit(run['self_test'], run['Model'](), 0).result()"""
    script(out, code=code, env=SIMULATED)


def test_the_timed_tensorrt_session_is_shipped_byte_for_byte(shipped_plan):
    assert_ships_the_timed_files(shipped_plan, "trt")


@pytest.mark.parametrize(
    ("array", "refusal"),
    [
        ("np.ones((1, 8), 'f4')", "has the shape (1, 8), and the plan takes (2, 8)"),
        ("np.ones((2, 8), 'c8')", "Cannot cast"),
    ],
    ids=["broadcast", "cast"],
)
def test_the_shipped_tensorrt_session_refuses_what_the_timed_one_does(shipped_plan, array, refusal):
    code = f"""import numpy as np
model = runpy.run_path('run.py')['Model']()
try:
    model.call([{{'x': {array}}}])
except (RuntimeError, TypeError) as error:
    sys.exit(str(error))"""
    assert refusal in script(shipped_plan, code=code, env=SIMULATED, status=1)


def test_a_shipped_plan_says_which_gpu_it_needs(shipped_plan):
    elsewhere = SIMULATED | {"STANDIN_GPUS": "NVIDIA L4:8.9"}
    assert "TensorRT 10.3.0 on Orin" in script(shipped_plan, *QUICK_TEST, env=elsewhere, status=1)


def test_the_standalone_decoder_takes_every_kind_of_file_that_a_sweep_lists():
    assert set(picture_input._SUFFIXES.split()) == set(IMAGE_SUFFIXES)


def test_an_empty_or_new_folder_is_accepted(tmp_path):
    check_deploy_folder(tmp_path)
    check_deploy_folder(tmp_path / "new" / "deeper", tmp_path, None)


@pytest.mark.parametrize(("folder", "reason"), [(".", "has files"), (".mine/x", "not a folder")])
def test_nothing_is_overwritten(tmp_path, folder, reason):
    (tmp_path / ".mine").write_text("kept")
    with pytest.raises(UsageError, match=reason):
        deploy([], tmp_path / folder, tmp_path)


def test_an_earlier_deployment_is_neither_mixed_with_a_new_one_nor_harmed(swept, tmp_path):
    earlier = {"run.py": "old", "engine_runner/__init__.py": "old", "serve.py": "the user's"}
    (tmp_path / "engine_runner").mkdir()
    for name, text in earlier.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match="has files in it already"):
        deploy([choosing(swept.run, engine="mine", precision="fp32")], tmp_path, swept.folder)
    files = (file for file in tmp_path.rglob("*") if file.is_file())
    assert {file.relative_to(tmp_path).as_posix(): file.read_text() for file in files} == earlier


@pytest.mark.parametrize("name", ["net", "onnxruntime", "json"])
def test_a_folder_hides_no_module_of_its_name(swept, tmp_path, name):
    (tmp_path / "net.py").touch()
    chosen = choosing(swept.run, engine="mine", precision="fp32")
    assert "would hide" in " ".join(deploy([chosen], tmp_path / name, swept.folder).split())
    code = f"sys.path.insert(0, '..'); import {name}; assert not hasattr({name}, 'Model'); {RUN}"
    assert "self-test passed" in script(tmp_path / name, *QUICK_TEST, code=code)


def test_the_run_is_not_put_inside_the_deployment(tmp_path):
    with pytest.raises(UsageError, match="of its own"):
        check_deploy_folder(tmp_path / "out", tmp_path / "out" / "run")


def test_a_bundle_s_own_preprocessing_is_not_replaced_by_a_guess(swept, cli, tiny):
    source = "import numpy\ndef sample(image): return numpy.ones((3, 16, 16))\n"
    (cli.folder / "mine.py").write_text(source)
    photos = swept.folder / "photos"
    flags = ("--model", tiny, "--fp32", "--data", photos, "--preprocess", "mine.py:sample")
    assert cli("export", *flags, "--bundle", "bundle").status == 0
    cli.sweep("--bundle=bundle", "--engine=ort", "--fp32", "--batch=1", "--deploy=out")
    assert "takes only arrays" in " ".join(cli.last.out.split())
    assert "takes no pictures" in script(cli.folder / "out", photos / "a/0.png", status=2)
    assert "equal to the measured" in script(cli.folder / "out", *QUICK_TEST)
