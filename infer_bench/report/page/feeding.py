"""Where a batch's time goes when a cell is fed from files, as `--pipeline` measures."""

from infer_bench.analysis.pace import INPUT_STAGES
from infer_bench.report import pipeline
from infer_bench.report.page import plots
from infer_bench.report.page.parts import Bullets, Chart, Section
from infer_bench.report.page.scope import Group, Scope
from infer_bench.report.phrases import figure, title

_STAGES = (*INPUT_STAGES, "engine")


def section(scope: Scope) -> Section:
    groups = scope.contests(lambda row: row["fed_pace"])
    notes = [
        f"{title(row)}, {plots.label(row)}: {pipeline.sentence(row)}"
        + f" ({group.source})" * bool(group.source)
        for group in groups
        for row in group.rows
    ]
    lead = "The stages of one batch, one after the other, with their sum at the right."
    return Section("Fed from files", lead, [*map(_chart, groups), Bullets(notes)] if notes else [])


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
