"""MNN as its own docs use it, with no infer-bench code.

`_tools` is what the `mnnconvert` and `mnnquant` commands call. They also report each use.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from PIL import Image


def bare_call(artifact_folder: Path, feed: dict, threads: int) -> Callable[[], object]:
    """One call through the Session API, from NumPy arrays to NumPy arrays."""
    import MNN

    net, layout = (
        MNN.Interpreter(str(artifact_folder / "model.mnn")),
        MNN.Tensor_DimensionType_Caffe,
    )
    session = net.createSession({"numThread": threads, "precision": "high"})
    inputs = net.getSessionInputAll(session)
    for name, tensor in inputs.items():
        net.resizeTensor(tensor, feed[name].shape)
    net.resizeSession(session)
    outputs = net.getSessionOutputAll(session).values()
    feed = {name: each.astype("i4") if each.dtype == "i8" else each for name, each in feed.items()}

    def call():
        for name, tensor in inputs.items():
            tensor.copyFrom(MNN.Tensor(feed[name].shape, tensor.getDataType(), feed[name], layout))
        net.runSession(session)
        results = []
        for tensor in outputs:
            host = MNN.Tensor(tensor, layout)
            tensor.copyToHostTensor(host)
            results.append(host.getNumpyData().copy())
        return results

    return call


def own_int8(onnx_file: Path, calibration: np.ndarray, out_folder: Path) -> Path:
    """mnnquant at its defaults (KL), on a folder of pictures that normalise to `calibration`."""
    out_folder.mkdir(parents=True, exist_ok=True)
    result = out_folder.resolve() / "model.mnn"
    low, high = calibration.min((0, 2, 3)), calibration.max((0, 2, 3))
    step = (high - low) / 255
    _, channels, height, width = calibration.shape
    config = {
        "format": "RGB" if channels == 3 else "GRAY",
        "mean": (-low / step).tolist(),
        "normal": step.tolist(),
        "width": width,
        "height": height,
        "path": "pictures/",
        "used_image_num": len(calibration),
    }
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "pictures").mkdir()
        for number, item in enumerate(calibration):
            pixels = np.rint((item.transpose(1, 2, 0) - low) / step).astype("u1").squeeze()
            Image.fromarray(pixels).save(Path(scratch, "pictures", f"{number}.png"))
        Path(scratch, "config.json").write_text(json.dumps(config))
        source = ("-f", "ONNX", "--modelFile", onnx_file.resolve())
        _tool(scratch, "mnnconvert", *source, "--MNNModel", "float.mnn")
        _tool(scratch, "mnnquant", "float.mnn", result, "config.json")
    outputs = onnx.load(onnx_file, load_external_data=False).graph.output
    about = {"api": "session", "output_types": {output.name: "float32" for output in outputs}}
    (out_folder / "model.json").write_text(json.dumps(about))  # for our session
    return result


def _tool(folder: str, name: str, *arguments: object) -> None:
    program = f"import sys, _tools; _tools.{name}(sys.argv)"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
