"""A sweep's figures ÷ those of a plain loop over all the items, on ONNX Runtime and one thread.

The graph is a non-maximum suppression, on one empty scene and 24 busy ones. The empty one comes
first, and then last. Target: 0.9 to 1.1 in either order.
"""

import statistics
import time

import _cells
import numpy as np
import onnx
import onnxruntime

BOXES, SCENES = 1000, 25
GRAPH = f"""<ir_version: 8, opset_import: ["" : 17]>
nms (float[1,{BOXES},5] scene) => (int64[?,3] kept)
    <int64[2] parts = {{4, 1}}, int64[1] most = {{300}}, float[1] half = {{0.5}}> {{
    boxes, column = Split <axis = 2> (scene, parts)
    scores = Transpose <perm = [0, 2, 1]> (column)
    kept = NonMaxSuppression (boxes, scores, most, half, half)
}}"""


def plain_loop_ms(scenes: np.ndarray) -> list[float]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session, times = onnxruntime.InferenceSession(model, settings), []
    for scene in [*scenes] * 100:
        feed, start = {"scene": scene[None]}, time.perf_counter()
        session.run(None, feed)
        times.append((time.perf_counter() - start) * 1e3)
    return times


options = _cells.options(__doc__, trials=5)
options.workdir.mkdir(parents=True, exist_ok=True)
model, data = options.workdir / "nms.onnx", options.workdir / "scenes.npy"
onnx.save(onnx.parser.parse_model(GRAPH), model)
scenes = np.random.default_rng(0).random((SCENES, BOXES, 5), "f4")
scenes[:, :, 4] *= np.linspace(0.5, 1, SCENES)[:, None]  # the first has no score over a half
flags = {"engine": "ort", "fp32": True, "batch": 1, "threads": 1, "blocks": 4}
for order, items in (("empty first", scenes), ("empty last", scenes[::-1])):
    np.save(data, items)
    medians, means = [], []
    for _ in range(options.trials):
        (row,) = _cells.sweep(options.workdir, model, data=data, calib=data, **flags)
        plain = plain_loop_ms(items)
        medians.append(row["p50_ms"] / statistics.median(plain))
        means.append(row["mean_ms"] / statistics.fmean(plain))
    print(f"{order}: median {_cells.ratio(medians)}, mean {_cells.ratio(means)}", flush=True)
