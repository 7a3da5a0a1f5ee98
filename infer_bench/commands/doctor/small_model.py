"""The worker task that writes a small residual network and its inputs, without PyTorch."""

from pathlib import Path

import numpy as np

MODEL_FILE, DATA_FILE, CALIBRATION_FILE = "small.onnx", "data.npz", "calibration.npz"
_ITEMS, _SIDE = 16, 64
# 41 million multiply-adds: quick on a board, yet long beside the cost of a call.
_GRAPH = f"""
<ir_version: 8, opset_import: ["" : 13]>
small (float[N,3,{_SIDE},{_SIDE}] image) => (float[N,16] scores) {{
    stem = Conv <kernel_shape = [3,3], pads = [1,1,1,1]> (image, w0, b0)
    active = Relu (stem)
    pooled = MaxPool <kernel_shape = [2,2], strides = [2,2]> (active)
    narrow = Conv <kernel_shape = [3,3], pads = [1,1,1,1], strides = [2,2]> (pooled, w1, b1)
    skip = Relu (narrow)
    first = Conv <kernel_shape = [3,3], pads = [1,1,1,1]> (skip, w2, b2)
    middle = Relu (first)
    second = Conv <kernel_shape = [3,3], pads = [1,1,1,1]> (middle, w3, b3)
    sum = Add (second, skip)
    features = Relu (sum)
    mean = GlobalAveragePool (features)
    flat = Flatten (mean)
    scores = Gemm <transB = 1> (flat, w4, b4)
}}"""
_WEIGHTS = ((32, 3, 3, 3), (64, 32, 3, 3), (112, 64, 3, 3), (64, 112, 3, 3), (16, 64))


def write(folder: Path) -> None:
    import onnx
    from onnx import numpy_helper, parser

    model, random = parser.parse_model(_GRAPH), np.random.default_rng(0)
    for index, shape in enumerate(_WEIGHTS):
        weights = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        for name, values in (("w", weights), ("b", random.normal(0, 0.1, shape[0]))):
            tensor = numpy_helper.from_array(values.astype("float32"), f"{name}{index}")
            model.graph.initializer.append(tensor)
    onnx.save(model, folder / MODEL_FILE)
    for name in (DATA_FILE, CALIBRATION_FILE):
        # Each has a colour of its own. Noise alone would give every item the same answer.
        colours = random.uniform(-2, 2, (_ITEMS, 3, 1, 1))
        pictures = colours + random.normal(0, 0.3, (_ITEMS, 3, _SIDE, _SIDE))
        np.savez(folder / name, image=pictures.astype("float32"))
