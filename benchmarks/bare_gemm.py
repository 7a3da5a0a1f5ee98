"""Our FP32 GEMM against a bare torch.mm loop; then the default `ops`, its time and its roofs."""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from _watch import infer_bench

from infer_bench.analysis.intervals import across_blocks
from infer_bench.commands.ops.building import CaseBuilder
from infer_bench.commands.ops.cases.suites import Selection
from infer_bench.commands.ops.planning import Planner
from infer_bench.harness.context import working_on
from infer_bench.harness.request import parse
from infer_bench.measure.bench import Bench

SIZES, ROUNDS, TURN_S = ("1760x128x1760", "2560x64x2560"), 20, 0.06
BARE = """
import statistics, sys, time, torch
m, n, k, threads = map(int, sys.argv[1:])
torch.set_num_threads(threads)
x, w = torch.rand(n, k), torch.rand(k, m)
for _ in sys.stdin:
    times = []
    for _ in range(7):
        start = time.perf_counter_ns()
        torch.mm(x, w)
        times.append(time.perf_counter_ns() - start)
    print(statistics.median(times[1:]), flush=True)
"""


def log_ratio(built) -> float:
    """Of our time to the bare loop's, from a fresh process of each, taking turns."""
    shape, threads, logs = built.case.shape, built.cell.threads, []
    command = [sys.executable, "-c", BARE, *map(str, (shape.m, shape.batch, shape.k, threads))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen(command, **pipes) as bare, built.loaded() as ours:
        for _ in range(ROUNDS + 1):
            ours.worker.rest()
            print(file=bare.stdin, flush=True)
            bare_ns = float(bare.stdout.readline())
            bare.suspend()
            try:
                ours.worker.wake()
                turn = ours.call(Bench.turn, TURN_S)
                ours.worker.rest()
            finally:
                bare.resume()
            logs.append(math.log(statistics.median(turn.samples_ns) / bare_ns))
    return statistics.median(logs[1:])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--workdir", type=Path)
parser.add_argument("--smoke", action="store_true", help="one size, and no default run")
options = parser.parse_args()
sizes, blocks = (SIZES[:1], 2) if options.smoke else (SIZES, 6)

with tempfile.TemporaryDirectory() as folder:
    workdir = (options.workdir or Path(folder)).resolve()
    request = parse({"engine": ["torch"], "workdir": str(workdir)})
    with working_on(request) as context, context.cache.scratch() as scratch:
        for planned in Planner(context, Selection(sizes=sizes)).plan():
            if planned.listed.suite == "gemm":
                built = CaseBuilder(context, scratch).build(planned)
                ratio = across_blocks([log_ratio(built) for _ in range(blocks)])
                print(
                    f"{planned.case.size}: ours ÷ bare torch.mm {ratio.value:.3f} "
                    f"({ratio.low:.3f} to {ratio.high:.3f}); target 0.95 to 1.05"
                )
    flags = ("--engine", "ort", "--size", SIZES[0], "--blocks", 1) if options.smoke else ()
    run = Path(folder) / "run"
    cost = infer_bench("ops", *flags, "--workdir", workdir, "--out", run, folder=Path(folder))
    rows = json.loads((run / "summary.json").read_text())["cells"]
timed = sum(bool(row["samples"]) for row in rows)
print(f"ops: {cost.seconds:.0f} s for {timed} of {len(rows)} cells; target under 180 s")
shares = [row["peak_share"] for row in rows if row["model"] == "gemm" and row["peak_share"]]
print(
    f"the highest of {len(shares)} dense GEMMs: {max(shares):.2f} of its roof; target 1.05 at most"
)
