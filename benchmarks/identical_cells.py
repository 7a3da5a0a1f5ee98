"""Two identical cells, half of the time beside a load, interleaved and then one after the other.

Targets: the interval holds 1 in 35 of 40 sweeps; a median error of 0.5% quiet and 2% loaded; and
under load a fifth of the error of timing them one after the other.
"""

import contextlib
import math
import statistics
import sys

import _cells
import _neighbours

_BUDGET_S = 7


def alone_ms(built, seconds: float) -> float:
    with _cells.warm(built) as bench:
        return _cells.p50_ms(_cells.turns(bench, seconds, turn_s=seconds))


options = _cells.options(__doc__, trials=40)
(built,) = _cells.built_cells(options.workdir, _cells.SMALL_MODEL, engine="ort")
flags = {"engine": "ort,ort:label=again", "fp32": True, "batch": 1, "budget": _BUDGET_S}
found = {"quiet": [], "loaded": []}
for trial in range(options.trials):
    kind = list(found)[trial % 2]
    with _neighbours.coming_and_going(trial) if kind == "loaded" else contextlib.nullcontext():
        _, row = _cells.sweep(options.workdir, built.job.source, **flags)
        timed_s = row["samples"] * row["mean_ms"] / 1e3
        in_turn = alone_ms(built, timed_s) / alone_ms(built, timed_s)
    covers, width = row["speedup_lo"] <= 1 <= row["speedup_hi"], row["speedup_hi"] / row["speedup"]
    found[kind].append((covers, *(abs(math.log(x)) for x in (row["speedup"], width, in_turn))))
    print(f"{kind} {row['speedup']:.4f} ±{width - 1:.1%}, in turn {in_turn:.3f}", file=sys.stderr)
for kind, trials in found.items():
    covered, *figures = zip(*trials, strict=True)
    error, width, in_turn = map(statistics.median, figures)
    print(
        f"{kind}: the interval holds 1 in {sum(covered)} of {len(trials)}; median error "
        f"{error:.2%}, width ±{width:.1%}; one after the other {in_turn:.2%}, "
        f"which is {in_turn / error:.1f} times ours"
    )
