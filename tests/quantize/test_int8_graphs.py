"""What the INT8 recipes round, and what the engines then run."""

import itertools
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from infer_bench.analysis.status import what_ran
from infer_bench.core.drift import snr_db
from infer_bench.core.errors import Unsupported
from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.data.inputs import UNLABELLED, Inputs, write_inputs
from infer_bench.engines.base import Job, Target
from infer_bench.engines.openvino.engine import OpenVino
from infer_bench.models import graphs as product_graphs
from infer_bench.models import recipes
from infer_bench.models.names import Names, name_nodes, rename
from infer_bench.models.onnx_file import import_file
from infer_bench.models.ort_session import plain_session, session_options
from infer_bench.quantize import folding, harmful_roundings, offsets, sensitivity, smoothing
from infer_bench.quantize.layer_map import LayerMap
from infer_bench.quantize.stepping import Stepper
from tests import graphs
from tests.quantize.steps import convert

# Seven bits, which no x86 CPU saturates.
ORT, OPENVINO = recipes.INT8_X86_NO_VNNI, recipes.INT8_FUSED_NO_VNNI
ITEMS = 32


class Net:
    """A graph from `x` to `y`, calibrated on normal noise that `shaped` may change."""

    def __init__(self, folder, body, weights, shape="8,8,8", shaped=None, opset=17):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        text = f"g (float[N,{shape}] x) => (float[] y) {{ {body} }}"
        self.file = graphs.save(self.folder / "net.onnx", text, opset, **weights)
        self.take(self.file, shaped)

    def take(self, file, shaped=None):
        self.model, self.graph = (
            import_file(file, "net", {}, {}, self.folder),
            self.folder / GRAPH_FILE,
        )
        (spec,) = self.model.inputs
        items = np.random.default_rng(0).standard_normal((ITEMS, *spec.shape), "f4")
        items = shaped(items) if shaped else items
        write_inputs(self.folder, [spec], (("", UNLABELLED, {spec.name: item}) for item in items))
        self.feed = Inputs(self.folder, [spec]).batch(0, ITEMS)

    def converted(self, recipe):
        target = Path(tempfile.mkdtemp(dir=self.folder))
        convert(self.graph, self.model, recipe, self.folder, target)
        onnx.checker.check_model(with_ranks(target / GRAPH_FILE), full_check=True)
        return target / GRAPH_FILE

    def output(self, file, level="off"):
        return plain_session(file, session_options(level, 1)).run(None, self.feed)[0]

    def snr_db(self, recipe):
        level = "all" if recipe == ORT else "off"
        return snr_db(self.output(self.graph), self.output(self.converted(recipe), level))

    def ort_kernels(self):
        options = session_options("extended", 1)
        options.optimized_model_filepath = str(self.folder / "optimised.onnx")
        plain_session(self.converted(ORT), options)
        return operators(self.folder / "optimised.onnx")

    def on_openvino(self):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        job = Job(Target("cpu", "int8", {}), self.model, self.converted(OPENVINO), ITEMS, 1, folder)
        OpenVino().build(job, folder)
        return OpenVino().load(job, folder)


def with_ranks(file):
    """The checker wants a shape on each output."""
    return onnx.shape_inference.infer_shapes(onnx.load(file))


def operators(file):
    return Counter(node.op_type for node in onnx.load(file).graph.node)


def rounded(file):
    nodes = onnx.load(file).graph.node
    return {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}


def pointwise(*names, channels=8):
    return graphs.random_weights(**dict.fromkeys(names, (channels, channels, 1, 1)))


UNUSUAL = {
    "transposed": "a = Conv (x, w) y = ConvTranspose (a, square, bias)",
    "grouped-transposed": "a = Conv (x, w) y = ConvTranspose <group = 8> (a, deep, bias)",
    "one-dimensional": "r = Reshape (x, rows) a = Conv (r, line) y = Conv <group = 8> (a, taps)",
    "scaled-product": "f = Flatten (x) y = Gemm <alpha = 2.0, beta = 0.5> (f, head, bias)",
    "doubled": "a = Conv (x, w) s = Add (a, a) p = Mul (s, s) y = Conv (p, w)",
    "sized": "a = Conv (x, w) s = Shape (a) r = Reshape (a, s) y = Conv (r, w)",
    "gate-in-concat": """a = Conv (x, w) g = HardSigmoid (a) b = Conv (x, square)
        j = Concat <axis = 2> (g, b) y = Conv (j, w)""",
}


