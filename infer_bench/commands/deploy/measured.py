"""A cell of a stored run, and what the cache still holds of it."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from infer_bench import engines
from infer_bench.core.artifact import Artifact, artifact_hash
from infer_bench.core.cell import Cell, EngineSpec, lanes
from infer_bench.core.errors import InferBenchError
from infer_bench.core.manifest import GRAPH_FILE, TOKENIZER_FILE
from infer_bench.core.records import ModelRecord
from infer_bench.core.row import Row
from infer_bench.engines.base import Job, Target
from infer_bench.harness.request import parse
from infer_bench.store.cache import ENGINES, MANIFEST_FILE, MODELS, Cache, read_artifact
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
        places = (self.run.folder / ENGINES, self.workdir / ENGINES)
        if found := next(_artifacts(places, _hashed(wanted)), None):
            return found
        raise InferBenchError(
            f"the artifact that was measured for {self.cell} is not in {places[1]}. "
            "Give the sweep's --workdir, or sweep again"
        )

    @cached_property
    def evaluation(self) -> Artifact | None:
        return next(self.evaluations(), None)

    def evaluations(self) -> Iterator[Artifact]:
        """Each holds the evaluated items. They may differ in what they hold beside them."""
        return _artifacts(self._model_places, _hashed(self.model.evaluation_hash))

    @cached_property
    def start_folders(self) -> list[Path]:
        """Where the paths in the request may start from. After --host, the run's is the host's."""
        started_in = self.run.header.started_in
        stored = [self.run.folder.resolve() / started_in] if started_in else []
        return [*dict.fromkeys(each.resolve() for each in (*stored, Path(), self.workdir))]

    @cached_property
    def tokenizer(self) -> Path:
        def has_it(manifest: Any) -> bool:
            return manifest["files"][TOKENIZER_FILE] == self.model.manifest.tokenizer

        if found := next(_artifacts(self._model_places, has_it), None):
            return found.folder / TOKENIZER_FILE
        raise InferBenchError(
            f"the tokenizer of {self.cell.model} is not in {self._model_places[0]}. "
            "Give the sweep's --workdir, or sweep again"
        )

    def references(self) -> Iterator[Artifact]:
        """Each holds the reference's outputs on the evaluation inputs, in calls of some size."""
        original = self.run.models[self.cell.model_key]
        key = {"model": original.hash, "inputs": original.evaluation_hash}
        return _artifacts(self._model_places, lambda m: key.items() <= m["made_from"].items())

    def job(self) -> Job:
        cell, manifest = self.cell, self.model.manifest
        known = engines.named(self.engine.name).options
        options = {key: option.default for key, option in known.items()} | self.engine.options
        return Job(
            Target(cell.device, cell.precision, options, self.run.header.machine.cpu_features),
            manifest,
            Path(manifest.torch_file or GRAPH_FILE),  # loading goes by its name alone
            cell.batch,
            cell.threads,
            Cache(self.workdir, look_only=True).keepsakes(self.engine.name),
            lanes=lanes(cell.device, cell.threads, cell.concurrency),
        )

    @property
    def _model_places(self) -> tuple[Path, ...]:
        bundle = self.run.header.request.get("bundle")
        return (self.workdir / MODELS, *([Path(bundle).expanduser()] if bundle else []))


def _hashed(wanted: str) -> Callable[[Any], bool]:
    return lambda manifest: artifact_hash(manifest["files"]) == wanted


def _artifacts(places: tuple[Path, ...], fits: Callable[[Any], bool]) -> Iterator[Artifact]:
    """Only what fits is hashed, to see that it is whole."""
    for file in (file for place in places for file in sorted(place.glob(f"*/{MANIFEST_FILE}"))):
        try:
            wanted = fits(json.loads(file.read_bytes()))
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            continue
        if wanted and (artifact := read_artifact(file.parent)):
            yield artifact
