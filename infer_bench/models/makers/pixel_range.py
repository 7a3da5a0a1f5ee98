"""Graphs that normalise their pictures themselves, as Keras' models do."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from infer_bench.models import graphs, signature
from infer_bench.models.makers.description import Description

_KEEP_THE_RANGE = (*graphs.KEEPS_VALUES, "Resize", "Pad")


def read(model: onnx.ModelProto, known: Description) -> Description:
    inputs = signature.real_inputs(model.graph)
    pictures = [each for each in inputs if len(each.type.tensor_type.shape.dim) == 4]
    if known.preprocess or not pictures:
        return known
    gain, offset = _first_arithmetic(model.graph, pictures[0].name)
    if not gain > 0:
        return known
    centre = -offset / gain  # the input that becomes 0
    if 30 < 1 / gain < 300 or 60 < centre < 200:
        return replace(known, white=255.0)
    if 100 < gain < 300 or 0.25 < centre < 0.75:
        return replace(known, white=1.0)
    return known


def _first_arithmetic(graph: onnx.GraphProto, tensor: str) -> tuple[float, float]:
    """The gain and offset that an input gets before any layer sees it, averaged over channels."""
    readers, constants, makers = (
        graphs.readers(graph),
        graphs.constants(graph),
        graphs.makers(graph),
    )
    gain, offset = 1.0, 0.0
    while True:
        nodes = [n for n in readers.get(tensor, []) if n.op_type not in graphs.READS_ONLY_SIZES]
        if len(nodes) != 1:
            return gain, offset
        node, others = nodes[0], [name for name in nodes[0].input if name != tensor]
        if node.op_type not in _KEEP_THE_RANGE:
            name = others[0] if len(others) == 1 else ""
            while name not in constants and name in makers and makers[name].op_type == "Cast":
                name = makers[name].input[0]
            is_first = node.input[0] == tensor
            fits = node.op_type in ("Mul", "Add") or (node.op_type in ("Div", "Sub") and is_first)
            if not fits or name not in constants or np.prod(constants[name].dims) not in (1, 3):
                return gain, offset
            value = float(numpy_helper.to_array(constants[name]).astype("f8").mean())
            if node.op_type in ("Add", "Sub"):
                offset += value if node.op_type == "Add" else -value
            else:
                factor = value if node.op_type == "Mul" else 1 / (value or np.inf)
                gain, offset = gain * factor, offset * factor
        tensor = node.output[0]