@pytest.mark.parametrize("recipe", [ORT, OPENVINO, recipes.INT8_SYMMETRIC])
@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_layer_keeps_its_function(tmp_path, name, recipe):
    weights = pointwise("w", "square") | {"rows": np.int64([0, 8, 64])}
    shapes = {"deep": (8, 1, 2, 2), "line": (8, 8, 1), "taps": (8, 1, 3), "head": (512, 8)}
    weights |= graphs.random_weights(**shapes, bias=(8,))
    assert 20 < Net(tmp_path, UNUSUAL[name], weights).snr_db(recipe) < 50


BETWEEN = {
    "silu": "s = Sigmoid (a) b = Mul (a, s)",
    "hard-swish": "b = HardSwish (a)",
    "leaky": "b = LeakyRelu <alpha = 0.1> (a)",
    "squeeze-excite": """p = GlobalAveragePool (a) e = Conv (p, w3)
        g = HardSigmoid <alpha = 0.25, beta = 0.4> (e) b = Mul (a, g)""",
    "split-concat": "l, r = Split <axis = 1> (a) p = Relu (l) b = Concat <axis = 1> (r, p)",
    "relu-beside-linear": """c = Conv (x, w3) r = Relu (c)
        j = Concat <axis = 1> (r, a) b = Conv (j, narrowing)""",
    "two-clips": "r = Relu (a) b = Clip (r, least, most)",
    "pooled-relu": "p = MaxPool <kernel_shape = [2,2]> (a) b = Relu (p)",
    "resized": "b = Resize (a, , twice)",
    "pooled": "b = MaxPool <kernel_shape = [2,2]> (a)",
    "transposed": "b = Transpose <perm = [0,2,1,3]> (a)",
    "residual": "c = Conv (a, w3) s = Add (a, c) b = Relu (s)",
}


@pytest.fixture(params=BETWEEN)
def block(request, tmp_path):
    body = f"a = Conv (x, w1) {BETWEEN[request.param]} y = Conv (b, w2)"
    others = {"least": np.float32(-1), "most": np.float32(1.5), "twice": np.float32([1, 1, 2, 2])}
    others |= graphs.random_weights(narrowing=(8, 16, 1, 1))
    return Net(tmp_path, body, pointwise("w1", "w2", "w3") | others)


@pytest.mark.parametrize("recipe", [ORT, recipes.INT8_ARM, recipes.INT8_SYMMETRIC])
def test_a_block_keeps_its_function(block, recipe):
    assert 25 < block.snr_db(recipe) < 50


def test_openvino_runs_a_block_in_int8_and_keeps_its_function(block):
    session = block.on_openvino()
    assert 25 < snr_db(block.output(block.graph), session(block.feed)[0]) < 50
    ran = what_ran(session.evidence(block.feed))
    assert (ran.precision, ran.share) == ("int8", pytest.approx(1, abs=0.02))


@pytest.mark.parametrize("name", ["silu", "hard-swish", "leaky", "squeeze-excite", "residual"])
def test_onnx_runtime_stays_in_integers_from_end_to_end(tmp_path, name):
    body = f"a = Conv (x, w1) {BETWEEN[name]} y = Conv (b, w2)"
    kernels = Net(tmp_path, body, pointwise("w1", "w2", "w3")).ort_kernels()
    others = {name: count for name, count in kernels.items() if not name.startswith("QLinear")}
    assert others == {"QuantizeLinear": 1, "DequantizeLinear": 1}


@pytest.mark.parametrize("name", ["silu", "hard-swish"])
def test_openvino_gets_nothing_between_a_layer_and_its_activation(tmp_path, name):
    body = f"a = Conv (x, w1) {BETWEEN[name]} y = Conv (b, w2)"
    file = Net(tmp_path, body, pointwise("w1", "w2")).converted(OPENVINO)
    assert rounded(file) == {"x", "b"}
    assert "HardSigmoid" not in operators(file)


