"""What the engines do for an ARM CPU, as far as any CPU can show it."""

import math
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import openvino
import pytest

from infer_bench import engines
from infer_bench.analysis.status import what_ran
from infer_bench.core.drift import snr_db
from infer_bench.core.errors import Unsupported
from infer_bench.engines.base import Job, Target
from infer_bench.engines.openvino.evidence import describe
from infer_bench.engines.openvino.session import IR_FILE
from infer_bench.engines.ort.evidence import OrtSession
from infer_bench.engines.ort.session import Runner
from infer_bench.engines.targets import deployment_of
from infer_bench.models import ort_profile, recipes
from infer_bench.models.ort_session import plain_session, session_options
from tests import graphs
from tests.quantize.test_int8_graphs import ITEMS, Net

X86 = ("sse2", "avx2", "avx512_bf16", "amx_bf16")
PI_5, GRAVITON_3 = ("asimd", "asimddp"), ("asimd", "asimddp", "bf16", "i8mm", "sve")
NO_KLEIDIAI, FAST_MATH = "mlas.disable_kleidiai", "mlas.enable_gemm_fastmath_arm64_bfloat16"
ORT = engines.named("ort")


def ort_target(precision, features=GRAVITON_3, **options):
    defaults = {key: option.default for key, option in ORT.options.items()}
    return Target("cpu", precision, defaults | options, features)


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    weights = graphs.random_weights(w=(8, 8), b=(8,))
    return Net(tmp_path_factory.mktemp("linear"), "p = MatMul (x, w) y = Add (p, b)", weights, "8")


def job_for(net, target):
    return Job(target, net.model, net.graph, ITEMS, 1, net.folder)


def test_tune_tries_kleidiai_only_where_it_has_kernels():
    option = ORT.options["kleidiai"]
    tried = [option.to_try("cpu", cpu) for cpu in (X86, PI_5, GRAVITON_3, (*GRAVITON_3, "sme"))]
    assert tried == [(), (), (), ("off",)]


