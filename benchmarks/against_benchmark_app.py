"""Ours ÷ OpenVINO's benchmark_app.

Targets: latency at most 1.03, or 1.05 by the runtime's own timer; throughput at least 0.97.
"""

import statistics

import _cells

from infer_bench.engines.openvino.benchmark_app import BenchmarkApp
from infer_bench.system import machine


def pair(built) -> tuple[float, float, float, float, float]:
    """Ours is timed just before theirs and just after."""
    with _cells.warm(built) as bench:
        taken = _cells.turns(bench, 0.3)
        theirs = BenchmarkApp(built.job, built.artifact.folder).time()
        taken += _cells.turns(bench, 0.3)
    rate = sum(len(t.samples_ns) for t in taken) / sum(t.wall_ns for t in taken) * 1e9
    own_ms = statistics.median(turn.runtime_ns or 0 for turn in taken) / 1e6
    return _cells.p50_ms(taken), theirs.median_ms, rate, theirs.calls_per_s, own_ms


options = _cells.options(__doc__, trials=15, cases=("resnet18", "lenet5"))
crowds = [1, machine.describe().default_threads]
for model in options.cases:
    cells = _cells.built_cells(options.workdir, model, engine="openvino", concurrency=crowds)
    trials = [[pair(built) for built in cells] for _ in range(options.trials)]
    by_cell = list(zip(*trials, strict=True))
    our_best, their_best = (
        max(range(len(cells)), key=lambda n: statistics.median(p[side] for p in by_cell[n]))
        for side in (2, 3)
    )
    latency = _cells.ratio([ours / other for ours, other, *_ in by_cell[0]])
    best = _cells.ratio([trial[our_best][2] / trial[their_best][3] for trial in trials])
    print(f"{model}: latency {latency} on {statistics.median(p[1] for p in by_cell[0]):.3g} ms;")
    own = _cells.ratio([own_ms / other for _, other, _, _, own_ms in by_cell[0]])
    print(f"  by the runtime's own timer: {own};")
    whole = _cells.ratio([ours * rate / 1e3 for ours, _, _, rate, _ in by_cell[0]])
    print(f"  against its whole loop, with its own Python: {whole};")
    print(f"  best throughput {best}, ours at {crowds[our_best]} at once, theirs at", end=" ")
    print(crowds[their_best], flush=True)
