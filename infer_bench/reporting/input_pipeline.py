"""What `--pipeline` adds to the table."""

import textwrap
from collections.abc import Sequence

from infer_bench.analysis.input_pipeline import INPUT_STAGES
from infer_bench.analysis.summary import rival_name
from infer_bench.core.row import Row
from infer_bench.reporting.phrases import figure, title, with_margin
from infer_bench.reporting.text import paragraph, table

_STAGES = (*INPUT_STAGES, "engine")
_HEADERS = ("cell", *_STAGES, "items/s in turn", "prefetched (workers)")


def sections(rows: Sequence[Row]) -> list[str]:
    contests: dict[str, list[Row]] = {}
    for row in (row for row in rows if row.fed_pace):
        contests.setdefault(title(row), []).append(row)
    return [_section(name, rivals) for name, rivals in contests.items()]


def sentence(row: Row) -> str:
    stage = max(INPUT_STAGES, key=lambda name: row[f"{name}_ms"])
    share = 1 - row.engine_ms / sum(row[f"{name}_ms"] for name in _STAGES)
    cost = f"the input takes {share:.0%} of the time, most of it to {stage}"
    if row.prefetched_pace == "input":
        return f"the input sets the pace, even prefetched: {cost}. A faster engine would only wait"
    if row.fed_pace == "input":
        return f"the input sets the pace unless it is prefetched: {cost}"
    return f"the engine sets the pace; {cost}"


def _section(name: str, rivals: list[Row]) -> str:
    lines = [
        (
            textwrap.fill(rival_name(row), 18),
            *(figure(row[f"{stage}_ms"]) for stage in _STAGES),
            rate(row, "fed"),
            f"{rate(row, 'prefetched')} ({row.prefetch_workers})",
        )
        for row in rivals
    ]
    verdicts = [paragraph(f"{rival_name(row)}: {sentence(row)}", "  * ") for row in rivals]
    heading = paragraph(f"{name}, fed from files; ms a batch")
    return "\n".join([heading, textwrap.indent(table(_HEADERS, lines), "  "), *verdicts])


def rate(row: Row, name: str) -> str:
    return with_margin(*(row[f"{name}_throughput{end}"] for end in ("", "_lo", "_hi")))