@pytest.mark.parametrize("recipe", [ORT, OPENVINO])
def test_what_is_concatenated_shares_one_scale(tmp_path, recipe):
    body = "a = Conv (x, w1) b = Conv (x, w2) c = Concat <axis = 1> (a, b) y = Conv (c, w3)"
    weights = pointwise("w1", "w2") | pointwise("w3", channels=16)
    graph = onnx.load(Net(tmp_path, body, weights).converted(recipe)).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    a, b = (
        [constants[name].item() for name in node.input[1:]]
        for node in graph.node
        if node.op_type == "QuantizeLinear" and node.input[0] in "ab"
    )
    assert a == b


@pytest.mark.parametrize("name", ["silu", "hard-swish"])
def test_values_that_an_activation_flattens_take_none_of_the_range(tmp_path, name):
    bias = np.float32([-1000, 0, 0, 0, 0, 0, 0, 0])
    body = f"a = Conv (x, w1, bias) {BETWEEN[name]} y = Conv (b, w2)"
    assert Net(tmp_path, body, pointwise("w1", "w2") | {"bias": bias}).snr_db(ORT) > 25


@pytest.mark.parametrize("recipe", [ORT, OPENVINO])
def test_an_outsize_feature_does_not_drown_the_others_of_a_product(tmp_path, recipe):
    sizes = np.float32([30, *[1] * 15])
    weight = graphs.random_weights(w=(16, 16))["w"] / sizes[:, None]
    net = Net(tmp_path, "y = MatMul (x, w)", {"w": weight}, "4,16", lambda items: items * sizes)
    assert net.snr_db(recipe) > 30  # one scale for all leaves 11 dB


def uneven(folder, between, depthwise="w2"):
    """The first layer gives one channel 30 times too large, and its readers undo that."""
    weights = pointwise("w1", "w2", "w3") | graphs.random_weights(**{depthwise: (8, 1, 3, 3)})
    weights["w1"][0] *= 30
    weights["w2"][np.s_[0] if depthwise == "w2" else np.s_[:, 0]] /= 30
    weights["w3"][:, 0] /= 30
    first, second = ("<group = 8>" * (name == depthwise) for name in ("w1", "w2"))
    return Net(folder, f"a = Conv {first} (x, w1) {between} y = Conv {second} (b, w2)", weights)


def test_openvino_gives_each_channel_of_a_depthwise_layer_its_own_range(tmp_path):
    net = uneven(tmp_path, "b = Relu (a)")
    assert snr_db(net.output(net.graph), net.on_openvino()(net.feed)[0]) > 30


@pytest.mark.parametrize("depthwise", ["w1", "w2"])
@pytest.mark.parametrize("name", ["silu", "hard-swish", "pooled-relu", "squeeze-excite"])
def test_onnx_runtime_evens_out_channels_beside_a_depthwise_layer(tmp_path, name, depthwise):
    net = uneven(tmp_path, BETWEEN[name], depthwise)
    assert net.snr_db(ORT) > 28
    assert {"Conv", "Mul", "Sigmoid", "Add"}.isdisjoint(net.ort_kernels())


def test_evening_out_a_hard_swish_costs_no_kernel(tmp_path):
    kernels = uneven(tmp_path, BETWEEN["hard-swish"]).ort_kernels()
    assert (kernels["QLinearMul"], kernels["QLinearAdd"]) == (2, 0)


@pytest.mark.parametrize(
    "between", ["b = Mul (a, a)", "b = Tanh (a)", "r = Relu (a) g = Sigmoid (r) b = Mul (r, g)"]
)
def test_channels_keep_their_sizes_where_a_factor_would_change_the_function(tmp_path, between):
    assert not smoothing.factors_in(onnx.load(uneven(tmp_path, between).converted(ORT)).graph)


LINEAR = {
    "gemm": "a{n} = Gemm ({x}, w{n}, b{n})",
    "transposed": "a{n} = Gemm <transB = 1> ({x}, t{n}, b{n})",
    "added": "p{n} = MatMul ({x}, w{n}) a{n} = Add (p{n}, b{n})",
    "unbiased": "a{n} = MatMul ({x}, w{n})",
}


def mlp(folder, form="gemm", activation="Relu ({})", widths=(32, 64, 64, 1), shape="32"):
    body, weights, source = "", {"low": np.float32(-1), "high": np.float32(6)}, "x"
    for n, size in enumerate(itertools.pairwise(widths)):
        weights |= graphs.random_weights(**{f"w{n}": size, f"t{n}": size[::-1]})
        weights[f"b{n}"] = np.full(size[1], 0.1, "f4")
        body += f" {LINEAR[form].format(x=source, n=n)}"
        last, source = n == len(widths) - 2, f"r{n}"
        body += f" y = Sigmoid (a{n})" if last else f" {source} = {activation.format(f'a{n}')}"
    return Net(folder, body, weights, shape)


