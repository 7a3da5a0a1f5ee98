"""How well `quiet_ms` repeats, on six cells of ResNet-18.

Targets, over 10 runs of 30 s: a deviation of 2%, and intervals within ±5%, of which 8 hold the
runs' median. In 60 s, `quiet_speedup` is known to ±3%.
"""

import math
import statistics

import _cells
from _sweeps import SIX_CELLS, sweep


def half_width(low: float, high: float) -> float:
    return math.sqrt(high / low) - 1


def deviation(times: list[float]) -> float:
    return statistics.stdev(times) / statistics.fmean(times)


options = _cells.options(__doc__, trials=10)
sweep(options.workdir, "quiet-fill", f"{SIX_CELLS} --blocks 1")
runs = [
    sweep(options.workdir, f"quiet-{n}", f"{SIX_CELLS} --budget 27") for n in range(options.trials)
]
print(f"{len(runs)} runs of {statistics.fmean(run.seconds for run in runs):.0f} s")
for rows in zip(*(run.result.rows for run in runs), strict=True):
    middle = statistics.median(row.quiet_ms for row in rows)
    widths = [half_width(row.quiet_lo_ms, row.quiet_hi_ms) for row in rows]
    print(
        f"{rows[0].rival_name}: {middle:.2f} ms, deviation "
        f"{deviation([row.quiet_ms for row in rows]):.1%} "
        f"(p50: {deviation([row.p50_ms for row in rows]):.1%}); intervals "
        f"±{statistics.median(widths):.1%}, at most ±{max(widths):.1%}; "
        f"{sum(row.quiet_lo_ms <= middle <= row.quiet_hi_ms for row in rows)} hold the median"
    )
for n in range(options.trials // 5):
    run = sweep(options.workdir, f"quiet-long-{n}", f"{SIX_CELLS} --budget 56")
    rivals = run.result.rows[1:]
    quiet = (half_width(row.quiet_speedup_lo, row.quiet_speedup_hi) for row in rivals)
    median = (half_width(row.speedup_lo, row.speedup_hi) for row in rivals)
    print(f"{run.seconds:.0f} s: quiet_speedup", *(f"±{each:.1%}" for each in quiet), end="; ")
    print("speedup", *(f"±{each:.1%}" for each in median), flush=True)
