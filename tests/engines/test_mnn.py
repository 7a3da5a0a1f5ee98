"""The real MNN, on small graphs, against NumPy and ONNX Runtime."""

import json
import math
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

from infer_bench.core.errors import NotInstalled, Unsupported
from infer_bench.core.step import StepJob
from infer_bench.data.inputs import UNLABELLED, write_inputs
from infer_bench.engines.base import Job, Target
from infer_bench.engines.mnn import tools
from infer_bench.engines.mnn.engine import Mnn
from infer_bench.engines.mnn.evidence import settings_of
from infer_bench.engines.mnn.profiler import ProfiledMnn
from infer_bench.engines.mnn.session import MODEL_FILE
from infer_bench.engines.mnn.steps import Convert
from infer_bench.engines.targets import deployment_of
from infer_bench.models import recipes
from infer_bench.models.onnx_file import import_file
from infer_bench.models.ort_session import plain_session
from tests import graphs
from tests.graphs import random_weights
from tests.quantize import steps

pytest.importorskip("MNN", reason='needs pip install ".[mnn]"')
pytestmark = pytest.mark.slow


class Built:
    """A graph, converted and built. With `items`, it is quantised on them first."""

    def __init__(self, file, items=None):
        exported, calibration, int8, converted, self.folder = (
            file.parent / name for name in ("exported", "items", "int8", "converted", "built")
        )
        for folder in (exported, calibration, int8, converted, self.folder):
            folder.mkdir()
        model, self.graph = import_file(file, "net", {}, [], exported), exported / "model.onnx"
        if items is not None:
            samples = (("", UNLABELLED, {model.inputs[0].name: item}) for item in items)
            write_inputs(calibration, model.inputs, samples)
            steps.convert(self.graph, model, recipes.INT8_ARM, calibration, int8)
        source = self.graph if items is None else int8 / "model.onnx"
        Convert().run(StepJob(source, model, {}, None), converted)
        target = Target("cpu", "fp32" if items is None else "int8", {})
        self.job = Job(target, model, converted / MODEL_FILE, 1, 1, file.parent)
        Mnn().build(self.job, self.folder)

    def load(self, **changes):
        return Mnn().load(replace(self.job, **changes), self.folder)

    def snr_db(self, session, feed):
        (got,), (wanted,) = session(feed), plain_session(self.graph).run(None, feed)
        assert got.shape == wanted.shape
        return 10 * np.log10(np.square(wanted).sum() / np.square(got - wanted).sum())


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return Built(graphs.classifier(tmp_path_factory.mktemp("mnn") / "net.onnx"))


def built(tmp_path, text, items=None, **weights):
    return Built(graphs.save(tmp_path / "net.onnx", text, **weights), items)


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape).astype("f4")


def macs_in(precision, session, feed):
    return sum(work.macs for work in session.evidence(feed).work if work.precision == precision)


def test_fp32_matches_the_graph_at_any_batch_and_leaves_the_inputs_alone(classifier):
    session = classifier.load(batch=3)
    for count in (3, 1, 5):
        feed = {"image": graphs.varied_inputs(count)}
        assert classifier.snr_db(session, feed) > 80
        assert np.array_equal(feed["image"], graphs.varied_inputs(count))
        wanted = count * graphs.CLASSIFIER_MACS
        assert macs_in("fp32", session, feed) == pytest.approx(wanted, rel=0.05)


def test_outputs_have_the_graphs_order_types_and_layout(tmp_path):
    text = """
    net (float[N,3,4,4] x, int64[N,2] ids, bool[N,2] mask, float[N,1] unused)
        => (float[N,5,4,4] z, int64[N,2] kept, bool[N,2] flipped, float[N,5,4,4] a) {
        z = Conv <kernel_shape = [1,1]> (x, w)
        a = Neg (z)
        kept = Where (mask, ids, none)
        flipped = Not (mask)
    }"""
    w, x = random_weights(w=(5, 3, 1, 1))["w"], noise(1, 3, 4, 4)
    session = built(tmp_path, text, w=w, none=np.int64(-1)).load()
    feed = {"x": x, "ids": np.array([[7, 9]]), "mask": np.array([[False, True]])}
    z, kept, flipped, a = session(feed | {"unused": noise(1, 1)})
    assert z == pytest.approx(np.einsum("oc,nchw->nohw", w[:, :, 0, 0], x), abs=1e-5)
    assert np.array_equal(a, -z)
    assert (kept.dtype, kept.tolist()) == (np.int64, [[-1, 9]])
    assert (flipped.dtype, flipped.tolist()) == (np.bool_, [[True, False]])


def test_gelu_stays_exact(tmp_path):
    text = """
    net (float[N,64] x) => (float[N,64] y) {
        a = Div (x, root)
        b = Erf (a)
        c = Add (b, one)
        d = Mul (x, c)
        y = Mul (d, half)
    }"""
    constants = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    x = np.linspace(-4, 4, 64, dtype="f4")
    ((y,),) = built(tmp_path, text, **constants).load()({"x": x[None]})
    # The tanh formula is off by 5e-4.
    assert y == pytest.approx([v * (1 + math.erf(v / 2**0.5)) / 2 for v in x], abs=1e-5)


