"""One model at one shape, and everything that is made from it on demand."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.config.source import Shapes, Source, Survey
from infer_bench.core.errors import InferBenchError, NotBuilt, Unsupported, UsageError
from infer_bench.core.manifest import GRAPH_FILE, Manifest, Preprocess
from infer_bench.core.precision import Precision
from infer_bench.core.records import Prepared
from infer_bench.core.serialization import digest, from_plain
from infer_bench.core.task import Scoring, Task, TaskKind, is_function
from infer_bench.data import self_test_inputs
from infer_bench.data import worker_calls as data_calls
from infer_bench.data.spec import CALIBRATION, EVALUATION, FINGERPRINTS_FILE
from infer_bench.harness import exporting
from infer_bench.harness.context import Context
from infer_bench.measure import own_code, reference
from infer_bench.models import recipes
from infer_bench.quantize import vendors
from infer_bench.quantize import worker_calls as quantize_calls
from infer_bench.store.cache import MODELS, Artifact
from infer_bench.tasks import scorers
from infer_bench.workers.worker import LONG_TASK_S, Worker, WorkerFailure

_FEW_FOR_CALIBRATION = 20


class ModelArtifacts(ABC):
    def __init__(self, name: str, weights: str | None, shape: str | None) -> None:
        self.name, self.weights, self.shape = name, weights, shape
        self.short_name = Path(name).stem if name.lower().endswith((".onnx", ".pt2")) else name
        self.title = name  # tells a variant from its original
        self._made: dict[object, Artifact | Exception] = {}
        self._head_runs: dict[Path, own_code.HeadRun] = {}

    @property
    def original(self) -> "ModelArtifacts":
        """The model itself, also for a variant of it."""
        return self

    @property
    @abstractmethod
    def exported(self) -> Artifact: ...

    @property
    @abstractmethod
    def manifest(self) -> Manifest: ...

    @property
    @abstractmethod
    def task(self) -> Task | None:
        """None if nothing says what the outputs mean."""

    @abstractmethod
    def inputs(self, part: str) -> Artifact: ...

    @abstractmethod
    def converted(self, recipe: str) -> Artifact: ...

    @abstractmethod
    def reference(self, batch: int) -> Artifact:
        """Outputs on the evaluation inputs, in calls of `batch`."""

    @property
    def hash(self) -> str:
        files = self.exported.files
        return digest({name: files[name] for name in files if name.startswith(GRAPH_FILE)})

    @property
    def reference_name(self) -> str:
        in_torch = self.exported.details["torch_file"]
        return "torch fp32" if in_torch else "ort unoptimised"

    def reference_batch(self, batch: int) -> int:
        """One item at a time where possible, so that the check also catches samples that mix."""
        singly = self.manifest.per_item and not self.manifest.batch_alters_outputs
        return (self.manifest.fixed_batch or 1) if singly else batch

    def scored(self, batch: int) -> Task | None:
        """The task, if a built-in metric can score calls of this size."""
        if self.manifest.training_mode:  # a cell that drops that mode would seem to gain
            return None
        by_item = self.manifest.per_item or batch == 1
        return self.task if self.task and self.task.has_scorer and by_item else None

    def prepared(self, part: str) -> Prepared:
        return from_plain(Prepared, self.inputs(part).details)

    def head_run(self, context: Context, recorded: Artifact) -> own_code.HeadRun:
        """The user's --head, as it is now, on a reference's outputs."""
        assert self.task
        if recorded.folder not in self._head_runs:
            inputs = self.inputs(EVALUATION).folder
            self._head_runs[recorded.folder] = context.helper.call_afresh(
                own_code.run_head, self.task, self.manifest, inputs, recorded.folder
            )
        return self._head_runs[recorded.folder]

    def recipe_for(self, wanted: str) -> str:
        """The recipe that serves an engine which asks for `wanted`."""
        return wanted

    def source(self, recipe: str) -> tuple[Artifact, Path]:
        """The artifact and the file that an engine builds from."""
        if recipe == recipes.TORCH:
            if not self.manifest.torch_file:
                raise Unsupported("only its ONNX graph is here, and PyTorch cannot run that")
            return self.exported, self.exported.folder / self.manifest.torch_file
        # A graph that is FP16 or INT8 already is never converted again.
        as_it_is = recipe == recipes.FP32 or self.manifest.stored_precision != Precision.FP32
        artifact = self.exported if as_it_is else self.converted(recipe)
        return artifact, artifact.folder / GRAPH_FILE

    def calibration_notes(self) -> list[str]:
        calibration = self.prepared(CALIBRATION)
        found = list(calibration.notes)
        if calibration.origin != "user":
            use = "is good for timing only" if calibration.synthetic else "is not fit to ship"
            found.append(f"INT8 calibrated on {calibration.origin} {use}. Give --calib or --data")
        elif calibration.count < _FEW_FOR_CALIBRATION:
            found.append(
                f"only {calibration.count} items calibrate INT8, so its ranges may be too narrow. "
                "Give more, with --calib"
            )
        return found

    def seen_twice(self) -> int:
        """How many of the evaluated items are in the calibration data too."""
        seen = (self.inputs(part).folder / FINGERPRINTS_FILE for part in (EVALUATION, CALIBRATION))
        return int(np.isin(*map(np.load, seen)).sum())

    def notes(self, calibrated: bool) -> list[str]:
        evaluation = self.prepared(EVALUATION)
        found = [*self.manifest.notes, *evaluation.notes, *(self.task.notes if self.task else ())]
        if self.manifest.untrained:
            found.append(
                "untrained weights: its times hold, its drift is only a guide. See --weights"
            )
        if evaluation.origin != "user":
            found.append(
                f"checked on {evaluation.origin} only. For accuracy on your task, give --data"
            )
        if calibrated:
            found += self.calibration_notes()
            if shared := self.seen_twice():
                found.append(
                    f"{shared} of the evaluated items are in the calibration data too, which "
                    "flatters INT8. Give --calib other items"
                )
        return [f"{self.name}: {note}" for note in dict.fromkeys(found)]

    def _once(self, key: object, make: Callable[[], Artifact]) -> Artifact:
        """A failure is remembered too, so that each cell does not try again."""
        if key not in self._made:
            try:
                with self._naming_the_model():
                    self._made[key] = make()
            except (InferBenchError, NotBuilt) as error:
                self._made[key] = error
        result = self._made[key]
        if isinstance(result, Exception):
            raise result
        return result

    @contextlib.contextmanager
    def _naming_the_model(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            if self.name in str(error) or str(error).startswith("--"):
                raise
            raise UsageError(f"{self.name}: {error}") from error


class LocalArtifacts(ModelArtifacts):
    """Made on this machine, through the cache."""

    def __init__(
        self, context: Context, source: Source, shapes: Shapes, survey: Survey | None
    ) -> None:
        text = ",".join(
            f"{k}={'x'.join(map(str, v))}".lstrip("=") for k, v in sorted(shapes.items())
        )
        weights = source.weights_name or str(source.weights or "")
        super().__init__(source.name, weights or None, text or None)
        self._context, self._source, self._shapes, self._survey = context, source, shapes, survey

    @property
    def exported(self) -> Artifact:
        def export() -> Artifact:
            return exporting.export(
                self._context, self._source, self._shapes, self._survey, self.short_name
            )

        return self._once("model", export)

    @cached_property
    def manifest(self) -> Manifest:
        manifest: Manifest = from_plain(Manifest, self.exported.details)
        request, image = self._context.request, manifest.image_input
        if not image or not manifest.preprocess:
            return manifest
        preprocess = _overridden(manifest.preprocess, request.preprocess)
        colour = image.shape[0 if image.image_layout == "chw" else 2] == 3
        if not colour and 3 in (len(preprocess.mean), len(preprocess.std)):
            raise UsageError(f"{self.name} takes grey pictures, so --mean and --std take one value")
        notes = manifest.notes
        if (manifest.preprocess_assumed or request.preprocess) and not request.data.preprocess:
            verb = "used" if request.preprocess else "assumed"
            notes += (f"preprocessing {verb}: {preprocess}. See --resize, --mean and --std",)
        given = tuple(sorted(request.preprocess))
        return replace(manifest, preprocess=preprocess, preprocess_given=given, notes=notes)

    @cached_property
    def task(self) -> Task | None:
        request, model, data = self._context.request, self.manifest, self.prepared(EVALUATION)
        guessable = model.embedding_output or (model.may_detect and not request.data.preprocess)
        if not data.kind and not guessable and request.scoring == Scoring():
            return None
        folders = self.exported.folder, self.inputs(EVALUATION).folder
        with self._naming_the_model():
            task = self._context.helper.call(
                reference.identify_task,
                model,
                *folders,
                data,
                request.scoring,
                request.data.classes,
            )
        spatial = task and task.kind in (TaskKind.DETECTION, TaskKind.SEGMENTATION)
        if spatial and request.data.preprocess and "resize" not in request.preprocess:
            raise UsageError(
                f"--preprocess {request.data.preprocess}: the way back to the picture depends on "
                "how it resizes. Say which it does, with --resize"
            )
        return task

    def inputs(self, part: str) -> Artifact:
        def prepare() -> Artifact:
            context, model = self._context, self.manifest
            context.progress.step(f"reading the {part} data of {self.name}")
            cache, spec = context.cache, context.request.data
            call = context.helper.call_afresh if spec.preprocess else context.helper.call
            return call(
                data_calls.prepare,
                cache.workdir,
                spec,
                model,
                part,
                cache.look_only,
                self.exported.folder,
            )

        return self._once(part, prepare)

    def converted(self, recipe: str) -> Artifact:
        if recipe in vendors.RECIPES:
            return self._by_vendor(vendors.RECIPES[recipe])
        calibration = self.inputs(CALIBRATION) if recipe in recipes.INT8 else None

        def write(folder: Path) -> None:
            graph = self.exported.folder / GRAPH_FILE
            inputs = calibration.folder if calibration else None
            self._context.helper.call(
                quantize_calls.convert, graph, self.manifest, recipe, inputs, folder
            )

        settings = {"recipe": recipe, "calibration": calibration.hash if calibration else None}
        revision = {"revision": recipes.INT8_REVISION} if calibration else {}
        return self._derive(recipe, settings | revision, write)

    def reference(self, batch: int) -> Artifact:
        inputs, task = self.inputs(EVALUATION), self.scored(batch)

        def write(folder: Path) -> int | None:
            return self._context.helper.call(
                reference.record,
                model=self.manifest,
                exported=self.exported.folder,
                inputs=inputs.folder,
                batch=batch,
                threads=self._context.machine.default_threads,
                task=task,
                folder=folder,
            )

        settings = {"inputs": inputs.hash, "batch": batch, "by": self.reference_name}
        made_up = [v for k, v in inputs.files.items() if k.startswith(self_test_inputs.FOLDER)]
        settings["self_test"] = digest(made_up)
        if task:  # mAP and AP50 come from the same answers
            settings["task"] = replace(task, metric=None, notes=())
            settings["scorers"] = scorers.REVISION
        stored = self._derive("reference", settings, write)
        if not task or not is_function(task.head) or self._context.cache.look_only:
            return stored
        # A head may read anything, so only running it shows whether its boxes still hold.
        boxes = self.head_run(self._context, stored).other_boxes
        return self._derive("reference", settings | {"boxes": boxes}, write) if boxes else stored

    def _derive(
        self, what: str, settings: dict[str, Any], write: Callable[[Path], object]
    ) -> Artifact:
        context, name = self._context, f"{self.short_name}-{what}"
        made_from = {"model": self.hash, **settings, "tools": exporting.tool_versions()}

        def make(folder: Path) -> object:
            context.progress.step(f"making {name}")
            return write(folder)

        return self._once(
            digest(made_from), lambda: context.cache.get(MODELS, name, made_from, make)
        )

    def _by_vendor(self, recipe: vendors.VendorRecipe) -> Artifact:
        context, version = self._context, vendors.version(recipe.quantizer)
        graph, items = self.exported.folder / GRAPH_FILE, self.inputs(CALIBRATION)

        def write(folder: Path) -> dict[str, str]:
            # Not in the helper: Model Optimizer patches ONNX Runtime's quantiser, which ours uses.
            with Worker.spawn(timeout_s=context.request.timeout_s or LONG_TASK_S) as worker:
                worker.on_progress = context.progress.detail
                task = quantize_calls.convert_by_vendor
                try:
                    return worker.call(task, graph, self.manifest, recipe, items.folder, folder)
                except WorkerFailure as error:
                    who = f"{vendors.VENDORS[recipe.quantizer].title} {version}"
                    raise WorkerFailure(f"{who} failed: {error}", error.log) from error

        settings = {
            "recipe": str(recipe),
            "calibration": items.hash,
            vendors.VERSION_KEY: version,
            "revision": vendors.REVISION,
        }
        return self._derive(str(recipe), settings, write)


def _overridden(own: Preprocess, flags: dict[str, Any]) -> Preprocess:
    """A mean or deviation meant for another pixel range is not carried over."""
    if flags.get("scale", own.scale) != own.scale:
        own = replace(own, mean=(0.0,), std=(1.0,))
    return replace(own, **flags)
