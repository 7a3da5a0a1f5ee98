"""What more hardware gains: further threads, and a GPU in place of the CPU."""

from collections.abc import Iterator

from infer_bench.analysis import scaling
from infer_bench.analysis.scaling import Crossover, Threads
from infer_bench.reporting import plots
from infer_bench.reporting import scaling as words
from infer_bench.reporting.document import Caption, Chart, Line, Section, Statement, Table
from infer_bench.reporting.phrases import figure
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import curves


def threads(scope: Scope) -> Section:
    section = curves.threads(scope)
    lines = [
        line
        for result, source in scope.runs
        for each in scaling.threads(result.rows)
        for line in _lines(each, source)
    ]
    if not lines:
        return section
    notes = [
        Statement(words.of_threads(each), model=each.enough.row.model, source=source)
        for result, source in scope.runs
        for each in words.fastest_threads(result.rows)
    ]
    lead = (
        f"{section.lead} Efficiency is the speed-up as a share of the growth in threads. CPU use "
        "is 100% for each busy core, and counts threads that spin as they wait. ★ marks the fewest "
        "threads that no greater count is shown to beat."
    )
    table = Table(lines, ("model", "cell", "run"))
    return Section(section.title, [*section.parts, *notes, table], lead)


def cpu_against_gpu(scope: Scope) -> Section:
    found = [(each, source) for run, source in scope.runs for each in scaling.crossovers(run.rows)]
    charts = [_chart(each, source) for each, source in found if len(each.pairs) > 1]
    notes = [
        Statement(words.of_crossover(each), model=each.pairs[0].cpu.model, source=source)
        for each, source in found
    ]
    lead = (
        "The fastest sound cell of each device, at the same precision, with the copies to and from "
        "the GPU. The GPU wins where its 95% interval lies above the dotted line."
    )
    return Section("CPU against GPU", [*charts, *notes], lead)


def _lines(found: Threads, source: str) -> Iterator[Line]:
    for count in found.counts:
        row, marked = count.row, count is found.enough and count.row.p50_lo_ms
        entries = {
            "model": words.workload(row),
            "cell": row.rival_name,
            "run": source,
            "threads": f"{row.threads} ★" if marked else str(row.threads),
            "p50 ms": figure(row.p50_ms),
            "speed-up (95%)": words.times(count.speedup),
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
    trace = {
        "x": sizes,
        "y": values,
        "mode": "markers" if by_arithmetic else "lines+markers",
        "marker": {"color": colour, "size": 9},
        "error_y": plots.whiskers([pair.speedup for pair in pairs], colour),
        "hovertext": [
            plots.wrapped(
                [
                    f"{words.place(pair)}: {words.times(pair.speedup)}",
                    *(f"{r.rival_name}: {figure(r.p50_ms)} ms" for r in (pair.cpu, pair.gpu)),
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
    return Chart(Caption(first.model, words.family(found), "", source), [trace], layout)
