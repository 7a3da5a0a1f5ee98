"""The INT8 recipe against what TensorRT accepts and fuses."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node
from trt_support import images, load, save_graph, shares, target

from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.core.step import StepJob
from infer_bench.models import recipes
from infer_bench.quantize import steps

MACS = 8 * 8 * (9 * (24 + 64 + 64 + 8) + 64 + 128) + 24 + 30  # positions × weights, then the head


def residual_net(folder):
    """A stem, a block with a plain shortcut, one with a projected shortcut, and two products."""
    random = np.random.default_rng(0)
    shapes = {
        "stem": (8, 3, 3, 3),
        "first": (8, 8, 3, 3),
        "second": (8, 8, 3, 3),
        "depthwise": (8, 1, 3, 3),
        "projection": (8, 8, 1, 1),
        "up": (8, 4, 2, 2),
        "gemm": (6, 4),
        "matmul": (6, 5),
    }
    weights = {f"{name}.w": random.normal(0, 0.2, shape) for name, shape in shapes.items()}
    weights |= {"stem.b": random.normal(size=8), "gemm.b": random.uniform(0.5, 1, 6)}
    # Pruned and nearly dead filters, whose scales do not fit in FP16.
    weights["first.w"][0] = 0
    weights["first.w"][1] *= 1e-7
    weights["first.w"][2] *= 5e-5

    def node(operator, name, *inputs, **attributes):
        return make_node(operator, inputs, [name], name=name, **attributes)

    same = {"pads": [1] * 4}
    nodes = [
        node("Conv", "stem", "image", "stem.w", "stem.b", **same),
        node("Relu", "a", "stem"),
        node("Conv", "first", "a", "first.w", **same),
        node("Relu", "b", "first"),
        node("Conv", "second", "b", "second.w", **same),
        node("Add", "plain_sum", "a", "second"),
        node("Relu", "c", "plain_sum"),
        node("Conv", "depthwise", "c", "depthwise.w", group=8, **same),
        node("Conv", "projection", "c", "projection.w"),
        node("Add", "projected_sum", "depthwise", "projection"),
        node("ConvTranspose", "up", "projected_sum", "up.w", strides=[2, 2]),
        node("GlobalAveragePool", "pooled", "up"),
        node("Flatten", "flat", "pooled"),
        node("Gemm", "gemm", "flat", "gemm.w", "gemm.b", transB=1),
        node("Relu", "d", "gemm"),
        node("MatMul", "matmul", "d", "matmul.w"),
    ]
    inputs, outputs = (
        {"image": ("float32", ["batch", 3, 8, 8])},
        {"matmul": ("float32", ["batch", 5])},
    )
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    return save_graph(folder / "net.onnx", nodes, inputs, outputs, weights, MACS)


def awkward_net(folder):
    """After the convolution: a scalar sum, a grouped transposed layer, and 3-D weights."""
    random = np.random.default_rng(0)
    shapes = {"conv.w": (4, 3, 1, 1), "grouped.w": (4, 1, 2, 2), "stacked.w": (4, 32, 5)}
    weights = {name: random.normal(size=size).astype(np.float32) for name, size in shapes.items()}
    weights["factors"] = np.float32([1, 1, 2, 2])
    nodes = [
        make_node("Conv", ["image", "conv.w"], ["conv"]),
        make_node("ReduceMean", ["image"], ["mean"], keepdims=0),
        make_node("Add", ["conv", "mean"], ["shifted"]),
        make_node("ConvTranspose", ["shifted", "grouped.w"], ["up"], group=4, strides=[2, 2]),
        make_node("Resize", ["up", "", "factors"], ["resized"]),
        make_node("MatMul", ["resized", "stacked.w"], ["y"]),
    ]
    inputs, outputs = (
        {"image": ("float32", ["batch", 3, 8, 8])},
        {"y": ("float32", ["batch", 4, 32, 5])},
    )
    file, manifest = save_graph(folder / "net.onnx", nodes, inputs, outputs, weights)
    model = onnx.load(file)
    factors = onnx.helper.make_tensor_value_info("factors", onnx.TensorProto.FLOAT, [4])
    model.graph.value_info.append(factors)
    onnx.save(model, file)
    return file, manifest


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    return quantise(*residual_net(tmp_path_factory.mktemp("int8")))


def quantise(file, manifest):
    folder = file.parent
    batches = iter([{"image": images(8, seed)} for seed in range(4)])
    inputs = SimpleNamespace(calibration_batches=lambda batch: batches)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steps, "Inputs", lambda *arguments: inputs)
        job = StepJob(file, manifest, {}, SimpleNamespace(folder=folder))
        steps.Quantize(recipes.INT8_SYMMETRIC).run(job, folder)
    model = onnx.load(folder / GRAPH_FILE)
    return SimpleNamespace(
        original=(file, manifest),
        int8=(folder / GRAPH_FILE, manifest),
        model=model,
        nodes={node.name: node for node in model.graph.node},
        makers={name: node for node in model.graph.node for name in node.output},
        constants={each.name: numpy_helper.to_array(each) for each in model.graph.initializer},
    )


def test_the_graph_is_standard_onnx_whose_types_agree(quantised):
    onnx.checker.check_model(quantised.model, full_check=True)
    assert {node.domain for node in quantised.model.graph.node} == {""}
    read = {name for node in quantised.model.graph.node for name in node.input}
    assert read >= quantised.constants.keys()
    ends = [*quantised.model.graph.input, *quantised.model.graph.output]
    assert {value.type.tensor_type.elem_type for value in ends} == {onnx.TensorProto.FLOAT}


def test_scales_are_positive_fp16_constants_and_zero_points_signed_zeros(quantised):
    quantisers = [n for n in quantised.model.graph.node if n.op_type.endswith("uantizeLinear")]
    assert quantisers
    for node in quantisers:
        scale, zero = (quantised.constants[name] for name in node.input[1:])
        assert (scale.dtype, zero.dtype, zero.shape) == (np.float16, np.int8, scale.shape)
        assert (scale > 0).all() and np.isfinite(scale).all() and not zero.any()


@pytest.mark.parametrize(
    ("name", "output_axis"),
    [("stem", 0), ("first", 0), ("depthwise", 0), ("up", 1), ("gemm", 0), ("matmul", 1)],
)
def test_a_layer_reads_int8_by_tensor_weights_by_channel_and_a_float_bias(
    quantised, name, output_axis
):
    layer = quantised.nodes[name]
    activation, weight = (quantised.makers[operand] for operand in layer.input[:2])
    assert activation.op_type == weight.op_type == "DequantizeLinear"
    assert quantised.constants[activation.input[1]].size == 1
    assert onnx.helper.get_node_attr_value(weight, "axis") == output_axis
    assert all(quantised.constants[bias].dtype == np.float16 for bias in layer.input[2:])


@pytest.mark.parametrize("name", ["plain_sum", "projected_sum"])
def test_a_residual_sum_reads_one_convolution_directly_and_an_int8_shortcut(quantised, name):
    sources = [quantised.makers[operand].op_type for operand in quantised.nodes[name].input]
    assert sorted(sources) == ["Conv", "DequantizeLinear"]


def test_nothing_comes_between_a_layer_and_its_activation(quantised):
    sources = [quantised.makers[quantised.nodes[name].input[0]].name for name in "abcd"]
    assert sources == ["stem", "first", "plain_sum", "gemm"]


def test_it_builds_runs_in_int8_and_stays_close_to_fp32(any_gpu, quantised):
    feed = {"image": images(8, seed=9)}
    expected = load(quantised.original, batch=8)(feed)[0].copy()
    session = load(quantised.int8, target("int8"), batch=8)
    assert np.linalg.norm(session(feed)[0] - expected) < 0.05 * np.linalg.norm(expected)
    assert shares(session.evidence(feed))["cuda", "int8"] > 0.8 * 8 * MACS


def test_what_tensorrt_cannot_take_in_int8_stays_in_fp16(tmp_path):
    awkward = quantise(*awkward_net(tmp_path))
    onnx.checker.check_model(awkward.model, full_check=True)
    nodes = awkward.model.graph.node
    dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    quantised_layers = {node.op_type for node in nodes if dequantised & set(node.input[1:])}
    assert quantised_layers == {"Conv"}
    assert awkward.constants[awkward.makers["resized"].input[2]].dtype == np.float32
