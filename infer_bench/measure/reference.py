"""Worker tasks that run the original model: to see what its outputs mean, and to record them."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from infer_bench.core.manifest import Manifest
from infer_bench.core.records import Prepared
from infer_bench.core.task import Scoring, Task
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, append_call
from infer_bench.tasks.scorers import SUMMARIES_FILE, scorer_for
from infer_bench.workers.server import heartbeat

# A detector's raw outputs are megabytes an item. Its score is on all items, and its SNR on these.
_RAW_BYTES, _FEWEST_RAW = 512 * 2**20, 16


def identify_task(
    model: Manifest,
    exported: Path,
    inputs: Path,
    data: Prepared,
    scoring: Scoring,
    class_list: Path | None,
) -> Task | None:
    from infer_bench.models.reference import runner
    from infer_bench.tasks.identify import identify

    items, graph = Inputs(inputs, model.inputs), replace(model, torch_file=None)
    loaded = cache(lambda: runner(graph, exported, items, model.fixed_batch or 1))  # if at all
    return identify(model, items, data, scoring, class_list, lambda start: loaded()(start))


def record(
    model: Manifest,
    exported: Path,
    inputs: Path,
    batch: int,
    threads: int,
    task: Task | None,
    folder: Path,
) -> int | None:
    """Gives how many items' raw outputs were kept, if that is not all."""
    from infer_bench.models.reference import runner

    items = Inputs(inputs, model.inputs)
    run = runner(model, exported, items, batch, threads)
    scorer, kept = scorer_for(task, model, items) if task else None, 0
    with (folder / OUTPUTS_FILE).open("wb") as stream:
        for start in range(0, items.count, batch):
            heartbeat(f"{start}/{items.count}")
            outputs = run(start)
            if scorer:
                scorer.add(start, outputs)
            if not scorer or start < _FEWEST_RAW or stream.tell() < _RAW_BYTES:
                append_call(stream, outputs)
                kept += batch
    if scorer:
        scorer.save(folder / SUMMARIES_FILE)
    return kept if kept < items.count else None
