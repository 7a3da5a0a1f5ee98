"""What more hardware gains: further threads, and a GPU in place of the CPU."""

from collections.abc import Iterator, Sequence

from infer_bench.analysis import scaling
from infer_bench.analysis.scaling import CpuGpuPair, Crossover, Threads
from infer_bench.core.figures import Estimate, alone, ratio
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row, known
from infer_bench.reporting import plots
from infer_bench.reporting.document import (
    Caption,
    Chart,
    Entry,
    Line,
    Section,
    Statement,
    Table,
    listing,
)
from infer_bench.reporting.phrases import figure, model_title
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import curves
from infer_bench.reporting.text import counted

_MOST_LINES = 8


def threads(scope: Scope) -> Section:
    charts, lead = curves.charts(scope, "threads"), f"The total for a cell. {curves.MARKS}"
    notes: list[Statement] = []
    lines: list[Line] = []
    for result, source in scope.runs:
        for each in scaling.threads(result.rows):
            lines += _lines(each, source)
        for each in _fastest_threads(result.rows):
            notes.append(Statement(of_threads(each), model=each.enough.row.model, source=source))
    if not lines:
        return Section("Threads", charts, lead)
    lead = (
        f"{lead} Efficiency is the speed-up as a share of the growth in threads. CPU use "
        "is 100% for each busy core, and counts threads that spin as they wait. ✓ marks the fewest "
        "threads that no greater count is shown to beat."
    )
    table = Table(lines, ("model", "cell", "run"), foremost=("threads", "p50 ms", "speed-up (95%)"))
    return Section("Threads", [*charts, *notes, table], lead)


def cpu_against_gpu(scope: Scope) -> Section:
    found = [(each, source) for run, source in scope.runs for each in scaling.crossovers(run.rows)]
    charts = [_chart(each, source) for each, source in found if len(each.pairs) > 1]
    notes = [
        Statement(of_crossover(each), model=each.pairs[0].cpu.model, source=source)
        for each, source in found
    ]
    lead = (
        "The fastest sound cell of each device, at the same precision, with the copies to and from "
        "the GPU. The GPU wins where its 95% interval lies above the dotted line."
    )
    return Section("CPU against GPU", [*charts, *notes], lead)


def terminal_sections(rows: Sequence[Row]) -> list[Section]:
    crossovers = scaling.crossovers(rows)
    return [
        _listing("Threads", [*map(of_threads, _fastest_threads(rows))]),
        _listing("CPU against GPU, with the copies", [*map(of_crossover, crossovers)]),
    ]


def of_threads(found: Threads) -> str:
    first, row = found.counts[0].row, found.enough.row
    count = counted(row.threads, "thread")
    if found.enough is found.counts[-1]:
        text = f"threads still pay at {row.threads}, the most that was tried"
    elif found.beyond is None:
        text = "one block is too few to say how far threads pay"
    elif found.beyond <= scaling.NOTABLE_GAIN:
        text = f"threads do not pay past {row.threads}"
    else:
        text = f"no gain is shown past {count}, though the intervals allow {figure(found.beyond)}×"
    if row is not first:
        text += (
            f"; {count} are {_times(found.enough.speedup)} as fast as {first.threads}, at "
            f"{found.enough.efficiency:.0%} efficiency and {row.cpu_percent:.0f}% CPU"
        )
    return f"{_workload(row)}, {row.rival_name}: {text}"


def of_crossover(found: Crossover) -> str:
    win, last = found.first_win, found.pairs[-1]
    if not win:
        cpu_wins = (last.speedup.high or 1) < 1
        text = "the CPU is faster" if cpu_wins else "the GPU is not shown to be faster"
        text += f" at {_place(last)}, the largest that was tried; the GPU is {_times(last.speedup)}"
    elif win is found.pairs[0]:
        text = (
            f"the GPU wins from {_place(win)}, the smallest that was tried: {_times(win.speedup)}"
        )
    else:
        before = found.pairs[found.pairs.index(win) - 1]
        text = (
            f"the GPU starts to win between {_place(before)} and {_place(win)}, where it is "
            f"{_times(win.speedup)}"
        )
    return f"{_family(found)}: {text} as fast"


def _lines(found: Threads, source: str) -> Iterator[Line]:
    for count in found.counts:
        row, marked = count.row, count is found.enough and count.row.p50_lo_ms
        entries: dict[str, str | Entry] = {
            "model": _workload(row),
            "cell": plots.name(row),
            "run": source,
            "threads": f"{row.threads} ✓" if marked else str(row.threads),
            "p50 ms": alone(row.p50),
            "speed-up (95%)": _times(count.speedup),
            "efficiency": f"{count.efficiency:.0%}",
            "CPU use": f"{row.cpu_percent:.0f}%",
        }
        yield Line(entries, row.model)


def _chart(found: Crossover, source: str) -> Chart:
    pairs, first = found.pairs, found.pairs[0].cpu
    by_arithmetic = bool(first.case_flops)
    sizes = [pair.size / (1e9 if by_arithmetic else 1) for pair in pairs]
    values = [pair.speedup.value for pair in pairs]
    colour = "var(--series-0)"
    symbols = ["circle-open" if p.cpu.ruled_out or p.gpu.ruled_out else "circle" for p in pairs]
    trace = {
        "x": sizes,
        "y": values,
        "mode": "markers" if by_arithmetic else "lines+markers",
        "marker": {"color": colour, "size": 9, "symbol": symbols},
        "error_y": plots.whiskers([pair.speedup for pair in pairs], colour),
        "hovertext": [
            "\n".join(
                [
                    f"{_place(pair)}: {_times(pair.speedup)}",
                    *(f"{plots.label(r)}: {alone(r.p50)} ms" for r in (pair.cpu, pair.gpu)),
                ]
            )
            for pair in pairs
        ],
    }
    along = "GFLOP a call" if by_arithmetic else "batch size"
    across = plots.log_axis(along, sizes[0] / 1.3, sizes[-1] * 1.3)
    if not by_arithmetic:
        across |= {"tickvals": sizes, "ticktext": [f"{size:g}" for size in sizes]}
    layout = {
        "xaxis": across,
        "yaxis": plots.log_axis("GPU's speed-up", min(1, *values) / 1.5, max(1, *values) * 1.5),
        "shapes": [plots.rule("y", 1)],
    }
    return Chart(Caption(first.model, _family(found), "", source), [trace], layout)


def _fastest_threads(rows: Sequence[Row]) -> list[Threads]:
    """The fastest engine's series for each model and batch. Ruled-out ones come last."""
    alike = grouped(scaling.threads(rows), lambda each: _workload(each.enough.row))
    return [min(engines, key=_rank) for engines in alike]


def _workload(row: Row) -> str:
    return model_title(row) if row.case_flops else f"{model_title(row)}, batch {row.batch}"


def _family(found: Crossover) -> str:
    row = found.pairs[0].cpu
    precision = row.cell.precision_name if row.model_variant else row.precision
    return f"{row.model if row.case_flops else model_title(row)} at {precision}"


def _place(pair: CpuGpuPair) -> str:
    return known(pair.cpu.shape) if pair.cpu.case_flops else f"batch {pair.cpu.batch}"


def _times(found: Estimate) -> str:
    return ratio(found, to="-")


def _listing(heading: str, lines: list[str]) -> Section:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"{len(lines) - _MOST_LINES} more are on the report's page"]
    return listing(heading, lines)


def _rank(found: Threads) -> tuple[bool, float]:
    return min((bool(each.row.ruled_out), each.row.p50.value) for each in found.counts)
