"""Where a batch's time goes when a cell is fed from files, as `--pipeline` measures."""

from collections.abc import Iterator, Sequence

from infer_bench.analysis.input_pipeline import input_stages_ms
from infer_bench.core.figures import Estimate
from infer_bench.core.grouping import grouped
from infer_bench.core.row import Row, known
from infer_bench.reporting import plots
from infer_bench.reporting.document import Bullets, Chart, Entry, Fit, Line, Part, Section, Table
from infer_bench.reporting.phrases import figure, title, with_margin
from infer_bench.reporting.scope import Group, Scope, with_source


def section(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.fed_pace)
    cells = [(row, group.source) for group in groups for row in group.rows]
    notes = [
        Bullets([_note(row, source) for row, source in own], model=own[0][0].model)
        for own in grouped(cells, lambda cell: cell[0].model)
    ]
    words = ("model", "cell", "run", "pace set by", "prefetched")
    lines = [_line(row, source) for row, source in cells]
    table = Table(lines, words, foremost=("items/s", "prefetched items/s"))
    lead = "The stages of one batch, one after the other, with their sum at the right."
    lead += " Prefetching workers make the next batches while the engine runs."
    parts: list[Part] = [*map(_chart, groups), table, *notes] if cells else []
    return Section("Fed from files", parts, lead)


def terminal_tables(rows: Sequence[Row]) -> Iterator[Section]:
    for rivals in grouped((row for row in rows if row.fed_pace), title):
        table = Table([*map(_short_line, rivals)], ["cell"], fit=Fit(narrowest=18))
        verdicts = Bullets([f"{row.rival_name}: {sentence(row)}" for row in rivals], "*")
        yield Section(f"{title(rivals[0])}, fed from files; ms a batch", [table, verdicts])


def sentence(row: Row) -> str:
    inputs = input_stages_ms(row)
    share = 1 - known(row.engine_ms) / sum(_stages_ms(row).values())
    longest = max(inputs, key=inputs.__getitem__)
    cost = f"the input takes {share:.0%} of the time, most of it to {longest}"
    if row.prefetched_pace == "input":
        return f"the input sets the pace, even prefetched: {cost}. A faster engine would only wait"
    if row.fed_pace == "input":
        return f"the input sets the pace unless it is prefetched: {cost}"
    return f"the engine sets the pace; {cost}"


def _note(row: Row, source: str) -> str:
    return with_source(f"{title(row)}, {plots.label(row)}: {sentence(row)}", source)


def _stages_ms(row: Row) -> dict[str, float]:
    return input_stages_ms(row) | {"engine": known(row.engine_ms)}


def _rates(row: Row) -> tuple[str, str]:
    fed = Estimate(known(row.fed_throughput), row.fed_throughput_lo, row.fed_throughput_hi)
    low, high = row.prefetched_throughput_lo, row.prefetched_throughput_hi
    return with_margin(fed), with_margin(Estimate(known(row.prefetched_throughput), low, high))


def _short_line(row: Row) -> Line:
    in_turn, prefetched = _rates(row)
    entries = {"cell": row.rival_name}
    entries |= {stage: figure(ms) for stage, ms in _stages_ms(row).items()}
    entries["items/s in turn"] = in_turn
    entries["prefetched (workers)"] = f"{prefetched} ({row.prefetch_workers})"
    return Line(entries)


def _line(row: Row, source: str) -> Line:
    entries: dict[str, str | Entry] = {"model": title(row), "cell": plots.name(row), "run": source}
    entries |= {"pace set by": known(row.fed_pace), "prefetched": known(row.prefetched_pace)}
    entries |= {f"{stage} ms": figure(ms) for stage, ms in _stages_ms(row).items()}
    entries["items/s"], entries["prefetched items/s"] = _rates(row)
    entries["workers"] = str(row.prefetch_workers)
    return Line(entries, row.model)


def _chart(group: Group) -> Chart:
    by_row = [_stages_ms(row) for row in group.rows]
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
