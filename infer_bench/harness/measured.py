"""A cell of a stored run, and what the cache still holds of it."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from infer_bench.core.artifact import Artifact
from infer_bench.core.cell import Cell, EngineSpec, lanes
from infer_bench.core.errors import InferBenchError
from infer_bench.core.manifest import GRAPH_FILE, TOKENIZER_FILE
from infer_bench.core.records import ModelRecord
from infer_bench.core.row import Row
from infer_bench.engines.base import Job
from infer_bench.engines.targets import as_stated, targets
from infer_bench.harness.request import parse
from infer_bench.store.cache import ENGINES, MODELS, Cache, folders_in, read_artifact, with_hash
from infer_bench.store.run import Run


@dataclass(frozen=True)
class Measured:
    run: Run
    row: Row
    workdir: Path

    @property
    def cell(self) -> Cell:
        return self.row.cell

    @property
    def model(self) -> ModelRecord:
        return self.run.models[self.cell.model_key].for_cell(self.cell)

    @cached_property
    def engine(self) -> EngineSpec:
        """A label is looked up in the request; any other name spells out its options."""
        for text in self.run.header.request.get("engine", []):
            with contextlib.suppress(InferBenchError):  # a rival's plug-in need not be here
                (spec,) = parse({"engine": [text]}).engines
                if str(spec) == self.cell.engine:
                    return spec
        return parse({"engine": [self.cell.engine]}).engines[0]

    @cached_property
    def artifact(self) -> Artifact:
        wanted = self.run.checks[self.cell.id].artifact_hash
        places = [each / ENGINES for each in (self.run.folder, *self._workdirs)]
        found = _artifacts(places, with_hash(wanted))
        return self._first(found, f"the artifact that was measured for {self.cell}", ENGINES)

    @cached_property
    def evaluation(self) -> Artifact | None:
        return next(self.evaluations(), None)

    def evaluations(self) -> Iterator[Artifact]:
        """The artifacts that hold the evaluated items. They may differ in their other files."""
        return _artifacts(self._model_places, with_hash(self.model.evaluation_hash))

    @cached_property
    def project_folders(self) -> list[Path]:
        """The folders that the user works in: the sweep's, the current one and the workdir."""
        return [*dict.fromkeys([*self._stored_start, Path.cwd(), self.workdir.resolve()])]

    @cached_property
    def start_folders(self) -> list[Path]:
        """The folders that the sweep's relative paths may start from, the likeliest first."""
        # A sweep keeps its cache where it is started, unless it is given a --workdir.
        by_cache = (f for f in self._nearby if self.artifact.folder.is_relative_to(f / ENGINES))
        return [*dict.fromkeys([*self._stored_start, *by_cache, *self._nearby])]

    def places_of(self, path: str | Path) -> list[Path]:
        """The places that a path given to the sweep may lead to, the likeliest first."""
        return [*dict.fromkeys(start / Path(path).expanduser() for start in self.start_folders)]

    def file_of(self, path: str) -> Path:
        return next(filter(os.path.isfile, self.places_of(path)), Path(path))

    @cached_property
    def tokenizer(self) -> Path:
        def has_it(manifest: Any) -> bool:
            return manifest["files"][TOKENIZER_FILE] == self.model.manifest.tokenizer

        found, what = _artifacts(self._model_places, has_it), f"the tokenizer of {self.cell.model}"
        return self._first(found, what, MODELS).folder / TOKENIZER_FILE

    def references(self) -> Iterator[Artifact]:
        """The artifacts with the reference's outputs on the evaluated items, at any batch size."""
        original = self.run.models[self.cell.model_key]
        key = {"model": original.hash, "inputs": original.evaluation_hash}
        return _artifacts(self._model_places, lambda m: key.items() <= m["made_from"].items())

    def job(self) -> Job:
        cell, manifest = self.cell, self.model.manifest
        (target,) = targets(self.engine, [cell.device], [cell.precision], self.run.header.machine)
        sizes = self.model.evaluation.sizes
        in_buckets = sizes and not as_stated(self.engine.name, "takes_any_size", target)
        return Job(
            target,
            manifest,
            Path(manifest.torch_file or GRAPH_FILE),  # loading goes by its name alone
            cell.batch,
            cell.threads,
            Cache(self.workdir, look_only=True).keepsakes(self.engine.name),
            lanes=lanes(cell.device, cell.threads, cell.concurrency),
            sizes=sizes,
            buckets=sizes.buckets if sizes and in_buckets else (),
        )

    def _first(self, found: Iterator[Artifact], what: str, area: str) -> Artifact:
        if artifact := next(found, None):
            return artifact
        raise InferBenchError(
            f"{what} is not in {self.workdir / area}. Give the sweep's --workdir, or sweep again"
        )

    @property
    def _stored_start(self) -> list[Path]:
        """The folder that the sweep started in, if recorded. After --host, it is the host's."""
        started_in = self.run.header.started_in
        return [(self.run.folder.resolve() / started_in).resolve()] if started_in else []

    @cached_property
    def _nearby(self) -> list[Path]:
        """A run may have been moved, but most lie somewhere under their sweep's folder."""
        return [*self.project_folders, *self.run.folder.resolve().parents]

    @cached_property
    def _workdirs(self) -> list[Path]:
        """The default workdir is the current folder, which may have changed since the sweep."""
        given = Path() if self.workdir.resolve() == Path.cwd() else self.workdir
        return [*dict.fromkeys(start / given for start in (Path.cwd(), *self._nearby))]

    @property
    def _model_places(self) -> list[Path]:
        bundle = self.run.header.request.get("bundle")
        caches = [workdir / MODELS for workdir in self._workdirs]
        return [*caches, *(self.places_of(bundle) if bundle else [])]


def _artifacts(places: Sequence[Path], fits: Callable[[Any], bool]) -> Iterator[Artifact]:
    """The undamaged artifacts whose manifests fit. Only those that fit are hashed."""
    folders = (folder for place in places for folder in folders_in(place, fits))
    return filter(None, map(read_artifact, folders))