def test_a_branch_runs_through_the_module_api_one_call_at_a_time(tmp_path):
    text = """
    net (float[1,4] x) => (float[1,4] y) {
        total = ReduceSum <keepdims = 0> (x)
        is_positive = Greater (total, zero)
        y = If (is_positive) <
            then_branch = yes () => (float[1,4] a) { a = Add (x, x) },
            else_branch = no () => (float[1,4] b) { b = Neg (x) }
        >
    }"""
    net = built(tmp_path, text, zero=np.float32(0))
    session, x = net.load(), np.array([[1, 2, 3, 4]], "f4")
    assert session({"x": x})[0].tolist() == [[2, 4, 6, 8]]
    assert session({"x": -x})[0].tolist() == [[1, 2, 3, 4]]
    assert session.evidence({"x": x}).source == "inferred"
    with pytest.raises(Unsupported, match="Drop --concurrency"):
        net.load(lanes=2, threads=2)


def test_an_output_may_take_its_size_from_the_inputs_values(tmp_path):
    text = """
    net (float[1,4] x) => (int64[2,M] where) {
        large = Greater (x, two)
        where = NonZero (large)
    }"""
    session = built(tmp_path, text, two=np.float32(2)).load()
    assert session({"x": np.array([[3, 0, 0, 5]], "f4")})[0].tolist() == [[0, 0], [0, 3]]
    assert session({"x": np.zeros((1, 4), "f4")})[0].shape == (2, 0)


def test_int8_runs_the_convolutions_on_integers_and_stays_close(tmp_path):
    net = Built(graphs.classifier(tmp_path / "net.onnx"), graphs.varied_inputs(16))
    session, feed = net.load(batch=4), {"image": graphs.varied_inputs(4)}
    assert 25 < net.snr_db(session, feed) < 70
    assert macs_in("int8", session, feed) == pytest.approx(4 * graphs.CLASSIFIER_MACS, rel=0.05)


def test_int8_keeps_every_relu_that_the_rounding_stood_for(tmp_path):
    """After a sum of integers, a grouped layer that MNN splits, and a matrix that it spills."""
    text = """
    net (float[N,8,8,8] x) => (float[N,10] y) {
        a = Conv <kernel_shape = [1,1]> (x, w1)
        b = Add (a, x)
        c = Relu (b)
        d = Conv <kernel_shape = [1,1]> (c, w2)
        e = Conv <kernel_shape = [1,1], group = 2> (d, w3)
        f = Relu (e)
        g = Flatten (f)
        h = Gemm <transB = 1> (g, w4)
        i = Relu (h)
        y = Gemm <transB = 1> (i, w5)
    }"""
    square = (8, 8, 1, 1)
    weights = random_weights(w1=square, w2=square, w3=(8, 4, 1, 1), w4=(256, 512), w5=(10, 256))
    net = built(tmp_path, text, noise(16, 8, 8, 8), **weights)
    session, feed = net.load(batch=4), {"x": noise(4, 8, 8, 8)}
    assert 25 < net.snr_db(session, feed) < 70
    assert macs_in("int8", session, feed) > 4 * 256 * 512


@pytest.mark.parametrize(
    "between",
    [
        "b = Relu (a)  c = MaxPool <kernel_shape = [2,2], strides = [2,2]> (b)",
        "c = MaxPool <kernel_shape = [2,2], strides = [2,2]> (a)",
        'c = Resize <mode = "linear"> (a, , twice)',
    ],
)
def test_int8_avoids_the_kernels_that_mnn_gets_wrong(tmp_path, between):
    text = f"""
    net (float[N,8,8,8] x) => (float[N,8,H,W] y) {{
        a = Conv <kernel_shape = [1,1]> (x, w)
        {between}
        d = Conv <kernel_shape = [1,1]> (c, w)
        y = Conv <kernel_shape = [1,1]> (d, w)
    }}"""
    weights = random_weights(w=(8, 8, 1, 1)) | {"twice": np.array([1, 1, 2, 2], "f4")}
    net = built(tmp_path, text, noise(16, 8, 8, 8), **weights)
    assert 25 < net.snr_db(net.load(batch=4), {"x": noise(4, 8, 8, 8)}) < 70


@pytest.mark.parametrize("operator", ["Hardmax", "CenterCropPad"])
def test_an_operator_that_mnn_lacks_is_named(tmp_path, operator):
    inputs = "x, size" if operator == "CenterCropPad" else "x"
    text = f"net (float[1,4] x) => (float[1,4] y) {{ y = {operator} ({inputs}) }}"
    with pytest.raises(Unsupported, match=f"MNN has no {operator}. Use --engine ort"):
        built(tmp_path, text, opset=18, size=np.array([1, 4]))


