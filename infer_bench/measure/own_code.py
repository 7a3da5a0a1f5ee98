"""Worker tasks that run users' code and say which files it loaded. Each needs a fresh worker."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from infer_bench.core.manifest import Manifest
from infer_bench.core.records import LoadedFile, Metric, Prepared
from infer_bench.core.serialization import digest
from infer_bench.core.task import Task
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import OUTPUTS_FILE, read_calls, read_items
from infer_bench.standalone.task_runner import decoding
from infer_bench.tasks import metric
from infer_bench.tasks.scorers import SUMMARIES_FILE, item_outputs, own_head, scorer_for
from infer_bench.workers import user_code
from infer_bench.workers.loaded_files import watching
from infer_bench.workers.server import heartbeat


@dataclass(frozen=True)
class HeadRun:
    files: tuple[LoadedFile, ...]
    other_boxes: str | None  # a hash of its boxes, if they are not those that were scored


@dataclass(frozen=True)
class MetricRun:
    files: tuple[LoadedFile, ...]
    score: Metric


def run_head(task: Task, model: Manifest, inputs: Path, reference: Path) -> HeadRun:
    """Run the task's head on the stored outputs in the folder `reference`."""
    assert task.head
    items, stored = Inputs(inputs, model.inputs), reference / SUMMARIES_FILE
    outputs = _by_item(model, reference / OUTPUTS_FILE, items.count)
    with watching(user_code.import_path(task.head)) as watch:
        if not stored.exists():  # there are no labels
            head = own_head(task.head)
            for each in outputs:
                head(each)
            return HeadRun(watch.files(), None)
        scorer = scorer_for(task, model, items)
        boxes = [scorer.answer(index, each) for index, each in enumerate(outputs)]
        scored = ((int(index), rows) for index, rows in read_calls(stored, 2))
        same = all(_are_close(boxes[n], rows) for n, rows in scored if n < len(boxes))
        return HeadRun(watch.files(), None if same else digest(boxes))


def run_metric(
    function: str, model: Manifest, data: Prepared, inputs: Path, reference: Path, actual: Path
) -> MetricRun:
    with watching(user_code.import_path(function)) as watch:
        score = metric.score(function, model, data, inputs, reference, actual)
        return MetricRun(watch.files(), score)


def run_module(model: Manifest, exported: Path, inputs: Path) -> tuple[LoadedFile, ...]:
    """The files that the saved module needs to run, which may be fewer than its export needed."""
    from infer_bench.models.reference import runner

    items = Inputs(inputs, model.inputs)
    with watching(model.import_paths[0]) as watch:
        runner(model, exported, model.fixed_batch or 1, threads=1)(items, 0)
        return watch.files()


def _by_item(model: Manifest, file: Path, count: int) -> Iterator[decoding.Outputs]:
    for done, call in enumerate(itertools.islice(read_items(file, model), count)):
        heartbeat(f"{done}/{count}")
        yield item_outputs(model, call)


def _are_close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """A bundle's boxes were made on another machine, which rounds differently."""
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-5, 1e-4, equal_nan=True)
