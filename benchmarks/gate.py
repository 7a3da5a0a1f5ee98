"""How often the gate passes, fails and cannot tell, on real sweeps.

Between runs the limit is 10%. Three models are swept in turn, and each sweep is compared with that
model's last. In some a plug-in makes one cell 25% slower. Targets: of 30 unchanged pairs none fails
and 24 pass; of 20 slower ones none passes and 16 fail.

Within a run the limit is 5%, a variant has 10% more layers, and every other trial is beside a load
that comes and goes. Targets, of 20: 16 pass unchanged and at most 1 fails; 18 fail when slower.
"""

import contextlib
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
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
    "one": "--engine slowed --fp32",
    "six": "--engine slowed,ort,openvino --precision fp32,int8",
}
MODELS = ("resnet18", "mobilenet_v2", "resnet50")
LAYERS, CHANNELS = 20, 64


def measure(name: str, flags: str, slowed: float = 0) -> Result:
    path = os.pathsep.join([str(HERE / "plugins"), str(HERE.parent)])
    variables = {"PYTHONPATH": path, "SLOWED": json.dumps({"old fp32 1": slowed})}
    return sweep(options.workdir, f"gate-{name}", f"{flags} --batch 1", **variables).result


def between_runs(case: str) -> Iterator[tuple[str, workflow.Comparison]]:
    """Three unchanged pairs for every two trials, and a slower pair for each."""
    last, limits = {}, gate.Gate(0.10, Goal())
    for number in range(-len(MODELS), options.trials * 3 // 2):
        model = MODELS[number % len(MODELS)]
        flags = f"--model {model} {BETWEEN[case]}"
        base, last[model] = last.get(model), measure(f"{case}-{number}", flags)
        if base:
            yield "unchanged", workflow.runs(base, last[model], limits)
        if 0 <= number < options.trials:
            slower = measure(f"{case}-{number}-slower", flags, 0.25)
            yield "slower", workflow.runs(base, slower, limits)


def within_a_run(case: str) -> Iterator[tuple[str, workflow.Comparison]]:
    for name, layers in (("chain", LAYERS), ("same", LAYERS), ("slower", LAYERS * 11 // 10)):
        write_chain(options.workdir / f"{name}.onnx", layers)
    flags = "--model chain.onnx --variant unchanged=same.onnx --variant slower=slower.onnx"
    for trial in range(options.trials):
        with _neighbours.coming_and_going(trial) if trial % 2 else contextlib.nullcontext():
            run = measure(f"{case}-{trial}", f"{flags} --engine ort --fp32 --budget 10")
        for new in ("unchanged", "slower"):
            yield new, workflow.within(run, "original", new, gate.Gate(0.05, Goal()))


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
    count = Counter((kind, found.verdict) for kind, found in compare(case))
    for kind in ("unchanged", "slower"):
        verdicts = (f"{each}: {count[kind, each]}" for each in (gate.PASS, gate.FAIL, gate.UNSURE))
        print(f"{case}, {kind}: {', '.join(verdicts)}", flush=True)
