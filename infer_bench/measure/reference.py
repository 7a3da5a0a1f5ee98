"""Worker tasks that run the original model: to see what its outputs mean, and to record them."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from infer_bench.config.request import DataSpec
from infer_bench.core.artifact import Artifact
from infer_bench.core.errors import InferBenchError, UsageError
from infer_bench.core.manifest import GRAPH_FILE, Manifest
from infer_bench.core.records import Prepared
from infer_bench.core.task import Scoring, Task
from infer_bench.core.usual_inputs import Outcome
from infer_bench.data import self_test_inputs
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, append_call
from infer_bench.measure import self_test
from infer_bench.tasks.scorers import SUMMARIES_FILE, scorer_for
from infer_bench.workers.server import heartbeat

# A detector's raw outputs are megabytes an item. Its score is on all items, and its SNR on these.
_RAW_BYTES, _FEWEST_RAW = 512 * 2**20, 16
_REPEATED_CALLS = 4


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
    loaded = cache(lambda: runner(graph, exported, model.fixed_batch or 1))  # if at all
    return identify(model, items, data, scoring, class_list, lambda start: loaded()(items, start))


def has_swapped(model: Manifest, exported: Path, inputs: Path) -> bool:
    """Whether the model has its two classes the other way round than the items' labels."""
    from infer_bench.models.reference import runner
    from infer_bench.tasks.class_order import are_swapped

    items = Inputs(inputs, model.inputs)
    run = runner(replace(model, torch_file=None), exported, model.fixed_batch or 1)
    return are_swapped(model, items.labels, lambda start: run(items, start))


def try_preprocessings(
    workdir: Path,
    look_only: bool,
    spec: DataSpec,
    model: Manifest,
    graph: Artifact,
    scoring: Scoring,
    threads: int,
) -> Outcome:
    from infer_bench.measure.preprocess_trial import settle

    return settle(workdir, look_only, spec, model, graph, scoring, threads)


def record(
    model: Manifest,
    exported: Path,
    inputs: Path,
    batch: int,
    threads: int,
    task: Task | None,
    folder: Path,
) -> int | None:
    """Record the outputs. Return how many items' raw outputs were kept, or None for all."""
    from infer_bench.models.reference import runner

    items, run = Inputs(inputs, model.inputs), runner(model, exported, batch, threads)
    _check_against_itself(model, exported, items, batch, run)
    scorer, kept = scorer_for(task, model, items) if task else None, 0
    with (folder / OUTPUTS_FILE).open("wb") as stream:
        for start in range(0, items.count, batch):
            heartbeat(f"{start}/{items.count}")
            outputs = run(items, start)
            if scorer:
                scorer.add(start, outputs)
            if not scorer or start < _FEWEST_RAW or stream.tell() < _RAW_BYTES:
                append_call(stream, outputs)
                kept += batch
    if scorer:
        scorer.save(folder / SUMMARIES_FILE)
    made_up = Inputs(inputs / self_test_inputs.FOLDER, model.inputs)
    with contextlib.suppress(UsageError):  # it refuses them, so no cell is given them either
        starts = range(0, made_up.count, batch)
        calls = [[np.array(output) for output in run(made_up, start)] for start in starts]
        with (folder / self_test.REFERENCE_FILE).open("wb") as stream:
            for outputs in calls:
                append_call(stream, outputs)
    return kept if kept < items.count else None


def _check_against_itself(
    model: Manifest,
    exported: Path,
    items: Inputs,
    batch: int,
    run: Callable[[Inputs, int], Sequence[np.ndarray]],
) -> None:
    """Catch randomness that the graph does not show, such as a Dropout that an input turns on."""
    from infer_bench.models import randomness

    for start in items.spread(batch, _REPEATED_CALLS):
        heartbeat()
        first = [np.array(output) for output in run(items, start)]  # a module may reuse its memory
        for output, once, again in zip(model.outputs, first, run(items, start), strict=True):
            if output.kind != "random" and not randomness.repeats(once, np.asarray(again)):
                layers = randomness.suspects(exported / GRAPH_FILE)
                look = f"Look at {layers}" if layers else "Look for random numbers or kept state"
                raise InferBenchError(
                    f"the reference differs from itself: two calls on {items.names()[start]} give "
                    f"two values of '{output.name}', so no cell can be checked. {look}, and turn "
                    "training mode off"
                )
