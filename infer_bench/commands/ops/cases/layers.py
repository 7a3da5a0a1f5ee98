"""The worker task that lists the sizes of a graph's convolutions, products and recurrences."""

from collections import Counter
from math import prod
from pathlib import Path
from typing import Any

import onnx

from infer_bench.commands.ops.cases.case import Case
from infer_bench.commands.ops.cases.shapes import Conv, Dims, Gemm, Rnn, Shape
from infer_bench.commands.ops.cases.suites import Listed
from infer_bench.core.manifest import Manifest
from infer_bench.models import graphs, signature


def survey(graph: Path, model: Manifest, batch: int) -> list[Listed]:
    """The cases in the graph's order. A layer whose sizes cannot be inferred is left out."""
    loaded = graphs.read(graph)
    signature.declare(loaded.graph, model.inputs, batch)
    loaded.graph.ClearField("value_info")
    for value in loaded.graph.output:
        value.type.tensor_type.ClearField("shape")
    found = graphs.rewritten(loaded, lambda m: onnx.shape_inference.infer_shapes(m, data_prop=True))
    sizes = {name: tuple(tensor.dims) for name, tensor in graphs.constants(found.graph).items()}
    for name, declared in graphs.declared_types(found.graph).items():
        sizes.setdefault(name, tuple(dim.dim_value for dim in declared.shape.dim))
    counts: Counter[Case] = Counter()
    for node in found.graph.node:
        dims_of = [sizes.get(name, ()) for name in (*node.input[:2], *node.output[:1])]
        known = len(dims_of) == 3 and all(each and all(each) for each in dims_of[:2])
        if known and (layer := _layer(node, *dims_of)):
            shape, count = layer
            counts[Case(type(shape).__name__.lower(), str(shape))] += count
    return [Listed(case.kind, case, layers=count) for case, count in counts.items()]


def _layer(node: onnx.NodeProto, x: Dims, w: Dims, y: Dims) -> tuple[Shape, int] | None:
    settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type == "Conv" and len(x) in (3, 4) and y and all(y):
        return _conv(settings, x, w, y), 1
    if node.op_type == "Gemm":
        flip_w, flip_x = settings.get("transB", 0), settings.get("transA", 0)
        batch, depth = x[::-1] if flip_x else x
        return Gemm(prod(w) // depth, batch, depth, "NT"[flip_w] + "NT"[flip_x]), 1
    if node.op_type == "MatMul" and len(w) == 2:
        return Gemm(w[1], prod(x[:-1]), w[0]), 1
    if node.op_type == "MatMul" and min(len(x), len(w)) > 1:
        return Gemm(w[-1], x[-2], w[-2]), max(prod(x[:-2]), prod(w[:-2]))
    if node.op_type in ("RNN", "LSTM", "GRU") and "hidden_size" in settings:
        plain = settings.get("activations", [b"Tanh"])[0].decode().lower()
        cell = node.op_type.lower() if node.op_type != "RNN" else plain
        steps, batch = x[1::-1] if settings.get("layout") else x[:2]
        if cell in ("relu", "tanh", "lstm", "gru"):
            return Rnn(settings["hidden_size"], batch, steps, cell, x[2]), w[0]
    return None


def _conv(settings: dict[str, Any], x: Dims, w: Dims, y: Dims) -> Conv:
    """Uneven padding becomes part of the picture, which leaves the output and the work the same."""

    def planar(dims: Dims) -> Dims:
        return (1, *dims)[-2:]

    stride, dilation = (planar(settings.get(key, (1, 1))) for key in ("strides", "dilations"))
    kernel, sides, pads = planar(w[2:]), [], []
    axes = (planar(x[2:]), planar(y[2:]), kernel, stride, dilation)
    for side, positions, taps, step, spread in zip(*axes, strict=True):
        reach = (positions - 1) * step + spread * (taps - 1) + 1
        pad = max(-((side - reach) // 2), 0)
        fits = (side + 2 * pad - reach) // step == 0
        pads.append(pad if fits else pad - 1)
        sides.append(side if fits else side + 1)
    window = (kernel, stride, tuple(pads), dilation)
    return Conv(sides[1], sides[0], x[1], x[0], w[0], *window, settings.get("group", 1))
