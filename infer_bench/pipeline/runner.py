"""The runner, which runs each step in a worker and caches its result."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from infer_bench.core.artifact import Artifact
from infer_bench.core.errors import InferBenchError
from infer_bench.core.manifest import Manifest
from infer_bench.core.serialization import digest
from infer_bench.core.step import Step
from infer_bench.pipeline import worker_tasks
from infer_bench.pipeline.build import Build
from infer_bench.pipeline.registry import is_built_in
from infer_bench.pipeline.worker_tasks import SentStep
from infer_bench.store.cache import ENGINES, MODELS, Cache
from infer_bench.workers.helper import Helper
from infer_bench.workers.worker import LONG_TASK_S, Worker, WorkerFailure


def label_of(step: Step, options: dict[str, str]) -> str:
    settings = (f"{key}={options[key]}" for key in sorted(options))
    return ":".join(filter(None, [step.name, _definition(step), *settings]))


def _definition(step: Step) -> str:
    """A hash of a plug-in's class and arguments, since two of its steps may share a name."""
    if is_built_in(step):
        return ""
    sent = SentStep.of(step)
    return digest([sent.path, sent.fields])


@dataclass(frozen=True)
class Link:
    step: Step
    name: str  # the name of its result's folder, before the key's hash
    doing: str  # shown while it runs
    source: Artifact | None = None
    model: Manifest | None = None
    options: dict[str, str] = field(default_factory=dict)
    calibration: Artifact | None = None
    engine_python: str | None = None
    threads: int | None = None

    @property
    def label(self) -> str:
        return label_of(self.step, self.options)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.label, self.source and self.source.hash, self.engine_python

    @property
    def is_build(self) -> bool:
        return isinstance(self.step, Build)

    @property
    def area(self) -> str:
        return ENGINES if self.is_build else MODELS

    @property
    def python(self) -> str | None:
        return self.step.python(self.engine_python)


class Results(Protocol):
    def find(self, link: Link) -> Artifact | None: ...

    def get(self, link: Link) -> Artifact: ...


@dataclass(frozen=True)
class Pipeline:
    cache: Cache
    helper: Helper
    show_step: Callable[[str], None]
    show_detail: Callable[[str], None]
    timeout_s: float  # for a step in a worker of its own
    _versions: dict[tuple[str, str | None], str] = field(default_factory=dict)

    def key(self, link: Link) -> dict[str, Any]:
        step, model = link.step, link.model
        ports = model and [model.inputs, model.outputs, model.file_ports, model.fixed_batch]
        return {
            "step": step.name,
            "definition": _definition(step),
            "revision": step.revision,
            "version": self._version(link),
            "source": link.source and link.source.hash,
            "ports": ports and digest(ports),
            "options": link.options,
            "calibration": link.calibration and link.calibration.hash,
        } | step.depends_on(model)

    def find(self, link: Link) -> Artifact | None:
        found = self.cache.find(link.area, link.name, self.key(link), **_checks(link))
        return found and replace(found, holds=link.step.gives)

    def get(self, link: Link) -> Artifact:

        def make(folder: Path) -> object:
            self.show_step(link.doing)
            details = self.run(link, folder)
            self.cache.record_keepsakes()  # or a kill would cost what took minutes to compile
            return details

        made = self.cache.get(link.area, link.name, self.key(link), make, **_checks(link))
        return replace(made, holds=link.step.gives)

    def run(self, link: Link, folder: Path) -> object:
        """Run the step without the cache, and return the details to keep with its artifact."""
        step = link.step
        arguments = (
            SentStep.of(step),
            link.source.file if link.source else None,
            link.model,
            link.options,
            link.calibration.folder if link.calibration else None,
            folder,
        )
        with _naming(link):
            if step.shares_worker and not link.python:
                limit_s = self.timeout_s if link.is_build else LONG_TASK_S
                details = self.helper.call_within(limit_s, worker_tasks.run, *arguments)
            else:
                with Worker.spawn(link.python, link.threads, self.timeout_s) as worker:
                    worker.on_progress = self.show_detail
                    details = worker.call(worker_tasks.run, *arguments)
        if not (folder / step.gives.file).exists():
            raise InferBenchError(f"{step.title} wrote no {step.gives.file}")
        return details

    def _version(self, link: Link) -> str:
        step = link.step
        if is_built_in(step) or type(step).version is Step.version:
            return step.version()
        key = link.label, link.python
        if key not in self._versions:
            with Worker.spawn(link.python, timeout_s=self.timeout_s) as worker, _naming(link):
                self._versions[key] = worker.call(worker_tasks.version, SentStep.of(step))
        return self._versions[key]


@contextlib.contextmanager
def _naming(link: Link) -> Iterator[None]:
    try:
        yield
    except WorkerFailure as error:
        if link.step.shares_worker or link.is_build:  # the cell's own name says whose fault it is
            raise
        raise WorkerFailure(f"{link.step.title} failed: {error}", error.log) from error


def _checks(link: Link) -> dict[str, Any]:
    return {"details": Any if link.source else Manifest, "opaque": not link.step.gives.is_data}