MLPS = {
    **{form: {"form": form} for form in LINEAR},
    "added-on-rows": {"form": "added", "shape": "4,32"},
    "unbiased-on-rows": {"form": "unbiased", "shape": "4,32"},
    "one-column-inside": {"widths": (32, 64, 1, 10)},
    "clipped": {"activation": "Clip ({}, low, high)"},
    "tanh": {"activation": "Tanh ({})"},
}


@pytest.mark.parametrize("name", MLPS)
def test_onnx_runtime_runs_all_three_layers_of_an_mlp_in_int8(tmp_path, name):
    net = mlp(tmp_path, **MLPS[name])
    kernels = net.ort_kernels()
    assert kernels["QGemm"] + kernels["QLinearMatMul"] + kernels["MatMulIntegerToFloat"] == 3
    assert net.snr_db(ORT) > 30


def test_an_mlp_with_one_output_stays_in_integers_between_its_layers(tmp_path):
    assert mlp(tmp_path).ort_kernels() == {"QuantizeLinear": 1, "QGemm": 3, "Sigmoid": 1}


@pytest.mark.parametrize("after", ["y = Relu (a)", "r = Relu (a) y = Softmax (r)"])
def test_a_product_whose_activation_is_not_rounded_runs_in_int8(tmp_path, after):
    net = Net(tmp_path, f"a = Gemm (x, w) {after}", graphs.random_weights(w=(16, 16)), "16")
    assert net.ort_kernels()["QGemm"] == 1


def test_openvino_gets_queries_and_keys_as_signed_integers(tmp_path):
    body = """q = MatMul (x, wq) k = MatMul (x, wk) t = Transpose <perm = [0,2,1]> (k)
        s = MatMul (q, t) p = Softmax (s) y = MatMul (p, x)"""
    weights = {name: w / 2 for name, w in graphs.random_weights(wq=(16, 16), wk=(16, 16)).items()}
    net = Net(tmp_path, body, weights, "8,16")
    graph = onnx.load(net.converted(OPENVINO)).graph
    constants = product_graphs.constants(graph)
    zeros = {n.input[0]: constants[n.input[2]] for n in graph.node if n.op_type == "QuantizeLinear"}
    signed = {name for name, zero in zeros.items() if zero.data_type == onnx.TensorProto.INT8}
    assert signed == {"q", "t"}
    assert snr_db(net.output(net.graph), net.on_openvino()(net.feed)[0]) > 30


def test_even_channels_get_no_multiplier(tmp_path):
    net = Net(tmp_path, "y = MatMul (x, w)", graphs.random_weights(w=(16, 16)), "4,16")
    assert "Mul" not in operators(net.converted(ORT))


@pytest.mark.parametrize("recipe", [ORT, OPENVINO])
def test_the_bias_makes_up_for_the_mean_error_of_the_weights(tmp_path, recipe):
    # A step is 1/64, so the small weights round to 0, and 63 × 0.005 × 10 would be lost.
    weights = {"w": np.float32([[1, *[0.005] * 63]] * 2), "b": np.zeros(2, "f4")}
    body = "y = Gemm <transB = 1> (x, w, b)"
    net = Net(tmp_path, body, weights, "64", lambda items: items / 10 + 10)
    error = net.output(net.converted(recipe)) - net.output(net.graph)
    assert abs(error.mean()) < 0.02


@pytest.mark.parametrize("factor", [0, 1e-9, 1e-30])
def test_a_dead_filter_keeps_its_bias(tmp_path, factor):
    weights = pointwise("w1", "w2") | {"bias": np.full(8, 2, "f4")}
    weights["w1"][0] *= np.float32(factor)
    net = Net(tmp_path, "a = Conv (x, w1, bias) b = Relu (a) y = Conv (b, w2)", weights)
    assert net.snr_db(ORT) > 30
    assert snr_db(net.output(net.graph), net.on_openvino()(net.feed)[0]) > 30


