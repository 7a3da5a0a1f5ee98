"""Sentences on how far threads pay, and on where a GPU starts to win."""

from collections.abc import Sequence

from infer_bench.analysis import scaling
from infer_bench.analysis.scaling import CpuGpuPair, Crossover, Threads
from infer_bench.core.estimate import Estimate
from infer_bench.core.row import Row, grouped, known
from infer_bench.reporting.document import Section, listing
from infer_bench.reporting.phrases import figure, model_title
from infer_bench.reporting.text import counted

_MOST_LINES = 8


def fastest_threads(rows: Sequence[Row]) -> list[Threads]:
    """Of each model and batch, the fastest engine's."""
    alike = grouped(scaling.threads(rows), lambda each: workload(each.enough.row))
    return [min(engines, key=_best_ms) for engines in alike]


def sections(rows: Sequence[Row]) -> list[Section]:
    """For the terminal."""
    crossovers = scaling.crossovers(rows)
    return [
        _listing("Threads", [*map(of_threads, fastest_threads(rows))]),
        _listing("CPU against GPU, with the copies", [*map(of_crossover, crossovers)]),
    ]


def workload(row: Row) -> str:
    return model_title(row) if row.case_flops else f"{model_title(row)}, batch {row.batch}"


def of_threads(found: Threads) -> str:
    first, row = found.counts[0].row, found.enough.row
    count = counted(row.threads, "thread")
    if found.enough is found.counts[-1]:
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
    return f"{workload(row)}, {row.rival_name}: {text}"


def of_crossover(found: Crossover) -> str:
    win, last = found.first_win, found.pairs[-1]
    if not win:
        cpu_wins = (last.speedup.high or 1) < 1
        text = "the CPU is faster" if cpu_wins else "the GPU is not shown to be faster"
        text += f" at {place(last)}, the largest that was tried; the GPU is {times(last.speedup)}"
    elif win is found.pairs[0]:
        text = f"the GPU wins from {place(win)}, the smallest that was tried: {times(win.speedup)}"
    else:
        before = found.pairs[found.pairs.index(win) - 1]
        text = (
            f"the GPU starts to win between {place(before)} and {place(win)}, where it is "
            f"{times(win.speedup)}"
        )
    return f"{family(found)}: {text} as fast"


def family(found: Crossover) -> str:
    row = found.pairs[0].cpu
    return f"{row.model if row.case_flops else model_title(row)} at {row.precision}"


def place(pair: CpuGpuPair) -> str:
    return known(pair.cpu.shape) if pair.cpu.case_flops else f"batch {pair.cpu.batch}"


def times(ratio: Estimate) -> str:
    interval = f" ({figure(ratio.low)}-{figure(ratio.high)})" if ratio.low else ""
    return f"{figure(ratio.value)}×{interval}"


def _best_ms(found: Threads) -> float:
    return min(each.row.p50.value for each in found.counts)


def _listing(heading: str, lines: list[str]) -> Section:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"{len(lines) - _MOST_LINES} more are on the report's page"]
    return listing(heading, lines)
