"""Graphs that compute what they did in FP32, and collapse in INT8."""

import numpy as np

from tests import graphs


def network(file, factor=1, activation="Relu (c)", classes=True, blind=False):
    """Five layers. `second` gives one channel `factor` times too large, and `third` undoes it.

    With an `activation` of `Abs (c)`, the factor cannot be moved back into the weights.
    A `blind` one ignores the first channel of its input.
    """
    output = "logits" if classes else "features"
    text = f"""
    tiny (float[N,3,12,12] image) => (float[N,10] {output}) {{
        [first] a = Conv <pads = [1,1,1,1], kernel_shape = [3,3]> (image, w1)
        b = Relu (a)
        [second] c = Conv <kernel_shape = [1,1]> (b, w2, b2)
        d = {activation}
        [third] e = Conv <kernel_shape = [1,1]> (d, w3)
        f = Relu (e)
        [fourth] g = Conv <kernel_shape = [3,3], strides = [2,2]> (f, w4)
        h = Flatten (g)
        [head] {output} = Gemm <transB = 1> (h, w5)
    }}"""
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 1, 1), "w3": (16, 16, 1, 1), "w4": (16, 16, 3, 3)}
    weights = graphs.random_weights(**shapes, w5=(10, 400))
    weights["w4"] -= weights["w4"].mean((2, 3), keepdims=True)  # so that every class gets answers
    if blind:
        weights["w1"][:, 0] = 0
    weights["b2"] = np.full(16, 0.1, "f4")
    weights["w2"][0] *= factor
    weights["b2"][0] *= factor
    weights["w3"][:, 0] /= factor
    return graphs.save(file, text, **weights)


def inputs(file, count=320):
    np.save(file, np.random.default_rng(0).standard_normal((count, 3, 12, 12), "f4"))
    return file
