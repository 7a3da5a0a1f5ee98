"""The deployed script's latency against the harness's, and whether its outputs match.

The two take short turns, in fresh processes for each block, so that the machine's drift cancels.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from infer_bench.analysis.intervals import across_blocks
from infer_bench.commands.deploy import folder as files
from infer_bench.core.records import TRIM
from infer_bench.engines import registry
from infer_bench.harness.measured import Measured
from infer_bench.harness.results import read
from infer_bench.measure.bench import Bench, Loadable
from infer_bench.store.run import Run
from infer_bench.workers.worker import Worker

ROUNDS, TURN_S, LIMIT_S = 20, 0.03, 300
SCRIPT = f"""
import sys
sys.modules["infer_bench"] = None
from shipped import Model
from shipped.self_test import p50_ms, self_test
model = Model()
print(self_test(model, 0.1), file=sys.stderr, flush=True)
for line in sys.stdin:
    print("turn", p50_ms(model, {TURN_S}), flush=True)
"""


def block(measured: Measured, folder: Path) -> tuple[float, bool]:
    """log(the script's time ÷ the harness's), and whether the self-test passed."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command, logs = [sys.executable, "-c", SCRIPT], []
    with (
        psutil.Popen(command, cwd=folder, text=True, bufsize=1, **pipes) as script,
        Worker.spawn(None, measured.cell.threads, LIMIT_S) as worker,
    ):
        places = {"artifact": measured.artifact.folder, "inputs": measured.evaluation.folder}
        engine = registry()[measured.engine.name]
        bench = worker.create(Bench, Loadable(engine, measured.job(), **places))
        bench.call(Bench.load)
        passed = next(line for line in script.stderr if line in ("True\n", "False\n")) == "True\n"
        bench.call(Bench.warm_up)
        try:
            for _ in range(ROUNDS):  # whichever waits is frozen, as a sweep's rivals are
                script.suspend()
                worker.wake()
                turn = bench.call(Bench.turn, TURN_S)
                worker.rest()
                script.resume()
                script.stdin.write("\n")
                own = next(line for line in script.stdout if line.startswith("turn")).split()[1]
                logs.append(math.log(float(own) * 1e6 / statistics.median(turn.samples_ns)))
        finally:
            script.resume()
    return statistics.median(logs), passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, help="a cache to reuse")
    parser.add_argument("--seconds", type=float, default=100, help="start no block after this")
    parser.epilog = "Other flags go to the sweep."
    arguments, asked = parser.parse_known_args()
    deadline = time.monotonic() + arguments.seconds
    usual = {"--model": "resnet18", "--precision": "int8", "--batch": "1", "--blocks": "1"}
    flags = [*asked, *(f"{flag}={value}" for flag, value in usual.items() if flag not in asked)]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        workdir = (arguments.workdir or scratch).resolve()
        command = [sys.executable, "-m", "infer_bench", "sweep", "--workdir", workdir, *flags]
        subprocess.run([*command, "--out", scratch / "run"], check=True, stdout=subprocess.DEVNULL)
        result = read(Run(scratch / "run"))
        cells = [Measured(result.run, row, workdir) for row in result.rows if row.samples]
        for measured in cells:
            files.write(measured, scratch / measured.cell.id / "shipped")
        blocks = []
        while len(blocks) < 2 or time.monotonic() < deadline:
            blocks.append([block(measured, scratch / measured.cell.id) for measured in cells])
    for measured, own in zip(cells, zip(*blocks, strict=True), strict=True):
        logs, passed = zip(*own, strict=True)
        ratio = across_blocks(logs, trim=TRIM)
        print(
            f"{measured.cell}: script ÷ harness {ratio.value:.3f} ({ratio.low:.3f} to "
            f"{ratio.high:.3f}, {len(logs)} blocks; target 0.95 to 1.05), outputs "
            f"{'match' if all(passed) else 'DIFFER'}"
        )


if __name__ == "__main__":
    main()
