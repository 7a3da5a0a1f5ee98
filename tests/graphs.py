"""Small ONNX graphs of our own."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def save(file, text, opset=17, ir=8, **weights):
    """A graph in ONNX's text form, with `weights` as its initializers."""
    model = parser.parse_model(f'<ir_version: {ir}, opset_import: ["" : {opset}]> {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    onnx.save(model, file)
    return file


def random_weights(seed=0, **shapes):
    random = np.random.default_rng(seed)
    return {
        name: (random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype("f4")
        for name, shape in shapes.items()
    }


# Multiply-adds of `classifier` for one 16 x 16 picture: two convolutions and a linear layer.
CLASSIFIER_MACS = 16 * 16 * 16 * 3 * 9 + 16 * 16 * 16 * 16 * 9 + 16 * 10


def varied_inputs(count, seed=0):
    """To which `classifier` gives several answers. Plain noise averages out to one."""
    random = np.random.default_rng(seed)
    colours = 3 * random.standard_normal((count, 3, 1, 1))
    return (colours + random.standard_normal((count, 3, 16, 16))).astype("f4")


def classifier(file, shape="N,3,16,16", seed=0, **options):
    text = f"""
    tiny (float[{shape}] image) => (float[{shape.split(",")[0]},10] logits) {{
        a = Conv <pads = [1,1,1,1], kernel_shape = [3,3]> (image, w1, b1)
        b = Relu (a)
        c = Conv <pads = [1,1,1,1], kernel_shape = [3,3]> (b, w2, b1)
        d = Add (c, b)
        e = Relu (d)
        f = GlobalAveragePool (e)
        g = Flatten (f)
        logits = Gemm <transB = 1> (g, w3, b3)
    }}"""
    weights = random_weights(seed, w1=(16, 3, 3, 3), w2=(16, 16, 3, 3), w3=(10, 16))
    biases = {"b1": np.linspace(-0.1, 0.1, 16, dtype="f4"), "b3": np.zeros(10, "f4")}
    return save(file, text, **options, **weights, **biases)
