"""Graphs that compute what they did in FP32, and collapse in INT8."""

import numpy as np
import onnx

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


def before(file, model):
    """`model`, behind four layers that pass a picture of 0 to 1 on unchanged.

    `spiky` adds a channel of 1,000 that `reader` ignores, and that no equalising can shrink.
    """
    text = """
    front (float[N,3,64,64] picture) => (float[N,3,64,64] same) {
        [widen] p = Conv <pads = [1,1,1,1], kernel_shape = [3,3]> (picture, p1)
        [spiky] q = Conv <kernel_shape = [1,1]> (p, p2, spike)
        r = Abs (q)
        [reader] t = Conv <kernel_shape = [1,1]> (r, p3)
        [narrow] same = Conv <pads = [1,1,1,1], kernel_shape = [3,3]> (t, p4)
    }"""
    passing = np.diag([1, 1, 1, 0, 0, 0, 0, 0]).astype("f4")[..., None, None]
    wide = np.pad(passing, [(0, 0), (0, 0), (1, 1), (1, 1)])
    spike = np.array([0] * 7 + [1000], "f4")
    weights = {"p1": wide[:, :3], "p2": passing, "p3": passing, "p4": wide[:3], "spike": spike}
    parts = onnx.load(graphs.save(file, text, **weights)), onnx.load(model)
    onnx.save(onnx.compose.merge_models(*parts, [("same", "image")]), file)
    return file


def inputs(file, count=320):
    np.save(file, np.random.default_rng(0).standard_normal((count, 3, 12, 12), "f4"))
    return file
