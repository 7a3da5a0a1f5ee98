"""Memory and time for 50,000 images against 5,000. Target: 11 times the time, flat memory."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from _watch import infer_bench, print_ratios
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import graphs

costs = []
for count in (5_000, 50_000):
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        # An ONNX file, so that PyTorch's 600 MB cannot hide any growth.
        graphs.classifier(folder / "net.onnx", shape="N,3,64,64")
        for number in range(count):
            file = folder / "data" / str(number % 10) / f"picture_{number:08}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(80, 80, 3), dtype="uint8")).save(file)
        flags = ("--model", "net.onnx", "--data", "data", "--engine", "ort", "--batch", 32)
        costs.append(infer_bench("sweep", *flags, "--blocks", 1, folder=folder))
print_ratios(*costs)
