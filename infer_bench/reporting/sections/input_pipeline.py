"""Where a batch's time goes when a cell is fed with raw items."""

from collections.abc import Iterator, Sequence

from infer_bench.analysis.input_pipeline import stages_ms
from infer_bench.core.figures import Estimate
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row, known
from infer_bench.reporting import plots
from infer_bench.reporting.document import Bullets, Chart, Entry, Fit, Line, Part, Section, Table
from infer_bench.reporting.phrases import figure, title, with_margin
from infer_bench.reporting.raw_items import pace
from infer_bench.reporting.scope import Group, Scope, with_source


def section(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.fed_pace)
    cells = [(row, group.source) for group in groups for row in group.rows]
    notes = [
        Bullets([_note(row, source) for row, source in own], model=own[0][0].model)
        for own in grouped(cells, lambda cell: cell[0].model)
    ]
    words = ("model", "cell", "run", "preprocessing", "pace set by", "prefetched")
    lines = [_line(row, source) for row, source in cells]
    table = Table(lines, words, foremost=("answer ms", "items/s", "prefetched items/s"))
    lead = "The stages of one batch, one after the other, with their sum at the right."
    lead += " The answer is the median time for one item, through the deployed code."
    if any(row.prefetched_pace for row, _ in cells):
        lead += " Prefetching workers make the next batches while the engine runs."
    parts: list[Part] = [*map(_chart, groups), table, *notes] if cells else []
    return Section("Fed from files", parts, lead)


def terminal_tables(rows: Sequence[Row]) -> Iterator[Section]:
    for rivals in grouped((row for row in rows if row.prefetched_pace), title):
        table = Table(
            [*map(_short_line, rivals)], ["cell"], fit=Fit(narrowest=18, spare=("copy", "read"))
        )
        verdicts = Bullets([f"{row.rival_name}: {pace(row)}" for row in rivals], "*")
        yield Section(
            f"{title(rivals[0])}, from raw items; each stage in ms a batch", [table, verdicts]
        )


def _note(row: Row, source: str) -> str:
    return with_source(f"{title(row)}, {plots.label(row)}: {pace(row)}", source)


def _times(row: Row) -> dict[str, str]:
    answer = {"answer": with_margin(row.answer) if row.answer_ms else ""}
    return {stage: figure(ms) for stage, ms in stages_ms(row).items()} | answer


def _prefetched(row: Row) -> str:
    low, high = row.prefetched_throughput_lo, row.prefetched_throughput_hi
    return with_margin(Estimate(row.prefetched_throughput or 0, low, high))


def _short_line(row: Row) -> Line:
    entries = {"cell": row.rival_name, **_times(row)}
    entries["items/s"] = with_margin(row.fed_items_a_second)
    entries["prefetched"] = f"{_prefetched(row)} ({row.prefetch_workers})"
    return Line(entries)


def _line(row: Row, source: str) -> Line:
    entries: dict[str, str | Entry] = {"model": title(row), "cell": plots.name(row), "run": source}
    entries |= {"preprocessing": row.preprocessing or "", "pace set by": known(row.fed_pace)}
    entries["prefetched"] = row.prefetched_pace or ""
    entries |= {f"{name} ms": text for name, text in _times(row).items()}
    entries["items/s"] = with_margin(row.fed_items_a_second)
    entries["prefetched items/s"] = _prefetched(row)
    entries["workers"] = str(row.prefetch_workers or "")
    return Line(entries, row.model)


def _chart(group: Group) -> Chart:
    by_row = [stages_ms(row) for row in group.rows]
    stages = list(by_row[0])
    traces = [
        plots.bar_trace([times[stage] for times in by_row])
        | {
            "name": stage,
            "marker": {
                "color": f"var(--series-{len(stages) - 1 - number})",
                "opacity": [plots.FADED if row.ruled_out else 1 for row in group.rows],
            },
            "hovertext": [f"{stage}: {figure(times[stage])} ms" for times in by_row],
        }
        for number, stage in enumerate(stages)
    ]
    sums = [figure(sum(times.values())) for times in by_row]
    layout, height = plots.named_rows([plots.label(row) for row in group.rows], sums)
    layout |= {"barmode": "stack", "xaxis": {"title": {"text": "ms a batch"}, "nticks": 6}}
    return Chart(group.caption(), traces, layout, height)