def test_seven_bits_are_for_the_layers_that_can_saturate(tmp_path):
    weights = pointwise("w1") | graphs.random_weights(w2=(8, 1, 3, 3))
    net = Net(tmp_path, "a = Conv (x, w1) y = Conv <group = 8> (a, w2)", weights)
    stored = map(numpy_helper.to_array, onnx.load(net.converted(ORT)).graph.initializer)
    largest = {each.shape: abs(each).max() for each in stored if each.ndim == 4}
    assert largest == {(8, 8, 1, 1): 64, (8, 1, 3, 3): 127}


def test_the_weights_that_turn_probabilities_into_box_sizes_stay_exact(tmp_path):
    weights = pointwise("w1") | {"sizes": np.arange(8, dtype="f4").reshape(1, 8, 1, 1)}
    net = Net(tmp_path, "a = Conv (x, w1) p = Softmax <axis = 1> (a) y = Conv (p, sizes)", weights)
    constants = product_graphs.constants(onnx.load(net.converted(ORT)).graph)
    steps, scale = (numpy_helper.to_array(constants[f"sizes_{n}"]) for n in ("quantized", "scale"))
    np.testing.assert_array_equal(steps * scale, weights["sizes"])


def deep(folder, factor, wide=False):
    """Twelve layers. The fourth gives one channel `factor` times too large; the fifth undoes it."""
    weights = pointwise(*(f"w{n}" for n in range(12)))
    for name, weight in weights.items():  # rotations, which neither damp nor amplify noise
        weights[name] = np.linalg.qr(weight[..., 0, 0])[0][..., None, None]
    if wide:
        weights["w4"] = np.pad(weights["w4"], ((0, 0), (0, 0), (1, 1), (1, 1)))
    weights["w3"][0] *= factor
    weights["w4"][:, 0] /= factor
    tensors = ["x", *(f"t{n}" for n in range(11)), "y"]
    body = " ".join(f"[c{n}] {tensors[n + 1]} = Conv ({tensors[n]}, w{n})" for n in range(12))
    return Net(folder, body, weights)


def layers_in_float(file):
    graph = onnx.load(file).graph
    weights = {tensor.name for tensor in graph.initializer}
    return {node.name for node in graph.node if node.op_type == "Conv" and node.input[1] in weights}


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [(ORT, {"c3", "c4"}), (OPENVINO, {"c4"}), (recipes.INT8_SYMMETRIC, {"c4"})],
)
def test_a_rounding_that_alone_ruins_the_outputs_is_left_out(tmp_path, recipe, expected):
    net = deep(tmp_path, factor=300)
    assert layers_in_float(net.converted(recipe)) == expected
    assert net.snr_db(recipe) > 22


def found_among(figures):
    """Each rounding's SNR alone is given, and their noise adds up."""
    sites = [sensitivity.Site(str(n), "output", {str(n): None}) for n in range(len(figures))]

    def together(groups):
        noises = (sum(10 ** (-figures[int(n)] / 10) for n in group.changes) for group in groups)
        return [-10 * np.log10(noise) for noise in noises]

    return [int(site.layer) for site in harmful_roundings.find(sites, together)]


def test_harmful_roundings_are_found_where_every_part_of_the_graph_has_one():
    figures = [45] * 135
    figures[3], figures[70], figures[110] = 11, 12, 13
    assert found_among(figures) == [3, 70, 110]


def test_many_sound_roundings_hold_no_harmful_one():
    assert found_among([35] * 900) == []


def flat_channel(folder):
    """The first channel moves by less than a step, and the depthwise layer magnifies it.

    The Transpose keeps smoothing from giving that channel more levels.
    """
    weights = pointwise("w") | {"deep": np.ones((8, 1, 1, 1), "f4"), "more": np.zeros(8, "f4")}
    weights["w"][0] *= 1e-4
    weights["bias"] = np.float32([0.013, *[0] * 7])
    weights["deep"][0], weights["more"][0] = 100, -1.3
    body = """a = Conv (x, w, bias) t = Transpose <perm = [0,1,3,2]> (a)
        y = Conv <group = 8> (t, deep, more)"""
    return Net(folder, body, weights)


@pytest.mark.parametrize("recipe", [ORT, recipes.INT8_ARM])
def test_the_bias_makes_up_for_a_flat_channel_that_is_always_rounded_one_way(tmp_path, recipe):
    assert flat_channel(tmp_path).snr_db(recipe) > 28


