"""Whether the engine or its input sets the pace, from `--pipeline`."""

import math
import statistics

from infer_bench.analysis.intervals import across_blocks
from infer_bench.core.records import Pipeline
from infer_bench.core.row import Row, known

_STARVED = 0.1  # of the time spent waiting for a batch that others are making


def add_fields(row: Row, record: Pipeline) -> None:
    stages = {stage: statistics.median(times) for stage, times in record.stages_ms.items()}
    row.read_ms, row.decode_ms = stages["read"], stages["decode"]
    row.preprocess_ms, row.copy_ms = stages["preprocess"], stages["copy"]
    row.engine_ms = stages["engine"]
    rates = {
        int(workers): across_blocks([math.log(value) for value in values])
        for workers, values in record.throughput.items()
    }
    row.prefetch_workers = workers = max(filter(None, rates), key=lambda n: rates[n].value)
    fed, best = rates[0], rates[workers]
    row.fed_throughput, row.fed_throughput_lo, row.fed_throughput_hi = fed.value, fed.low, fed.high
    row.prefetched_throughput = best.value
    row.prefetched_throughput_lo, row.prefetched_throughput_hi = best.low, best.high
    waiting = stages[f"wait-{workers}"] / 1e3 * best.value / row.batch
    row.fed_pace = "input" if sum(input_stages_ms(row).values()) > row.engine_ms else "engine"
    row.prefetched_pace = "input" if waiting > _STARVED else "engine"


def input_stages_ms(row: Row) -> dict[str, float]:
    return {
        "read": known(row.read_ms),
        "decode": known(row.decode_ms),
        "preprocess": known(row.preprocess_ms),
        "copy": known(row.copy_ms),
    }
