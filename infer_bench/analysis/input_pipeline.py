"""Whether the engine or its input sets the pace, from `--pipeline`."""

import math
import statistics

from infer_bench.analysis.intervals import across_blocks
from infer_bench.core.estimate import Estimate
from infer_bench.core.records import Pipeline
from infer_bench.core.row import Row

INPUT_STAGES = ("read", "decode", "preprocess", "copy")
_STARVED = 0.1  # of the time spent waiting for a batch that others are making


def fields(record: Pipeline, batch: int) -> Row:
    stages = {stage: statistics.median(times) for stage, times in record.stages_ms.items()}
    rates = {int(count): _rate(values) for count, values in record.throughput.items()}
    best = max((count for count in rates if count), key=lambda count: rates[count].value)
    waiting = stages[f"wait-{best}"] / 1e3 * rates[best].value / batch
    input_ms = sum(stages[stage] for stage in INPUT_STAGES)
    row: Row = {f"{stage}_ms": stages[stage] for stage in (*INPUT_STAGES, "engine")}
    for name, rate in (("fed", rates[0]), ("prefetched", rates[best])):
        row |= {f"{name}_throughput{end}": value for end, value in _ends(rate).items()}
    return row | {
        "prefetch_workers": best,
        "fed_pace": "input" if input_ms > stages["engine"] else "engine",
        "prefetched_pace": "input" if waiting > _STARVED else "engine",
    }


def _rate(values: list[float]) -> Estimate:
    return across_blocks([math.log(value) for value in values])


def _ends(estimate: Estimate) -> dict[str, float | None]:
    return {"": estimate.value, "_lo": estimate.low, "_hi": estimate.high}
