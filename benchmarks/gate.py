"""The regression gate's false alarms and catches, on real sweeps of 12 cells at a limit of 5%.

Unchanged sweeps alternate with planted ones. In a planted sweep one `old` cell is 20% slower, for
the gate between runs, and one `new` cell of another batch size is 8% slower, for the gate within
the run. Runs that --workdir already has are judged again, and not measured again.
"""

import argparse
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from infer_bench.analysis.result import Result
from infer_bench.commands.compare import gate, time_change, workflow
from infer_bench.commands.sweep.results import read
from infer_bench.config.objective import Goal
from infer_bench.store.run import Run

HERE = Path(__file__).resolve().parent
LIMITS = gate.Gate(0.05, Goal())
PRECISIONS, BATCHES = ("fp32", "int8"), (2, 3, 4)


def planted(number: int) -> dict[str, float]:
    precision = PRECISIONS[number % 2]
    first, second = BATCHES[number % 3], BATCHES[(number + 1) % 3]
    return {f"old {precision} {first}": 0.2, f"new {precision} {second}": 0.08}


def sweep(workdir: Path, name: str, slowed: dict[str, float], blocks: int) -> Result:
    out = workdir / "runs" / name
    if not (out / "summary.json").exists():
        if not (workdir / "net.onnx").exists():
            sys.path.insert(0, str(HERE.parent))
            from tests import graphs

            graphs.classifier(workdir / "net.onnx", "N,3,96,96")
        flags = f"""--model net.onnx --engine slowed:label=old,slowed:side=new:label=new --threads 1
            --precision {",".join(PRECISIONS)} --batch {",".join(map(str, BATCHES))}
            --blocks {blocks} --out runs/{name} {"--resume" if out.exists() else ""}"""
        path = os.pathsep.join(filter(None, [str(HERE / "plugins"), os.getenv("PYTHONPATH")]))
        environment = os.environ | {"SLOWED": json.dumps(slowed), "PYTHONPATH": path}
        command = [sys.executable, "-m", "infer_bench", "sweep", *flags.split()]
        done = subprocess.run(command, cwd=workdir, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
    return read(Run(out))


def caught(comparison: workflow.Comparison, cell: str) -> str | None:
    """A failure counts only if it is the planted cell's."""
    for change in comparison.changes:
        row = change.new
        if f"{row.engine} {row.precision} {row.batch}" == cell:
            missed = change.verdict != gate.FAIL and comparison.verdict == gate.FAIL
            return gate.UNSURE if missed else comparison.verdict
    raise LookupError(cell)


def tally(name: str, verdicts: list[str | None], target: str) -> None:
    count = Counter(verdicts)
    exits = f"exit 0: {count[gate.PASS]}, 1: {count[gate.FAIL]}, 3: {count[gate.UNSURE]}"
    print(f"{name}: {exits}; fails {count[gate.FAIL] / len(verdicts):.0%} (target: {target})")


def judge(unchanged: list[Result], slowed: list[Result]) -> None:
    reruns = [workflow.runs(a, b, LIMITS) for a, b in itertools.permutations(unchanged, 2)]
    print(f"{len(unchanged)} unchanged and {len(slowed)} planted sweeps, in every pairing")
    tally("unchanged reruns", [each.verdict for each in reruns], "5% at most")
    between, within = [], []
    for number, run in enumerate(slowed):
        much, little = planted(number)
        between += [caught(workflow.runs(base, run, LIMITS), much) for base in unchanged]
        within.append(caught(workflow.within(run, "old", "new", LIMITS), little))
    tally("one cell 20% slower", between, "90% at least")
    twins = [workflow.within(run, "old", "new", LIMITS).verdict for run in unchanged]
    tally("within a run, unchanged", twins, "5% at most")
    tally("within a run, 8% slower", within, "90% at least")
    # The least allowances with which 19 of 20 reruns would show no change at all.
    cell = [
        max(abs(own.value) - own.half for own in map(r.reruns.floor_apart, range(len(r.reruns))))
        for r in reruns
    ]
    machine = [abs(r.reruns.shared_floor) for r in reruns]
    drift = math.expm1(max(abs(r.reruns.shared) for r in reruns))
    print(f"the medians of all cells moved together by up to {drift:.0%}")
    for name, logs, used in (
        ("one cell", cell, time_change.CELL_ALLOWANCE),
        ("all cells", machine, time_change.MACHINE_ALLOWANCE),
    ):
        implied, most = (math.expm1(max(np.quantile(logs, q), 0)) for q in (0.95, 1))
        print(f"allowance for {name}: {implied:.1%} implied, {most:.1%} at most", end="")
        print(f" ({math.expm1(used):.0%} in use)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, help="keeps the runs")
    parser.add_argument("--reruns", type=int, default=10, help="sweeps of each kind, 2 at least")
    parser.add_argument("--blocks", type=int, default=8, help="4 at least")
    parser.add_argument("--minutes", type=float, default=10, help="start no sweep that ends later")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as scratch:
        workdir = (arguments.workdir or Path(scratch)).resolve()
        workdir.mkdir(parents=True, exist_ok=True)
        unchanged, slowed, blocks = [], [], max(arguments.blocks, 4)
        for number in range(max(arguments.reruns, 2)):
            start = time.monotonic()
            unchanged.append(sweep(workdir, f"unchanged-{number}", {}, blocks))
            slowed.append(sweep(workdir, f"planted-{number}", planted(number), blocks))
            if number and 2 * time.monotonic() - start > deadline - 20:  # judging takes some, too
                break
        judge(unchanged, slowed)


if __name__ == "__main__":
    main()