def test_a_crash_of_the_converter_is_traced_to_its_operator(tmp_path):
    """It divides by the strides, and takes absent ones for zero."""
    text = """
    net (float[1,2,4,4] x) => (float[1,2,3,3] y) {
        a = Conv <kernel_shape = [1,1]> (x, w)
        b = Relu (a)
        c = MaxPool <kernel_shape = [2,2]> (b)
        y = Conv <kernel_shape = [1,1]> (c, w)
    }"""
    with pytest.raises(Unsupported, match=r"cannot convert this model's MaxPool or Conv "):
        built(tmp_path, text, **random_weights(w=(2, 2, 1, 1)))


def test_a_crash_of_the_runtime_names_the_operator_that_was_running():
    outcome = tools.Outcome(-11, "starting the operator Raster\nstarting the operator Interp\n")
    assert "cannot run this model's Interp (it crashed: Segm" in str(outcome.refusal("run"))


def test_without_the_package_the_step_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("infer_bench.models.steps.tool_versions", lambda *names: "")
    with pytest.raises(NotInstalled, match=r'pip install "\.\[mnn\]"'):
        Convert().version()


def test_fp16_needs_an_arm_cpu_that_has_it():
    assert Mnn().probe(Target("cpu", "fp16", {}, ("asimd", "asimdhp"))).version
    with pytest.raises(Unsupported, match="only on ARMv8"):
        Mnn().probe(Target("cpu", "fp16", {}, ("sse2", "amx_fp16")))


def test_lanes_share_no_buffers(classifier):
    session = classifier.load(lanes=2, threads=2)
    feeds = [{"image": graphs.varied_inputs(1, seed)} for seed in (1, 2)]
    wanted = [session(feed)[0] for feed in feeds]

    def is_always_right(lane, feed, answer):
        return all(np.array_equal(lane(feed)[0], answer) for _ in range(300))

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(is_always_right, [session.lane(), session.lane()], feeds, wanted))
    with pytest.raises(Unsupported, match="ask for --threads 2"):
        classifier.load(lanes=2, threads=4)


def test_it_starts_the_threads_asked_for_and_they_rest_between_calls(classifier):
    process = psutil.Process()
    before = {thread.id for thread in process.threads()}
    session = classifier.load(threads=3)
    session({"image": graphs.varied_inputs(1)})

    def cpu_s():
        return [t.user_time + t.system_time for t in process.threads() if t.id not in before]

    start_s = cpu_s()
    time.sleep(0.3)
    assert len(start_s) == 2  # beside the caller's
    assert sum(cpu_s()) - sum(start_s) < 0.05
    with pytest.raises(Unsupported, match="at most 3 threads"):  # its pool never grows
        classifier.load(threads=4)


def test_the_profile_names_each_convolution_by_its_tensor(classifier):
    session = ProfiledMnn(Mnn(), classifier.job, classifier.folder)
    feed = {"image": graphs.varied_inputs(1)}
    session(feed)
    session.start_profile()
    assert classifier.snr_db(session, feed) > 80
    kernels = session.end_profile(feed, [1.0]).kernels
    layers = [kernel.outputs for kernel in kernels if kernel.operator == "Convolution"]
    assert layers == [("a",), ("c",), ("logits",)]
    assert all(kernel.ms > 0 for kernel in kernels)


def test_the_runner_prints_nothing(classifier):
    program = """
import json, pathlib, sys
from infer_bench.engines.mnn.session import Runner
print("before", end=" ")
Runner(pathlib.Path(sys.argv[1]), json.loads(sys.argv[2]))
print("after")"""
    deployment = json.dumps(deployment_of(classifier.job, settings_of(classifier.job)))
    command = [sys.executable, "-c", program, classifier.folder, deployment]
    assert subprocess.check_output(command, text=True) == "before after\n"


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_mnn_opens_no_socket_starts_no_program_and_leaves_no_file(tmp_path, monkeypatch):
    log, run, here = tmp_path / "calls", subprocess.run, tmp_path / "here"
    strace = ["strace", "-fAqq", "--seccomp-bpf", "-o", log, "-e", "trace=%network,execve"]

    def calls():
        return re.findall(r"^\d+ +(\w+)\(", log.read_text(), re.MULTILINE)

    if run([*strace, sys.executable, "-c", "import socket; socket.socket()"]).returncode:
        pytest.skip("strace may not trace here")
    assert calls()[:2] == ["execve", "socket"]  # so it would see one
    log.unlink()
    here.mkdir()
    monkeypatch.chdir(here)
    monkeypatch.setattr(subprocess, "run", lambda command, **k: run([*strace, *command], **k))
    Built(graphs.classifier(tmp_path / "net.onnx"), graphs.varied_inputs(4))
    assert calls() == ["execve", "execve"]  # our own two: the conversion, and the first call
    assert not list(here.iterdir())
    assert {file.name for file in (tmp_path / "converted").iterdir()} == {MODEL_FILE, "model.json"}
