"""The way from a raw item to its answer: which preprocessing ships, and what sets the pace."""

import math
import statistics

from infer_bench.analysis.constraints import accuracy_violations
from infer_bench.analysis.intervals import across_blocks
from infer_bench.config.objective import Goal, parse_goal
from infer_bench.core.cell import Cell
from infer_bench.core.findings import Unfit, Violation
from infer_bench.core.records import Pipeline
from infer_bench.core.row import FAST, MAKERS, Row, known
from infer_bench.store.run import Run

_STARVED = 0.1  # of the time spent waiting for a batch that others are making


def serves_raw_items(run: Run, cell: Cell) -> bool:
    """Whether the cell's own blocks run from raw items to answers, and not over the call alone."""
    model = run.models.get(cell.model_key)
    has_items = model is not None and model.evaluation.origin == "user"
    return has_items and "pipeline" in run.header.request and bool(cell.rate or cell.scenario)


def can_judge_pixels(row: Row) -> bool:
    """A reference whose answers mean nothing would pass any preprocessing."""
    return not (row.untrained or row.reference_doubt or row.is_random or row.training_mode)


def add_preprocessing(row: Row, run: Run, fast: Row | None, goal: Goal) -> None:
    """`fast` is the cell as it scores with fast preprocessing."""
    preprocessed_by = run.models[row.cell.model_key].evaluation.preprocessed_by
    if preprocessed_by == "flags":
        row.preprocessing = MAKERS
    elif preprocessed_by == "function":
        row.preprocessing = "function"
    if not fast:
        return
    row.fast, fast.changes_pixels = fast, True
    fast.violations = against_it = _violations(fast, goal)
    if row.serves_raw_items:  # its times hold only for the preprocessing that its sweep chose
        against_it = _violations(fast, parse_goal(run.header.request))
    if not against_it:
        row.preprocessing = FAST
    row.fast_top1, row.fast_metric = fast.top1, fast.metric
    row.fast_top1_delta_lo, row.fast_top1_delta_hi = fast.top1_delta_lo, fast.top1_delta_hi
    row.fast_metric_delta_lo, row.fast_metric_delta_hi = fast.metric_delta_lo, fast.metric_delta_hi
    row.fast_agreement = fast.agreeing.value if fast.agreeing else None


def _violations(fast: Row, goal: Goal) -> list[Violation]:
    return [*accuracy_violations(fast, goal)] if fast.is_ok else [Unfit("wrong")]


def add_times(row: Row, record: Pipeline) -> None:
    stages = {stage: statistics.median(times) for stage, times in record.stages_ms.items()}
    row.read_ms, row.decode_ms = stages["read"], stages["decode"]
    row.preprocess_ms, row.copy_ms = stages["preprocess"], stages["copy"]
    row.engine_ms, row.postprocess_ms = stages["engine"], stages.get("postprocess")
    row.data_kind, row.picture_size = record.data_kind, record.picture_size
    if record.answers_ns:
        middle = statistics.fmean if row.sizes_differ else statistics.median
        logs = [math.log(max(middle(block), 1)) for block in record.answers_ns]
        pooled = middle([ns for block in record.answers_ns for ns in block])
        answer = across_blocks(logs).reaching(pooled).times(1e-6)
        row.answer_ms, row.answer_lo_ms, row.answer_hi_ms = answer.value, answer.low, answer.high
    parts = {"engine": row.engine_ms, "input": sum(input_stages_ms(row).values())}
    parts["output"] = row.postprocess_ms or 0
    row.fed_pace = max(parts, key=parts.__getitem__)
    rates = {
        int(workers): across_blocks([math.log(value) for value in values])
        for workers, values in record.throughput.items()
    }
    fed = rates.pop(0)
    row.fed_throughput, row.fed_throughput_lo, row.fed_throughput_hi = fed.value, fed.low, fed.high
    if not rates:
        return
    row.prefetch_workers = workers = max(rates, key=lambda n: rates[n].value)
    best = rates[workers]
    row.prefetched_throughput = best.value
    row.prefetched_throughput_lo, row.prefetched_throughput_hi = best.low, best.high
    waiting = stages[f"wait-{workers}"] / 1e3 * best.value / row.batch
    otherwise = "output" if parts["output"] > parts["engine"] else "engine"
    row.prefetched_pace = "input" if waiting > _STARVED else otherwise


def input_stages_ms(row: Row) -> dict[str, float]:
    return {
        "read": known(row.read_ms),
        "decode": known(row.decode_ms),
        "preprocess": known(row.preprocess_ms),
        "copy": known(row.copy_ms),
    }


def stages_ms(row: Row) -> dict[str, float]:
    last = {} if row.postprocess_ms is None else {"postprocess": row.postprocess_ms}
    return input_stages_ms(row) | {"engine": known(row.engine_ms)} | last
