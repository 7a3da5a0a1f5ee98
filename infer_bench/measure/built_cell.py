"""A cell that is built, with all that a worker needs to load it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infer_bench import engines
from infer_bench.core.cell import Cell, EngineSpec
from infer_bench.engines.base import Job
from infer_bench.measure.bench import Trial
from infer_bench.store.cache import Artifact
from infer_bench.workers.worker import Worker


@dataclass(frozen=True)
class Built:
    job: Job
    artifact: Artifact
    recipe: str
    build_s: float  # of the artifact, and of the FP16 or INT8 graph that it was built from


@dataclass(frozen=True)
class BuiltCell:
    cell: Cell
    engine: EngineSpec
    built: Built
    inputs: Path
    timeout_s: float
    trial: Trial | None = None  # in place of its turns
    p99_limit_ms: float | None = None  # if set, more calls are timed, to judge it by

    def attach(self, worker: Worker) -> None:
        """Ask `worker` to hold this cell. It owes one reply."""
        callers, rate = self.cell.concurrency or 1, self.cell.rate
        self.attach_as(worker, "measure.bench:Bench", callers=callers, rate=rate)

    def attach_as(self, worker: Worker, bench: str, engine: str | None = None, **more: Any) -> None:
        """In any kind of Bench. `engine` is a `module:Class` to use in place of the cell's own."""
        worker.send(
            bench,
            engine=engine or engines.registry()[self.engine.name],
            job=self.built.job,
            artifact=self.built.artifact.folder,
            inputs=self.inputs,
            **more,
        )
