"""Time to make an INT8 graph of 2,000 nodes against one of 200. Target: at most 12 times."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.core.step import StepJob
from infer_bench.data.inputs import UNLABELLED, Calibration, Inputs, write_inputs
from infer_bench.models import recipes
from infer_bench.models.onnx_file import import_file
from infer_bench.quantize.steps import Quantize

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import graphs

SIZES, ITEMS, CHANNELS = (200, 2000), 16, 16
BLOCK = """
    a{n} = Conv <pads = [1,1,1,1]> (x{n}, w{n}, b{n})
    r{n} = Relu (a{n})
    c{n} = Conv (r{n}, v{n})
    x{next} = Add (x{n}, c{n})"""


def network(folder: Path, nodes: int) -> Path:
    """Residual blocks of four nodes each."""
    blocks, weights = nodes // 4, {}
    for n in range(blocks):
        shapes = {f"w{n}": (CHANNELS, CHANNELS, 3, 3), f"v{n}": (CHANNELS, CHANNELS, 1, 1)}
        weights |= graphs.random_weights(n, **shapes, **{f"b{n}": (CHANNELS,)})
        weights[f"v{n}"] /= blocks**0.5
    body = "".join(BLOCK.format(n=n, next=n + 1) for n in range(blocks))
    shape = f"float[N,{CHANNELS},16,16]"
    text = f"deep ({shape} x0) => ({shape} x{blocks}) {{ {body} }}"
    return graphs.save(folder / "deep.onnx", text, **weights)


def seconds(nodes: int, recipe: str) -> tuple[float, float]:
    """On the clock, and of CPU time."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = import_file(network(folder, nodes), "deep", {}, {}, folder)
        items = np.random.default_rng(0).standard_normal((ITEMS, CHANNELS, 16, 16), "f4")
        write_inputs(folder, model.inputs, (("", UNLABELLED, {"x0": item}) for item in items))
        (folder / "int8").mkdir()
        wall, cpu = time.perf_counter(), time.process_time()
        items = Calibration(Inputs(folder, model.inputs), model.fixed_batch)
        Quantize(recipe).run(StepJob(folder / GRAPH_FILE, model, {}, items), folder / "int8")
        return time.perf_counter() - wall, time.process_time() - cpu


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--recipes", nargs="+", choices=recipes.INT8, default=recipes.INT8)
parser.add_argument("--trials", type=int, default=3)
options = parser.parse_args()
for recipe in options.recipes:
    trials = [[seconds(nodes, recipe) for nodes in SIZES] for _ in range(options.trials)]
    (small, small_cpu), (large, large_cpu) = np.median(trials, axis=0)
    print(
        f"{recipe}: {small:.2f} s and {large:.2f} s, {large / small:.1f} times "
        f"({large_cpu / small_cpu:.1f} times the CPU time)"
    )