def test_a_release_that_would_ignore_the_kleidiai_option_refuses_it(linear, tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.24.4")
    with pytest.raises(Unsupported, match=r"1\.25 or later"):
        ORT.build(job_for(linear, ort_target("fp32", kleidiai="off")), tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="fast-math is built for Linux alone")
def test_ort_has_bf16_only_on_an_arm_cpu_with_bf16():
    assert ORT.probe(ort_target("bf16")).version == onnxruntime.__version__
    for features in (X86, PI_5):
        with pytest.raises(Unsupported, match="no bf16 mode"):
            ORT.probe(ort_target("bf16", features))


@pytest.mark.parametrize(
    ("target", "keys"),
    [
        (ort_target("fp32"), set()),
        (ort_target("fp32", kleidiai="off"), {NO_KLEIDIAI}),
        (ort_target("bf16"), {FAST_MATH}),
    ],
)
def test_only_the_settings_asked_for_reach_a_deployed_session(linear, target, keys):
    job = job_for(linear, target)
    deployment = deployment_of(job, ORT.load(job, linear.folder).settings)
    assert "kleidiai" not in deployment["settings"]  # `compare` would list it against older runs
    options = Runner(linear.folder, deployment).session.get_session_options()
    for key in keys:
        assert options.get_session_config_entry(key) == "1"
    for key in {NO_KLEIDIAI, FAST_MATH} - keys:
        with pytest.raises(RuntimeError):
            options.get_session_config_entry(key)


def test_products_count_as_bf16_only_if_fast_math_changes_the_outputs(linear, monkeypatch):
    session = ORT.load(job_for(linear, ort_target("bf16")), linear.folder)
    exact = linear.output(linear.graph, "all")
    for output, precision in ((exact, "fp32"), (exact * 1.004, "bf16")):
        monkeypatch.setattr(OrtSession, "__call__", lambda *_, output=output: [output])
        assert what_ran(session.evidence(linear.feed)).precision == precision


def test_a_convolution_of_floats_is_not_int8_for_having_narrow_weights():
    said = {"layerType": "Convolution", "runtimePrecision": "i8", "primitiveType": "gemm_acl_f32"}
    ports = [openvino.opset13.parameter([1], kind).output(0) for kind in (np.float32, np.int8)]
    info = {key: SimpleNamespace(value=value) for key, value in said.items()}
    node = SimpleNamespace(get_rt_info=lambda: info, inputs=lambda: ports)
    assert describe(node, None)["precision"] == "fp32"


BLOCKS = {
    "residual": """s = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, square, b) r = Relu (s)
        a = Conv (r, w, b) c = Relu (a) d = Conv (c, w, b) e = Add (d, r) f = Relu (e)
        y = Conv (f, w)""",
    "inverted": """p = Conv (x, w, b) a = Conv (p, w, b) c = HardSwish (a)
        d = Conv <group = 8, pads = [1, 1, 1, 1]> (c, deep, b) e = Conv (d, w, b) f = Add (e, p)
        y = Conv (f, w)""",
    "unevenly-padded": """a = Conv <pads = [0, 2, 1, 1]> (x, square)
        y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (a, square, b)""",
}


@pytest.mark.parametrize("body", BLOCKS.values(), ids=BLOCKS)
def test_openvinos_convolutions_on_arm_read_no_zero_point_and_give_the_same_values(tmp_path, body):
    weights = graphs.random_weights(w=(8, 8, 1, 1), square=(8, 8, 3, 3), deep=(8, 1, 3, 3), b=(8,))
    net = Net(tmp_path, body, weights)
    graph, job = net.converted(recipes.INT8_ARM), job_for(net, Target("cpu", "int8", {}, PI_5))
    engines.named("openvino").build(replace(job, source=graph), tmp_path)
    model = openvino.Core().read_model(tmp_path / IR_FILE)
    for layer in (node for node in model.get_ops() if node.get_type_name() == "Convolution"):
        rounding = layer.input_value(0).get_node()
        assert rounding.get_type_name() == "FakeQuantize"
        low, high, first = (port.get_node().data.item() for port in rounding.input_values()[1:4])
        assert first == 0
        zero_point = -low * 255 / (high - low)  # which ARM's kernel truncates
        assert zero_point == 0 or 1e-4 < zero_point % 1 < 1e-2
    # In float, since some x86 CPUs saturate with these weights.
    config = {"LP_TRANSFORMS_MODE": False, "INFERENCE_PRECISION_HINT": "f32"}
    output = openvino.Core().compile_model(model, "CPU", config)(net.feed)[0]
    # Near-ties round the other way. That is far less than the error of INT8 itself.
    assert snr_db(net.output(graph), np.asarray(output)) > net.snr_db(recipes.INT8_ARM) + 10


def test_acl_s_int8_has_one_scale_for_a_layer_s_weights(cli, tiny):
    """The provider stops at a convolution that has a scale for each channel."""
    done = cli("export", "--model", tiny, "--engine", "ort-acl", "--int8")
    graph = onnx.load(cli.folder / done.out.rpartition(": ")[2].strip()).graph
    sizes = {each.name: math.prod(each.dims) for each in graph.initializer}
    weights = [n for n in graph.node if n.op_type == "DequantizeLinear" and n.input[0] in sizes]
    assert len(weights) >= 3
    assert {sizes[node.input[1]] for node in weights} == {1}


def test_acl_s_evidence_counts_convolutions_whose_weights_are_prepacked(tmp_path):
    """ACL needs prepacking. The CPU provider's INT8 kernels hide their weights in the same way."""
    text = """g (uint8[1,8,6,6] x) => (uint8[1,4,4,4] y) {
        y = QLinearConv (x, s, z, w, s, v, s, z) }"""
    numbers = {"s": np.float32(1), "z": np.uint8(0), "v": np.int8(0)}
    file = graphs.save(tmp_path / "model.onnx", text, w=np.ones((4, 8, 3, 3), "i1"), **numbers)
    feed = {"x": np.ones((1, 8, 6, 6), "u1")}
    hidden = ort_profile.run(partial(plain_session, file), session_options("off"), feed, True)
    counted = ort_profile.with_convolutions_of(ort_profile.run_plain(file, feed), hidden)
    assert [each.work.macs for each in (*hidden, *counted)] == [0, 4 * 4 * 4 * 8 * 9]
