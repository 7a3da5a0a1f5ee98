"""Time and memory for 60 cells against 6. Target: at most 11 times the time, and flat memory."""

import sys
import tempfile
from pathlib import Path

from _watch import infer_bench, print_ratios

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import graphs

costs = []
for batches in (3, 30):
    with tempfile.TemporaryDirectory() as name:
        graphs.classifier(Path(name) / "net.onnx")
        flags = ("--model", "net.onnx", "--engine", "ort", "--blocks", 2)
        sizes = ",".join(map(str, range(1, batches + 1)))
        costs.append(infer_bench("sweep", *flags, "--batch", sizes, folder=Path(name)))
print_ratios(*costs)
