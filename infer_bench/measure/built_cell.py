"""A cell that is built, with all that a worker needs to load, check and time it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from infer_bench import engines
from infer_bench.core.artifact import Artifact
from infer_bench.core.cell import Cell, EngineSpec
from infer_bench.engines.base import Job
from infer_bench.measure.bench import Bench, Loadable, Reference
from infer_bench.workers.worker import Remote, Worker


@dataclass(frozen=True, eq=False)
class BuiltCell:
    cell: Cell
    engine: EngineSpec
    job: Job
    artifact: Artifact
    recipe: str
    build_s: float  # includes the steps that led to the artifact
    inputs: Path
    reference: Reference
    timeout_s: float
    quantizer_version: str | None = field(default=None, kw_only=True)
    steps: dict[str, str] = field(default_factory=dict, kw_only=True)  # as in `Check`

    # Its blocks may fork from one import of a slow runtime, even if its calls are short.
    shares_import: ClassVar[bool] = False

    @property
    def engine_path(self) -> str:
        return engines.registry()[self.engine.name]

    @property
    def loadable(self) -> Loadable:
        return Loadable(self.engine_path, self.job, self.artifact.folder, self.inputs)

    def spawn(self) -> Worker:
        return Worker.spawn(self.engine.python, self.cell.threads, self.timeout_s, self.job.spins)

    def attach(self, worker: Worker) -> Remote[Bench]:
        return worker.create(Bench, self.loadable, self.cell.concurrency or 1, self.cell.rate)

    @contextlib.contextmanager
    def loaded(self) -> Iterator[Remote[Bench]]:
        with self.spawn() as worker:
            bench = self.attach(worker)
            bench.call(Bench.load)
            yield bench
