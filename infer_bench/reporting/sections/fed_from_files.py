"""Where a batch's time goes when a cell is fed from files, as `--pipeline` measures."""

from infer_bench.analysis.input_pipeline import INPUT_STAGES
from infer_bench.reporting import input_pipeline, plots
from infer_bench.reporting.document import Bullets, Chart, Entry, Line, Part, Section, Table
from infer_bench.reporting.phrases import figure, title
from infer_bench.reporting.scope import Group, Scope

_STAGES = (*INPUT_STAGES, "engine")


def section(scope: Scope) -> Section:
    groups = scope.rival_groups(lambda row: row.fed_pace)
    notes = [
        f"{title(row)}, {plots.label(row)}: {input_pipeline.sentence(row)}"
        + f" ({group.source})" * bool(group.source)
        for group in groups
        for row in group.rows
    ]
    lead = "The stages of one batch, one after the other, with their sum at the right."
    lead += " Prefetching workers make the next batches while the engine runs."
    parts: list[Part] = [*map(_chart, groups), _table(groups), Bullets(notes)] if notes else []
    return Section("Fed from files", lead, parts)


def _table(groups: list[Group]) -> Table:
    words = ["model", "cell", *(["run"] * bool(groups[0].source)), "pace set by", "prefetched"]
    figures = [*(f"{stage} ms" for stage in _STAGES), "items/s", "prefetched items/s", "workers"]
    lines = []
    for group in groups:
        for row in group.rows:
            texts = [title(row), plots.label(row), *filter(None, [group.source])]
            texts += [row.fed_pace, row.prefetched_pace]
            texts += [figure(row[f"{stage}_ms"]) for stage in _STAGES]
            texts += [input_pipeline.rate(row, name) for name in ("fed", "prefetched")]
            lines.append(Line([*map(Entry, [*texts, str(row.prefetch_workers)])], row.model))
    return Table([*words, *figures], lines, len(words))


def _chart(group: Group) -> Chart:
    rows = group.rows
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": stage,
            "x": [row[f"{stage}_ms"] for row in rows],
            "y": list(range(len(rows))),
            "width": 0.62,
            "marker": {"color": f"var(--series-{len(_STAGES) - 1 - number})"},
            "hovertext": [f"{stage}: {figure(row[f'{stage}_ms'])} ms" for row in rows],
        }
        for number, stage in enumerate(_STAGES)
    ]
    sums = [figure(sum(row[f"{stage}_ms"] for stage in _STAGES)) for row in rows]
    layout, height = plots.named_rows([plots.label(row) for row in rows], sums)
    layout |= {"barmode": "stack", "xaxis": {"title": {"text": "ms a batch"}, "nticks": 6}}
    return Chart(group.caption(), traces, layout, height)
