"""Our p50 ÷ a bare loop's over the same runtime. Target: 0.97 to 1.03, or within 3 µs."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

import _cells
import numpy as np
import psutil

from infer_bench.data.inputs import Inputs

_STRETCH_S = 0.06
_ENGINES = ("torch", "ort", "openvino", "ncnn", "mnn")
_CASES = [f"{model}:{engine}" for model in ("lenet5", "resnet18") for engine in _ENGINES]
# By model: pairs of processes for each trial, and turns in each. Short calls vary by the process.
_EFFORT = {"lenet5": (4, 4), "resnet18": (1, 12)}


def alternate(built, feed: Path, turns: int) -> list[tuple[float, float]]:
    arguments = (built.cell.engine, built.artifact.folder, built.cell.threads, feed)
    command = [sys.executable, Path(__file__).with_name("_bare.py"), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    with psutil.Popen(command, env=environment, **pipes) as bare, _cells.warm(built) as ours:

        def bare_ms(seconds: float) -> float:
            bare.resume()
            print(seconds, file=bare.stdin, flush=True)
            median = float(bare.stdout.readline())
            bare.suspend()  # or its threads would spin through our turn
            return median

        bare_ms(0.2)
        pairs = [
            (_cells.p50_ms(_cells.turns(ours, _STRETCH_S)), bare_ms(_STRETCH_S))
            for _ in range(turns)
        ]
        bare.kill()
    return pairs


options = _cells.options(__doc__, trials=5, cases=_CASES)
for model, engine in (case.split(":") for case in options.cases):
    (built,) = _cells.built_cells(options.workdir, model, engine=engine)
    feed = Path(options.scratch.name) / "feed.npz"
    np.savez(feed, **Inputs(built.inputs, built.job.model.inputs).batch(0, 1))
    processes, turns = _EFFORT[built.cell.model]
    trials = [alternate(built, feed, turns) for _ in range(processes * options.trials)]
    ratios = [statistics.median(ours / bare for ours, bare in pairs) for pairs in trials]
    print(*(f"{each:.3f}" for each in sorted(ratios)), file=sys.stderr)
    pairs = [pair for each in trials for pair in each]
    extra_us = 1e3 * statistics.median(ours - bare for ours, bare in pairs)
    print(
        f"{built.cell.model} {built.cell.engine}: {_cells.ratio(ratios)}, {extra_us:+.1f} µs "
        f"on {statistics.median(bare for _, bare in pairs):.3g} ms",
        flush=True,
    )
