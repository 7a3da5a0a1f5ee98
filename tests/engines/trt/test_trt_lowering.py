"""Each rule by which a graph is taken to an earlier opset, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

from infer_bench.core.errors import Unsupported
from infer_bench.quantize.lowering import lowered

X = np.random.default_rng(0).normal(size=(2, 3, 5, 5)).astype("f4")
CONSTANTS = """<int64[2] axes = {2, 3}, int64[2] flat = {-1, 5}, float[4] twice = {1, 1, 2, 2},
    float[5] gain = {1, 2, 3, 4, 5}, float[1,1,1,2] spot = {0.3, -0.2}, int64[2] pads = {1, 1},
    int64[1] last = {3}, int64[4] grids = {2, 1, 1, 2}>"""
SAMPLED = 'g = Expand (spot, grids) s = GridSample <mode = "linear"> (x, g)'


def graph(body, rank=4):
    head = '<ir_version: 9, opset_import: ["" : 20]>'
    ends = f"(float[N,3,5,5] x) => (float[{','.join('?' * rank)}] y)"
    return onnx.parser.parse_model(f"{head} g {ends} {CONSTANTS} {{ {body} }}")


def run(model):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0]


def operators(model):
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("y = ReduceMean <noop_with_empty_axes = 1> (x, axes)", 4),
        ("y = ReduceMax (x)", 4),
        ("y = Reshape <allowzero = 1> (x, flat)", 2),
        ("a, b, y = Split <axis = 2, num_outputs = 3> (x)", 4),
        ("a, b, y = Split <axis = 1, num_outputs = 3> (x)", 4),
        ("s = Shape <start = 1, end = -1> (x) y = Cast <to = 1, saturate = 1> (s)", 1),
        ('y = Resize <antialias = 0, mode = "linear"> (x, "", twice)', 4),
        ("y = AveragePool <kernel_shape = [2, 2], dilations = [1, 1]> (x)", 4),
        ("y = HardSwish (x)", 4),
        ("y = Mish (x)", 4),
        ("y = Gelu (x)", 4),
        ('y = Gelu <approximate = "tanh"> (x)', 4),
        ("y = LayerNormalization <epsilon = 0.1> (x, gain, gain)", 4),
        ("y = LayerNormalization <axis = 3> (x, gain)", 4),
    ],
)
def test_opset_13_gives_the_same_outputs(body, rank):
    model = lowered(graph(body, rank), 13)
    onnx.checker.check_model(model, full_check=True)
    assert model.opset_import[0].version == 13
    np.testing.assert_allclose(run(model), run(graph(body, rank)), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('y = Resize <antialias = 1, mode = "linear"> (x, "", twice)', "no attribute 'antialias'"),
        ('y = Pad (x, pads, "", last)', "only 3 inputs"),
        (f"{SAMPLED} y = Relu (s)", r"\(GridSample\) has no form at opset 13"),
    ],
)
def test_what_has_no_earlier_form_is_refused_with_its_node(body, reason):
    with pytest.raises(Unsupported, match=reason):
        lowered(graph(body), 13)


def test_opset_17_keeps_layer_normalization_unless_8_5_needs_that_graph_too():
    assert operators(lowered(graph("y = LayerNormalization (x, gain)"), 17)) == {
        "LayerNormalization"
    }
    body = f"n = LayerNormalization (x, gain) {SAMPLED.replace('(x,', '(n,')} y = Relu (s)"
    model = lowered(graph(body), 17)
    assert "GridSample" in operators(model) and "LayerNormalization" not in operators(model)
    np.testing.assert_allclose(run(model), run(graph(body)), atol=1e-5)
