"""What more hardware gains: further threads, and a GPU in place of the CPU."""

from collections.abc import Iterator
from dataclasses import replace

from infer_bench.analysis import scaling
from infer_bench.analysis.scaling import Crossover, Threads
from infer_bench.analysis.summary import rival_name
from infer_bench.core.row import Row
from infer_bench.reporting import plots
from infer_bench.reporting import scaling as words
from infer_bench.reporting.document import Caption, Chart, Entry, Line, Section, Statement, Table
from infer_bench.reporting.phrases import figure
from infer_bench.reporting.scope import Scope
from infer_bench.reporting.sections import curves


def threads(scope: Scope) -> Section:
    section = curves.threads(scope)
    found = [(each, source) for rows, source in _runs(scope) for each in scaling.threads(rows)]
    if not found:
        return section
    named = ["model", "cell", *(["run"] * (len(scope.runs) > 1))]
    headers = [*named, "threads", "p50 ms", "speed-up (95%)", "efficiency", "CPU use"]
    lines = [line for each, source in found for line in _lines(each, source)]
    notes = [
        Statement(words.of_threads(each), model=each.enough.row.model, source=source)
        for rows, source in _runs(scope)
        for each in words.fastest_threads(rows)
    ]
    lead = (
        f"{section.lead} Efficiency is the speed-up as a share of the growth in threads. CPU use "
        "is 100% for each busy core, and counts threads that spin as they wait. ★ marks the fewest "
        "threads that no greater count is shown to beat."
    )
    parts = [*section.parts, *notes, Table(headers, lines, len(named))]
    return replace(section, lead=lead, parts=parts)


def cpu_against_gpu(scope: Scope) -> Section:
    found = [(each, source) for rows, source in _runs(scope) for each in scaling.crossovers(rows)]
    charts = [_chart(each, source) for each, source in found if len(each.duels) > 1]
    notes = [
        Statement(words.of_crossover(each), model=each.duels[0].cpu.model, source=source)
        for each, source in found
    ]
    lead = (
        "The fastest sound cell of each device, at the same precision, with the copies to and from "
        "the GPU. The GPU wins where its 95% interval lies above the dotted line."
    )
    return Section("CPU against GPU", lead, [*charts, *notes])


def _runs(scope: Scope) -> list[tuple[list[Row], str]]:
    return [(each.rows, source) for each, source in scope.runs]


def _lines(found: Threads, source: str) -> Iterator[Line]:
    for step in found.steps:
        row, marked = step.row, step is found.enough and bool(step.row.p50_lo_ms)
        texts = [
            words.subject(row),
            rival_name(row),
            *([source] if source else []),
            f"{row.threads}{' ★' * marked}",
            figure(row.p50_ms),
            words.times(step.speedup),
            f"{step.efficiency:.0%}",
            f"{row.cpu_percent:.0f}%",
        ]
        yield Line([*map(Entry, texts)], row.model)


def _chart(found: Crossover, source: str) -> Chart:
    duels, first = found.duels, found.duels[0].cpu
    of_operators = bool(first.get("suite"))
    sizes = [scaling.size(duel.cpu) / (1e9 if of_operators else 1) for duel in duels]
    values = [duel.speedup.value for duel in duels]
    ends = [(duel.speedup.low, duel.speedup.high) for duel in duels]
    colour = "var(--series-0)"
    trace = {
        "x": sizes,
        "y": values,
        "mode": "markers" if of_operators else "lines+markers",
        "marker": {"color": colour, "size": 9},
        "error_y": plots.whiskers(values, ends, colour),
        "hovertext": [
            plots.wrapped(
                [
                    f"{words.place(duel)}: {words.times(duel.speedup)}",
                    *(f"{rival_name(r)}: {figure(r.p50_ms)} ms" for r in (duel.cpu, duel.gpu)),
                ]
            )
            for duel in duels
        ],
    }
    along = "GFLOP a call" if of_operators else "batch size"
    across = plots.log_axis(along, sizes[0] / 1.3, sizes[-1] * 1.3)
    if not of_operators:
        across |= {"tickvals": sizes, "ticktext": [f"{size:g}" for size in sizes]}
    layout = {
        "xaxis": across,
        "yaxis": plots.log_axis("GPU's speed-up", min(1, *values) / 1.5, max(1, *values) * 1.5),
        "shapes": [plots.rule("y", 1)],
    }
    return Chart(Caption(first.model, words.family(found), "", source), [trace], layout)
