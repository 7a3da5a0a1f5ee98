"""A case as an ONNX graph of one operator."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_bench.commands.ops.cases.case import INPUT, OUTPUT, Case
from infer_bench.commands.ops.cases.expected import operands
from infer_bench.commands.ops.cases.shapes import Conv, Gemm, Rnn
from infer_bench.models.names import name_nodes

_OPSET, _IR_VERSION = 17, 8
# The operator, and PyTorch's gates in the order that ONNX wants them.
_CELLS = {
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
    "tanh": ("RNN", [0], {}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
}
Parts = tuple[list[onnx.NodeProto], dict[str, np.ndarray]]


def one_operator(case: Case) -> onnx.ModelProto:
    shape, held = case.shape, operands(case)[1]
    if isinstance(shape, Gemm):
        nodes, weights = _gemm(shape, held)
    elif isinstance(shape, Conv):
        nodes, weights = _conv(shape, held)
    else:
        assert isinstance(shape, Rnn)
        nodes, weights = _rnn(shape, held)
    given, result = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)
        for name, dims in ((INPUT, shape.input), (OUTPUT, shape.output))
    )
    model = helper.make_model(
        helper.make_graph(nodes, case.kind, [given], [result]),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    name_nodes(model.graph)
    return model


def _gemm(shape: Gemm, held: np.ndarray) -> Parts:
    flip_w, flip_x = (int(letter == "T") for letter in shape.transposes)
    node = helper.make_node("Gemm", [INPUT, "w"], [OUTPUT], transA=flip_x, transB=flip_w)
    return [node], {"w": held}


def _conv(shape: Conv, held: np.ndarray) -> Parts:
    source, target = ("planes", "features") if shape.nhwc else (INPUT, OUTPUT)
    conv = helper.make_node(
        "Conv",
        [source, "w"],
        [target],
        kernel_shape=shape.kernel,
        strides=shape.stride,
        pads=shape.pad * 2,
        dilations=shape.dilation,
        group=shape.groups,
    )
    if not shape.nhwc:
        return [conv], {"w": held}
    # ONNX knows NCHW alone. An engine with NHWC kernels folds these two away.
    before = helper.make_node("Transpose", [INPUT], [source], perm=(0, 3, 1, 2))
    after = helper.make_node("Transpose", [target], [OUTPUT], perm=(0, 2, 3, 1))
    return [before, conv, after], {"w": held}


def _rnn(shape: Rnn, held: np.ndarray) -> Parts:
    operator, order, settings = _CELLS[shape.cell]
    gates = held.reshape(len(order), shape.hidden, -1)[order].reshape(1, *held.shape)
    from_input, from_state = np.split(gates, [shape.features], axis=2)
    attributes: dict = {"hidden_size": shape.hidden, **settings}  # type: ignore[dict-item]
    nodes = [
        helper.make_node(operator, [INPUT, "w", "r"], ["states"], **attributes),
        helper.make_node("Squeeze", ["states", "direction"], [OUTPUT]),
    ]
    return nodes, {"w": from_input, "r": from_state, "direction": np.array([1], np.int64)}