def test_a_steady_error_is_taken_off_whole_and_one_that_varies_hardly_at_all(tmp_path):
    weights = {"w": np.ones((2, 1, 1, 1), "f4"), "b": np.zeros(2, "f4")}
    net = Net(tmp_path, "y = Conv <group = 2> (x, w, b)", weights, "2,1,4")
    # The second channel's mean error is 1/4, which has 1/4 of the error's energy.
    error = np.float32([[[1, 1, 1, 1]], [[1, 0, 0, 0]]])
    roundings = {"x": lambda x: x + error, "b": lambda bias: bias}
    (found,) = offsets.measure(Stepper(onnx.load(net.graph)), roundings, [net.feed]).values()
    assert found == pytest.approx([1, 1 / 16], abs=1e-4)


def sensitivities(net):
    """Of each site of the graph for ONNX Runtime, in dB."""
    original, quantised = product_graphs.read(net.graph), onnx.load(net.converted(ORT)).graph
    folded = folding.folded(original, recipes.INT8[ORT], net.folder)
    smoothing.set_factors(folded.graph, smoothing.factors_in(quantised))
    stepper = Stepper(folded)
    sites = sensitivity.int8_sites(quantised, LayerMap(original.graph, folded.graph), stepper)
    items = Inputs(net.folder, net.model.inputs)
    figures, _ = sensitivity.measure(sites, stepper, net.model, items, 1, briefly=True)
    return {(site.layer, site.part): figure for site, figure in zip(sites, figures, strict=True)}


def test_weights_are_not_blamed_for_the_offset_that_their_bias_makes_up_for(tmp_path):
    figures = sensitivities(flat_channel(tmp_path))
    assert figures["a", "output"] < 20 < 35 < figures["y", "weights"]


def test_a_gate_is_simulated_with_the_scale_that_rounds_its_input(tmp_path):
    body = f"a = Conv (x, w1) {BETWEEN['squeeze-excite']} y = Conv (b, w2)"
    net = Net(tmp_path, body, pointwise("w1", "w2", "w3"), shaped=lambda items: items + 1)
    assert sensitivities(net)["e", "output"] > 30


def test_a_sound_network_is_all_in_int8(tmp_path):
    assert not layers_in_float(deep(tmp_path, factor=1).converted(ORT))


def test_a_large_part_of_the_arithmetic_is_never_left_in_float_unasked(tmp_path):
    assert not layers_in_float(deep(tmp_path, factor=300, wide=True).converted(ORT))


MIXED = """a = Conv (x, w1, bias) s = Sigmoid (a) b = Mul (a, s)
    c = Conv <group = 8> (b, deep, bias) d = HardSwish (c)
    e = Conv (d, w2, bias) f = Relu (e) g = Reshape (f, rows) y = MatMul (g, head)"""


def mixed(folder):
    weights = pointwise("w1", "w2") | graphs.random_weights(deep=(8, 1, 3, 3), head=(36, 5))
    weights["w1"][0] *= 5
    weights |= {"bias": np.linspace(-1, 1, 8, dtype="f4"), "rows": np.int64([0, 8, 36])}
    return Net(folder, MIXED, weights)


@pytest.mark.parametrize("recipe", [ORT, OPENVINO, recipes.INT8_ARM])
def test_the_simulation_by_layer_gives_what_the_graph_gives(tmp_path, recipe):
    net = mixed(tmp_path)
    file, original = net.converted(recipe), product_graphs.read(net.graph)
    quantised, folded = (
        onnx.load(file).graph,
        folding.folded(original, recipes.INT8[recipe], tmp_path),
    )
    smoothing.set_factors(folded.graph, smoothing.factors_in(quantised))
    stepper = Stepper(folded)
    changes = sensitivity.int8_changes(quantised, LayerMap(original.graph, folded.graph), stepper)
    (simulated,) = stepper.outputs(stepper.rerun(stepper.run(net.feed), changes))
    assert snr_db(net.output(file), simulated) > net.snr_db(recipe) + 10


# Names


@pytest.mark.parametrize("recipe", recipes.INT8)
def test_layers_named_after_the_bias_that_they_share_are_quantised(tmp_path, recipe):
    body = """conv1 = Conv (x, w1, conv) a = Neg (conv1) conv2 = Conv (a, w2, conv)
        b = Neg (conv2) y = Conv (b, w3, conv)"""
    weights = pointwise("w1", "w2", "w3") | {"conv": np.linspace(-1, 1, 8, dtype="f4")}
    assert 25 < Net(tmp_path, body, weights).snr_db(recipe) < 50


