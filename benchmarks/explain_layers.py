"""ResNet-18 with one layer made slow: where `explain` ranks it, and how well the layers add up."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from _watch import infer_bench

SLOW_LAYER, MOST_MISSING = "layer3.1.conv1", 0.15
# Five times the arithmetic of its like, with the same input and output.
MODEL = """
import torch, torchvision

def model():
    net = torchvision.models.resnet18().eval()
    net.layer3[1].conv1 = torch.nn.Conv2d(256, 256, 7, padding=3, bias=False)
    return net, torch.zeros(1, 3, {side}, {side})
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--workdir", type=Path, help="a cache to reuse")
parser.add_argument("--small", action="store_true", help="a smoke run: small pictures, one block")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    workdir = (options.workdir or folder).resolve()
    workdir.mkdir(exist_ok=True)
    source = workdir / f"slowed_resnet{'_small' * options.small}.py"
    side = 96 if options.small else 224
    source.write_text(MODEL.format(side=side))
    np.save(folder / "few.npy", np.random.default_rng(0).random((2, 3, side, side), "f4"))
    flags = ("--model", f"{source}:model", "--data", "few.npy", "--workdir", workdir)
    flags += ("--threads", 1, "--blocks", 1 if options.small else 3)
    for pair in ("torch,ort", "ort,openvino"):
        infer_bench("explain", *flags, "--engine", pair, "--out", pair, folder=folder)
        found = json.loads((folder / pair / "explain.json").read_text())
        for n, (cell, totals) in enumerate(
            zip(found["cells"], found["time"]["totals"], strict=True)
        ):
            timed = [row for row in found["time"]["layers"] if row["cells"][n]]
            ranked = [row["name"] for row in sorted(timed, key=lambda r: -r["cells"][n]["ms"])]
            print(
                f"{cell['name']}: {SLOW_LAYER} ranks {ranked.index(SLOW_LAYER) + 1} (target 1); "
                f"layers are {totals['layers_ms'] / totals['call_ms']:.1%} of the profiled call "
                f"(target 100% ± {MOST_MISSING:.0%}); overhead {cell['overhead'] - 1:+.1%}"
            )
        print(found["why"])
