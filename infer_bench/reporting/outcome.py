"""All that `sweep`, `tune` and `report` print about runs."""

import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING

from infer_bench.analysis.soak import windows_of
from infer_bench.analysis.summary import rival_name
from infer_bench.commands.compare import gap_report
from infer_bench.commands.ops import report
from infer_bench.commands.ops.gap_run import is_collected
from infer_bench.core.records import Operators, Window
from infer_bench.reporting import decision, input_pipeline, scaling, terminal
from infer_bench.reporting.phrases import figure, title
from infer_bench.reporting.text import paragraph, printable, table

if TYPE_CHECKING:
    from infer_bench.analysis.result import Result

_HOLD_LINES = 10
_SENSORS = {
    "temperature_c": "°C",
    "cpu_clock_mhz": "CPU MHz",
    "gpu_clock_mhz": "GPU MHz",
    "watts": "W",
}


def render(results: Sequence["Result"]) -> str:
    """Runs of `ops` come last, as that command prints them."""
    sweeps = [result for result in results if not result.run.last(Operators)]
    of_ops = [_of_ops(result) for result in results if result.run.last(Operators)]
    return "\n\n".join([_of_sweeps(sweeps), *of_ops] if sweeps else of_ops)


def _of_ops(result: "Result") -> str:
    return gap_report.collected(result) if is_collected(result.run) else report.render(result)


def _of_sweeps(results: Sequence["Result"]) -> str:
    notes = list(dict.fromkeys(note for result in results for note in result.notes))
    holds = [
        _hold(f"{title(row)}: {rival_name(row)} under load", windows_of(result.run, row.cell_id))
        for result in results
        for row in result.rows
        if row.held_s
    ]
    fed = [text for result in results for text in input_pipeline.sections(result.rows)]
    gains = [text for each in results for text in scaling.sections(each.rows)]
    decisions = [_decisions(result, named=len(results) > 1) for result in results if result.rows]
    tables = terminal.render([result.rows for result in results], notes, [*gains, *holds, *fed])
    return printable("\n\n".join([*decisions, tables]))


def _decisions(result: "Result", named: bool) -> str:
    within = ", within your limits" * result.goal.has_limits
    lines = [paragraph(f"For {result.goal.objective}{within}{f' ({result.folder})' * named}")]
    for choice in result.choices:
        lines.append(paragraph(decision.sentence(choice), "  "))
        lines += [paragraph(line, "    - ") for line in decision.details(choice)]
    return "\n".join(lines)


def _hold(heading: str, windows: Sequence[Window]) -> str:
    step = -(-len(windows) // _HOLD_LINES)
    stretches = [windows[first : first + step] for first in range(0, len(windows), step)]
    columns = {
        "from s": [f"{each[0].at_s:.1f}" for each in stretches],
        "p50 ms": [figure(statistics.median(w.p50_ms for w in each)) for each in stretches],
        "slowest ms": [figure(max(w.max_ms for w in each)) for each in stretches],
        "items/s": [figure(statistics.fmean(w.throughput for w in each)) for each in stretches],
    }
    for key, name in _SENSORS.items():
        values = ([w.sensors[key] for w in each if key in w.sensors] for each in stretches)
        columns[name] = [figure(statistics.fmean(each)) if each else "" for each in values]
    causes = ({w.sensors.get("throttled", "no") for w in each} - {"no"} for each in stretches)
    columns["throttled"] = [", ".join(sorted(each)) for each in causes]
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    lines = table(list(columns), list(zip(*columns.values(), strict=True)), left=())
    return "\n".join([paragraph(heading), *(f"  {line}" for line in lines.splitlines())])
