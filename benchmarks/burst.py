"""Six cells of ResNet-18, with one busy process for 5 to 20 s from a random moment of the timing.

Targets: speed-ups within 8% of a calm sweep's, no interval wider than a factor of 1.25, and at most
1.25 times the burst's length added. All sweeps have four blocks, so that their lengths compare.
"""

import random
import statistics
import threading
import time

import _cells
import _neighbours
from _sweeps import SIX_CELLS, Swept, sweep

FLAGS = f"{SIX_CELLS} --blocks 4"
_CALM_SWEEPS = 3


def burst(after_s: float, seconds: float) -> None:
    time.sleep(after_s)
    with _neighbours.busy():
        time.sleep(seconds)


def timing_s(swept: Swept) -> float:
    return sum(map(sum, swept.result.run.block_seconds.values()))


options = _cells.options(__doc__, trials=10)
sweep(options.workdir, "burst-fill", f"{SIX_CELLS} --blocks 1")
calm = [sweep(options.workdir, f"burst-calm-{n}", FLAGS) for n in range(_CALM_SWEEPS)]
calm_s = statistics.median(each.seconds for each in calm)
by_cell = zip(*(each.result.rows for each in calm), strict=True)
truth = [statistics.median(row.speedup for row in rows) for rows in by_cell]
for trial in range(options.trials):
    draw = random.Random(trial)
    after_s, seconds = calm_s - draw.uniform(0, timing_s(calm[0])), draw.uniform(5, 20)
    neighbour = threading.Thread(target=burst, args=(after_s, seconds))
    neighbour.start()
    swept = sweep(options.workdir, f"burst-{trial}", FLAGS)
    neighbour.join()
    rows = swept.result.rows
    off = max(abs(row.speedup / true - 1) for row, true in zip(rows, truth, strict=True))
    widest = max(row.speedup_hi / row.speedup_lo for row in rows)
    print(
        f"{seconds:.1f} s from {after_s:.1f} s: off by {off:.1%} at most, widest interval "
        f"{widest:.2f}, added {(swept.seconds - calm_s) / seconds:.2f} times the burst",
        flush=True,
    )
