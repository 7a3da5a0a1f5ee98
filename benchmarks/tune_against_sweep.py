"""`tune` against a sweep of all that it may try. Target: within 3%, in a third of the time.

The two picks then meet in a fresh, interleaved race, since each was chosen with some luck.
"""

import json
import math
import random
import tempfile
from pathlib import Path

import _cells
from _watch import infer_bench

from infer_bench.analysis import pairing
from infer_bench.measure.block import BlockRunner
from infer_bench.measure.schedule import doublings
from infer_bench.measure.system_load import LoadWait
from infer_bench.measure.turns import Turns
from infer_bench.system import machine

_AXES = ("engine", "precision", "batch", "threads", "concurrency")
_ONNX = "ort,ort:optimize=extended,openvino"
_TORCH = "torch,torch:channels-last=on,torch:mkldnn=off,torch:channels-last=on:mkldnn=off"


def pick(*commands: list[object]) -> tuple[dict[str, object], float]:
    """The best cell of these commands, and their time."""
    chosen, seconds = [], 0.0
    for command in commands:
        with tempfile.TemporaryDirectory() as out:
            seconds += infer_bench(*command, "--out", out, folder=options.workdir).seconds
            rows = json.loads((Path(out) / "summary.json").read_text())["cells"]
        chosen += [row for row in rows if row["chosen"]]
    best = max(chosen, key=lambda row: row["throughput"])
    return {axis: best[axis] for axis in _AXES}, seconds


def race(model: object, picks: list[dict[str, object]], objective: str) -> str:
    if picks[0] == picks[1]:
        return "1 (the same cell)"
    pair = [_cells.built_cells(options.workdir, model, **each)[0] for each in picks]
    ratios = []
    with BlockRunner(cores, LoadWait(machine.describe(), 45, print, print), print) as runner:
        for block in range(20):
            runner.renew()
            part = runner.time_together(pair, Turns(), random.Random(block)).processes
            ours, best = (pairing.log_cost(part[e].turns, e.cell.batch, objective) for e in pair)
            ratios.append(math.exp(ours - best))
    return _cells.ratio(ratios)


options = _cells.options(__doc__, trials=2, cases=("latency", "throughput"))
cores = machine.describe().usable_cores
small = _cells.built_cells(options.workdir, _cells.SMALL_MODEL, engine="ort")[0].job.source
counts = doublings(cores)
cases = {
    "latency": ("resnet18", f"{_TORCH},{_ONNX}", [f"--threads={','.join(map(str, counts))}"], 1),
    "throughput": (small, _ONNX, None, "1,8"),
}
for objective in options.cases:
    model, engines, spread, batches = cases[objective]
    _cells.built_cells(options.workdir, model, engine=engines, precision="fp32,int8")  # all cached
    shared = ["--model", model, "--objective", objective, "--batch", batches]
    shared += ["--precision", "fp32,int8", "--min-agreement", 0]
    sweeps = (
        [spread]
        if spread
        else [
            [f"--threads={n}", f"--concurrency={','.join(map(str, doublings(n)))}"] for n in counts
        ]
    )
    best, sweep_s = pick(*(["sweep", *shared, "--engine", engines, *each] for each in sweeps))
    for _ in range(options.trials):
        ours, tune_s = pick(["tune", *shared])
        print(f"{objective}: tune picks {ours}\n  the sweep picks {best}")
        print(f"  cost ratio {race(model, [ours, best], objective)};", end=" ")
        print(f"{tune_s:.0f} s against {sweep_s:.0f} s, ratio {tune_s / sweep_s:.2f}", flush=True)