@pytest.mark.parametrize("recipe", [*recipes.INT8, recipes.FP16])
def test_a_graph_that_holds_every_generated_name_converts_as_any_other(tmp_path, recipe):
    net = mixed(tmp_path)
    first, model = net.converted(recipe), onnx.load(net.graph)
    expected = net.output(first)
    generated = sorted(Names(onnx.load(first).graph).taken - Names(model.graph).taken - {""})
    # ONNX Runtime itself cannot load a graph that has the names which it gives to inlined nodes.
    generated = [name for name in generated if not name.startswith("_inlfunc")]
    model.graph.node[-1].output[0] = last = "result"
    for name in [*generated, "y"]:
        model.graph.node.append(onnx.helper.make_node("Abs", [last], [name], name))
        last = name
    onnx.save(model, net.file)
    net.take(net.file)
    assert snr_db(abs(expected), net.output(net.converted(recipe))) > 55


def test_a_nameless_node_does_not_take_another_s_name():
    nodes = [onnx.helper.make_node("Neg", [a], [b]) for a, b in ("xa", "ab", "by")]
    nodes[0].name, nodes[2].name = "Neg#1", "Neg#1.2"
    graph = onnx.helper.make_graph(nodes, "g", [], [])
    name_nodes(graph)
    assert [node.name for node in graph.node] == ["Neg#1", "Neg#1.3", "Neg#1.2"]


def test_opening_up_the_batch_keeps_a_weight_that_has_the_name_it_would_use(tmp_path):
    text = "g (float[1,4,4] x) => (float[1,16] y) { a = Reshape (x, shape) y = Add (a, ones) }"
    model = onnx.load(graphs.save(tmp_path / "m.onnx", text, shape=[1, 16], ones=np.ones(16, "f4")))
    rename(model.graph, {"ones": "a/open_shape"})
    onnx.save(model, tmp_path / "m.onnx")
    assert import_file(tmp_path / "m.onnx", "m", {}, {}, tmp_path).fixed_batch is None


# Operators that later opsets dropped

SCALED = "s = ImageScaler <scale = 0.5, bias = [0.0, 0.1, 0.2]> (x) y = Conv (s, w)"


@pytest.mark.parametrize("recipe", recipes.INT8)
def test_an_opset_that_cannot_be_raised_is_unsupported_by_its_operator(tmp_path, recipe):
    net = Net(tmp_path, SCALED, pointwise("w", channels=3), "3,8,8", opset=7)
    with pytest.raises(Unsupported, match="has no ImageScaler"):
        net.converted(recipe)


def test_fp32_is_measured_beside_an_int8_graph_that_cannot_be_made(cli):
    file = Net(cli.folder, SCALED, pointwise("w", channels=3), "3,8,8", opset=7).file
    fp32, int8 = cli.sweep("--model", file, "--engine", "ort", "--batch", 1)
    assert (fp32["status"], int8["status"]) == ("ok", "unsupported")
    assert "ImageScaler" in int8["reason"]


@pytest.mark.parametrize("has_multiplier", [False, True])
def test_a_stored_graph_s_factors_go_where_it_has_them(tmp_path, has_multiplier):
    text = "g (float[N,8] x) => (float[N,8] y) { a = Gemm (x, v) b = Relu (a) y = Gemm (b, w) }"
    file = graphs.save(tmp_path / "m.onnx", text, **graphs.random_weights(v=(8, 8), w=(8, 8)))

    def folded(like):
        recipe = recipes.INT8[recipes.INT8_X86]
        return folding.folded(onnx.load(file), recipe, tmp_path, like).graph

    stored = folded(onnx.load(file).graph if has_multiplier else None)
    givers = [span.giver for span in smoothing.prepared(stored)]
    assert all(map(smoothing.is_multiplier, givers)) == has_multiplier
    smoothing.set_factors(stored, {node.name: np.arange(1, 9, dtype="f4") for node in givers})
    again = folded(stored)
    smoothing.set_factors(again, smoothing.factors_in(stored))
    assert again.initializer == stored.initializer
