"""The time that `report` takes for 500 cells, table and page. Target: under 5 s."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import report_runs

BLOCKS, ROUNDS = 8, 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--samples", type=int, default=2000, help="timed calls in each cell")
parser.add_argument("--repeats", type=int, default=5)
options = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    run, calls = Path(name) / "run", max(options.samples // (BLOCKS * ROUNDS), 1)
    report_runs.write(run, report_runs.five_hundred(), BLOCKS, ROUNDS, calls)
    seconds = []
    for _ in range(options.repeats):
        start = time.perf_counter()
        command = [sys.executable, "-m", "infer_bench", "report", run]
        subprocess.run(command, check=True, capture_output=True)
        seconds.append(time.perf_counter() - start)
    print(
        f"500 cells of {BLOCKS * ROUNDS * calls} samples: {statistics.median(seconds):.1f} s "
        f"({min(seconds):.1f} to {max(seconds):.1f}; target: under 5 s). "
        f"The page has {(run / 'report.html').stat().st_size / 1e6:.1f} MB"
    )
