"""Before any timing: what a cell costs to load, what really runs, and whether it is right."""

import contextlib
import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from infer_bench.commands.sweep.context import Context
from infer_bench.commands.sweep.model_artifacts import ModelArtifacts
from infer_bench.core.drift import Drift
from infer_bench.core.errors import InferBenchError
from infer_bench.core.evidence import Evidence
from infer_bench.core.records import Check, Costs, Metric
from infer_bench.data.outputs import OUTPUTS_FILE
from infer_bench.measure.built_cell import BuiltCell
from infer_bench.measure.sensors import sampling
from infer_bench.store.files import writing
from infer_bench.workers.worker import Worker


def seated(
    entrants: Sequence[BuiltCell], cores: int
) -> Generator[tuple[BuiltCell, Worker | InferBenchError], None, None]:
    """A fresh worker for each, with its runtime imported and all others at rest."""
    for first in range(0, len(entrants), cores):
        wave = entrants[first : first + cores]  # imports are not measured, so they run side by side
        with contextlib.ExitStack() as stack:
            workers = [Worker.spawn(each.engine.python, each.cell.threads) for each in wave]
            for entrant, worker in zip(wave, workers, strict=True):
                stack.enter_context(worker)
                entrant.attach(worker)
                worker.send("import_runtime")
            ready = [_ready(*pair) for pair in zip(wave, workers, strict=True)]
            for entrant, worker, outcome in zip(wave, workers, ready, strict=True):
                worker.wake()
                yield entrant, outcome
                worker.close()


def check(context: Context, subject: ModelArtifacts, entrant: BuiltCell, worker: Worker) -> Check:
    cell, built, limit_s = entrant.cell, entrant.built, entrant.timeout_s
    reference_batch = subject.reference_batch(cell.batch)
    reference = subject.reference(reference_batch).folder / OUTPUTS_FILE
    worker.on_progress = context.progress.detail
    costs = worker.call("cold_start", Costs, limit_s)
    # Outputs that mix a batch's items cannot be handed to a metric item by item.
    function = context.request.metric if subject.manifest.per_item or cell.batch == 1 else None
    metric = None
    with _scratch_file(context, wanted=bool(function)) as keep:
        arguments = {"reference": reference, "reference_batch": reference_batch, "keep": keep}
        drift = worker.call("compare", Drift, limit_s, **arguments)
        sensed = {} if drift.fault else sampling.measure(worker, cell.device, cell.batch, limit_s)
        evidence = worker.call("evidence", Evidence, limit_s)
        worker.close()
        if function and not drift.fault:
            files = {"inputs": entrant.inputs, "reference": reference, "actual": keep}
            metric = context.task(
                "tasks.metric:score", Metric, function=function, model=subject.manifest, **files
            )
            context.dismiss_helper()
    artifact = built.artifact
    return Check(
        cell.id,
        built.recipe,
        artifact.hash,
        built.build_s,
        artifact.size_mb,
        costs,
        evidence,
        drift,
        metric,
        sensed,
    )


def _ready(entrant: BuiltCell, worker: Worker) -> Worker | InferBenchError:
    try:
        for _ in ("seat", "import_runtime"):
            worker.receive(None, max(entrant.timeout_s, 60))
    except InferBenchError as error:
        return error
    worker.rest()
    return worker


@contextlib.contextmanager
def _scratch_file(context: Context, wanted: bool) -> Iterator[Path | None]:
    if not wanted:
        yield None
        return
    place = context.cache.keepsakes("outputs")  # on the workdir's disk, since they can be large
    with writing(place), tempfile.TemporaryDirectory(dir=place) as folder:
        yield Path(folder) / OUTPUTS_FILE
