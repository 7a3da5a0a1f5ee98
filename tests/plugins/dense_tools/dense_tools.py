"""The dense runtime's converter. The tests install it in an environment of its own."""

import numpy as np
import onnx
from onnx import numpy_helper

__version__ = "2.0"


def convert(source, target):
    graph = onnx.load(source).graph
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    layers = []
    for node in graph.node:
        if node.op_type == "Gemm":
            transposed = any(each.name == "transB" and each.i for each in node.attribute)
            weights, bias = (constants[name] for name in node.input[1:])
            layers.append({"weights": weights.T if transposed else weights, "bias": bias})
        elif node.op_type == "Relu":
            layers[-1]["relu"] = True
        else:
            raise NotImplementedError(node.op_type)
    arrays = {f"{n}.{key}": each for n, layer in enumerate(layers) for key, each in layer.items()}
    with target.open("wb") as stream:
        np.savez(stream, **arrays)
