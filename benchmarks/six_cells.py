"""Six cached cells of ResNet-18 at batch 1. Target: speed-ups to ±2% within 60 s."""

import json
import tempfile
from pathlib import Path

import _cells
from _watch import infer_bench

options = _cells.options(__doc__, trials=1)
flags = {"engine": "torch,ort,openvino", "precision": "fp32,int8", "batch": 1}
_cells.sweep(options.workdir, "resnet18", blocks=1, **flags)
for _ in range(options.trials):
    with tempfile.TemporaryDirectory() as out:
        words = [f"--{flag}={value}" for flag, value in flags.items()]
        cost = infer_bench(
            "sweep", "--model=resnet18", *words, "--out", out, folder=options.workdir
        )
        rows = json.loads((Path(out) / "summary.json").read_text())["cells"]
    widths = ", ".join(f"±{row['speedup_hi'] / row['speedup'] - 1:.1%}" for row in rows[1:])
    timed_s = sum(row["samples"] * row["mean_ms"] for row in rows) / 1e3
    print(f"{cost.seconds:.0f} s, {rows[0]['blocks']} blocks: {widths};", end=" ")
    print(f"{1 - timed_s / cost.seconds:.0%} of the time was outside timed calls", flush=True)
