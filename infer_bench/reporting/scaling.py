"""Sentences on how far threads pay, and on where a GPU starts to win."""

from collections.abc import Sequence

from infer_bench.analysis import scaling
from infer_bench.analysis.scaling import CpuGpuPair, Crossover, Threads
from infer_bench.analysis.summary import rival_name
from infer_bench.core.estimate import Estimate
from infer_bench.core.row import Row
from infer_bench.reporting.phrases import figure, model_title
from infer_bench.reporting.text import paragraph

_MOST_LINES = 8


def fastest_threads(rows: Sequence[Row]) -> list[Threads]:
    """Of each model and batch, the fastest engine's."""
    fastest: dict[str, Threads] = {}
    for each in scaling.threads(rows):
        name = subject(each.enough.row)
        fastest[name] = min(fastest.get(name, each), each, key=_best_ms)
    return list(fastest.values())


def sections(rows: Sequence[Row]) -> list[str]:
    listings = {
        "Threads": [*map(of_threads, fastest_threads(rows))],
        "CPU against GPU, with the copies": [*map(of_crossover, scaling.crossovers(rows))],
    }
    return [_listing(heading, lines) for heading, lines in listings.items() if lines]


def subject(row: Row) -> str:
    return model_title(row) + f", batch {row.batch}" * (not row.get("suite"))


def of_threads(found: Threads) -> str:
    first, row = found.steps[0].row, found.enough.row
    count = _count(row.threads)
    if found.enough is found.steps[-1]:
        text = f"threads still pay at {row.threads}, the most that was tried"
    elif found.beyond is None:
        text = "one block is too few to say how far threads pay"
    elif found.beyond <= scaling.WORTH_IT:
        text = f"threads do not pay past {row.threads}"
    else:
        text = f"no gain is shown past {count}, though the intervals allow {figure(found.beyond)}×"
    if row is not first:
        text += (
            f"; {count} are {times(found.enough.speedup)} as fast as {first.threads}, at "
            f"{found.enough.efficiency:.0%} efficiency and {row.cpu_percent:.0f}% CPU"
        )
    return f"{subject(row)}, {rival_name(row)}: {text}"


def of_crossover(found: Crossover) -> str:
    win, last = found.first_win, found.duels[-1]
    if not win:
        cpu_wins = (last.speedup.high or 1) < 1
        text = "the CPU is faster" if cpu_wins else "the GPU is not shown to be faster"
        text += f" at {place(last)}, the largest that was tried; the GPU is {times(last.speedup)}"
    elif win is found.duels[0]:
        text = f"the GPU wins from {place(win)}, the smallest that was tried: {times(win.speedup)}"
    else:
        before = found.duels[found.duels.index(win) - 1]
        text = (
            f"the GPU starts to win between {place(before)} and {place(win)}, where it is "
            f"{times(win.speedup)}"
        )
    return f"{family(found)}: {text} as fast"


def family(found: Crossover) -> str:
    row = found.duels[0].cpu
    return f"{row.model if row.get('suite') else model_title(row)} at {row.precision}"


def place(duel: CpuGpuPair) -> str:
    return duel.cpu.shape if duel.cpu.get("suite") else f"batch {duel.cpu.batch}"


def times(ratio: Estimate) -> str:
    interval = f" ({figure(ratio.low)}-{figure(ratio.high)})" if ratio.low else ""
    return f"{figure(ratio.value)}×{interval}"


def _best_ms(found: Threads) -> float:
    return min(step.row.p50_ms for step in found.steps)


def _count(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def _listing(heading: str, lines: list[str]) -> str:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"{len(lines) - _MOST_LINES} more are on the report's page"]
    return "\n".join([heading, *(paragraph(line, "  - ") for line in lines)])
