"""How often the gate passes, fails and cannot tell, on real sweeps.

Each trial makes its own runs, and every other trial is beside a load that comes and goes.
Between runs the limit is 10%, and a plug-in makes one cell 25% slower. Within a run it is 5%, and
a variant has 10% more layers. Targets, of 20: 16 pass unchanged and at most 1 fails; 18 fail when
slower, and none passes.
"""

import contextlib
import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import _cells
import _neighbours
import numpy as np
from _sweeps import sweep

from infer_bench.analysis.result import Result
from infer_bench.commands.compare import gate, workflow
from infer_bench.config.objective import Goal

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from tests import graphs  # noqa: E402

BETWEEN = {
    "one": "--engine slowed --fp32 --budget 7",
    "six": "--engine slowed,ort,openvino --precision fp32,int8 --budget 40",
}
LAYERS, CHANNELS = 20, 64


def measure(case: str, trial: int, name: str, flags: str, slowed: dict[str, float]) -> Result:
    name = f"gate-{case}-{trial}-{name}"
    path = os.pathsep.join([str(HERE / "plugins"), str(HERE.parent)])
    with _neighbours.coming_and_going(name) if trial % 2 else contextlib.nullcontext():
        flags += " --batch 1"
        swept = sweep(options.workdir, name, flags, PYTHONPATH=path, SLOWED=json.dumps(slowed))
    return swept.result


def between_runs(case: str, trial: int) -> list[workflow.Comparison]:
    if not (model := options.workdir / "squeezenet.onnx").exists():
        (built,) = _cells.built_cells(options.workdir, _cells.SMALL_MODEL, engine="ort")
        shutil.copyfile(built.artifact.folder / "model.onnx", model)
    flags = f"--model {model.name} {BETWEEN[case]}"
    base, same = (measure(case, trial, name, flags, {}) for name in ("base", "same"))
    slower = measure(case, trial, "slower", flags, {"old fp32 1": 0.25})
    return [workflow.runs(base, new, gate.Gate(0.10, Goal())) for new in (same, slower)]


def within_a_run(case: str, trial: int) -> list[workflow.Comparison]:
    for name, layers in (("chain", LAYERS), ("same", LAYERS), ("slower", LAYERS * 11 // 10)):
        write_chain(options.workdir / f"{name}.onnx", layers)
    flags = "--model chain.onnx --variant same=same.onnx --variant slower=slower.onnx"
    run = measure(case, trial, "all", f"{flags} --engine ort --fp32 --budget 10", {})
    limits = gate.Gate(0.05, Goal())
    return [workflow.within(run, "original", new, limits) for new in ("same", "slower")]


def write_chain(file: Path, layers: int) -> None:
    """Convolutions that change nothing, so that any number of them gives the same outputs."""
    weight = np.zeros((CHANNELS, CHANNELS, 3, 3), np.float32)
    weight[:, :, 1, 1] = np.eye(CHANNELS)
    nodes = (f"t{n + 1} = Conv<pads=[1,1,1,1]>(t{n}, w)" for n in range(layers))
    shape = f"float[N,{CHANNELS},28,28]"
    file.parent.mkdir(parents=True, exist_ok=True)
    graphs.save(
        file, f"g ({shape} t0) => ({shape} y) {{ {' '.join(nodes)} y = Relu(t{layers}) }}", w=weight
    )


options = _cells.options(__doc__, trials=20, cases=(*BETWEEN, "variant"))
for case in options.cases:
    compare = between_runs if case in BETWEEN else within_a_run
    trials = [compare(case, trial) for trial in range(options.trials)]
    for kind, found in zip(("unchanged", "slower"), zip(*trials, strict=True), strict=True):
        count = Counter(each.verdict for each in found)
        exits = f"exit 0: {count[gate.PASS]}, 1: {count[gate.FAIL]}, 3: {count[gate.UNSURE]}"
        print(f"{case}, {kind}: {exits}", flush=True)
