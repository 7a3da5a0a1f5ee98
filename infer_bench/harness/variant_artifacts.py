"""Another file of a model. It has the original's inputs and reference, and is never converted."""

import contextlib
import shutil
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from infer_bench import engines
from infer_bench.config.variant import Variant
from infer_bench.core.cell import EngineSpec
from infer_bench.core.errors import InferBenchError, Unsupported, UsageError
from infer_bench.core.file_format import FileFormat
from infer_bench.core.manifest import Manifest, Port
from infer_bench.core.ports import OwnFile
from infer_bench.core.precision import Precision
from infer_bench.core.records import Prepared, VariantRecord
from infer_bench.core.row import known
from infer_bench.core.serialization import digest, from_plain
from infer_bench.core.stored_form import StoredForm
from infer_bench.core.task import Task
from infer_bench.engines.base import Target
from infer_bench.engines.targets import read_own_file, targets
from infer_bench.harness import exporting
from infer_bench.harness.context import Context
from infer_bench.harness.model_artifacts import ModelArtifacts
from infer_bench.models import openvino_ir, recipes, variant_ports, worker_calls
from infer_bench.store.cache import MODELS, Artifact
from infer_bench.store.files import file_hash
from infer_bench.workers.worker import Worker, WorkerFailure


class VariantArtifacts(ModelArtifacts):
    def __init__(self, original: ModelArtifacts, label: str, file: str, kind: FileFormat) -> None:
        super().__init__(original.name, original.weights, original.shape)
        self._original, self.label, self.file, self.format = original, label, file, kind
        self.short_name = f"{original.short_name}-{label}"
        self.title = f"{original.name}: variant {label}"

    @property
    @abstractmethod
    def precision(self) -> Precision:
        """That its cells run at. Known before anything is built."""

    @property
    def original(self) -> ModelArtifacts:
        return self._original

    @cached_property
    def manifest(self) -> Manifest:
        manifest: Manifest = from_plain(Manifest, self.exported.details)
        return replace(manifest, torch_file=None, import_paths=())  # whatever a bundle says

    @property
    def task(self) -> Task | None:
        return self._original.task

    @property
    def hash(self) -> str:
        return self.exported.hash

    @property
    def reference_name(self) -> str:
        return self._original.reference_name

    def inputs(self, part: str) -> Artifact:
        return self._original.inputs(part)

    def prepared(self, part: str) -> Prepared:
        return self._original.prepared(part)

    def reference(self, batch: int) -> Artifact:
        return self._original.reference(batch)

    def reference_batch(self, batch: int) -> int:
        return self._original.reference_batch(batch)

    def converted(self, recipe: str) -> Artifact:
        return self.exported

    def source(self, recipe: str) -> tuple[Artifact, Path]:
        return self.exported, self.exported.folder / self.format.file_name

    def is_read_by(self, spec: EngineSpec, target: Target) -> bool:
        engine = engines.named(spec.name)
        if self.format == FileFormat.ONNX:
            return engine.recipe(target) != recipes.TORCH
        return engine.own_format == self.format

    @property
    def usual_reader(self) -> str:
        names = (name for name in engines.DEFAULTS if engines.named(name).own_format == self.format)
        return next(names, "ort")

    def why_unread(self) -> str:
        """For when no engine of the sweep reads it."""
        return (
            f"{self.file} is {self.format.described}, which no engine of this sweep reads. "
            f"Add {self.usual_reader} to --engine"
        )

    def record(self) -> VariantRecord:
        return VariantRecord(self.file, self.format, self.hash, self.manifest)

    def notes(self, calibrated: bool) -> list[str]:
        return [f"{self.title}: {note}" for note in self.manifest.notes]


class LocalVariant(VariantArtifacts):
    """Read from the user's file, through the cache."""

    def __init__(self, context: Context, original: ModelArtifacts, variant: Variant) -> None:
        super().__init__(original, variant.label, str(variant.file), variant.format)
        self._context, self._variant = context, variant
        try:
            with self._naming_the_variant():
                self._content, self._form = self._survey()
        except OSError as error:
            raise UsageError(f"{variant}: {error.strerror}. Check {error.filename}") from error

    @abstractmethod
    def _survey(self) -> tuple[str, StoredForm]:
        """A hash of all that it reads, and how it holds its numbers."""

    @abstractmethod
    def _write(self, folder: Path) -> Manifest: ...

    @property
    def precision(self) -> Precision:
        return self._form.own_precision

    @property
    def exported(self) -> Artifact:
        def make(folder: Path) -> Manifest:
            self._context.progress.step(f"reading {self.file}")
            with self._naming_the_variant():
                return self._write(folder)

        def get() -> Artifact:
            made_from = {
                "variant": self._content,
                "form": self._form,
                "of": self._original.hash,
                "as": digest(self._original.manifest),
                "tools": exporting.tool_versions(),
            }
            return self._context.cache.get(MODELS, self.short_name, made_from, make)

        return self._once("model", get)

    def _wanted_outputs(self) -> list[Port]:
        model, folder = self._original.manifest, self._original.exported.folder
        return self._context.helper.call(variant_ports.original_outputs, model, folder)

    def _native_manifest(self, file: OwnFile) -> Manifest:
        model = self._original.manifest
        return variant_ports.native_manifest(model, self._wanted_outputs(), file, self._form)

    @contextlib.contextmanager
    def _naming_the_variant(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            text = str(error).removeprefix(f"{self.file}: ").removeprefix("the file: ")
            if text.startswith(f"{self.file} "):
                text = f"it{text.removeprefix(self.file)}"
            raise UsageError(f"{self._variant}: {text}") from error


class _OnnxVariant(LocalVariant):
    def _survey(self) -> tuple[str, StoredForm]:
        survey = self._context.helper.call(worker_calls.survey, self._variant.file, None)
        return survey.hash, survey.form

    def _write(self, folder: Path) -> Manifest:
        return self._context.helper.call(
            worker_calls.import_variant,
            self._variant.file,
            self._original.manifest,
            self._wanted_outputs(),
            folder,
        )


class _IrVariant(LocalVariant):
    def _survey(self) -> tuple[str, StoredForm]:
        file = self._variant.file
        self._ir = openvino_ir.read(file)
        content = digest([file_hash(file), file_hash(openvino_ir.weights_of(file))])
        return content, known(self._ir.form)

    def _write(self, folder: Path) -> Manifest:
        file, copy = self._variant.file, folder / self.format.file_name
        manifest = self._native_manifest(self._ir)
        shutil.copyfile(file, copy)
        shutil.copyfile(openvino_ir.weights_of(file), openvino_ir.weights_of(copy))
        return manifest


class _PlanVariant(LocalVariant):
    """Only its engine can read a plan, and only on the GPU that it was built for."""

    def _survey(self) -> tuple[str, StoredForm]:
        self._found = self._described()
        stated = self._found.form if isinstance(self._found, OwnFile) else None
        return file_hash(self._variant.file), stated or self._form_by_label()

    def _described(self) -> OwnFile | InferBenchError:
        request, machine = self._context.request, self._context.machine
        found: OwnFile | InferBenchError = Unsupported(super().why_unread())
        for spec in request.engines or map(EngineSpec, engines.DEFAULTS):
            engine = engines.named(spec.name)
            if engine.own_format != self.format or not engine.file_reader:
                continue
            for target in targets(spec, request.devices, [Precision.FP32], machine):
                try:
                    with Worker.spawn(spec.python) as worker:
                        file = self._variant.file
                        return worker.call(read_own_file, engine.file_reader, file, target)
                except (Unsupported, WorkerFailure) as error:
                    found = error
        return found

    def why_unread(self) -> str:
        return super().why_unread() if isinstance(self._found, OwnFile) else str(self._found)

    def _form_by_label(self) -> StoredForm:
        named = next((each for each in Precision if each in self.label.lower()), None)
        listed = f"{named.upper()}, as its label says" if named else "FP32"
        advice = "" if named else ", or put fp16 or int8 in its label"
        note = (
            f"the plan does not tell its precision, and is listed as {listed}. "
            f"Build it with trtexec --profilingVerbosity=detailed{advice}"
        )
        return StoredForm(named or Precision.FP32, note=note)

    @property
    def exported(self) -> Artifact:
        if isinstance(self._found, InferBenchError):
            raise self._found
        return super().exported

    def _write(self, folder: Path) -> Manifest:
        assert isinstance(self._found, OwnFile)
        manifest = self._native_manifest(self._found)
        shutil.copyfile(self._variant.file, folder / self.format.file_name)
        return manifest


def local_variant(context: Context, original: ModelArtifacts, variant: Variant) -> LocalVariant:
    if variant.format == FileFormat.ONNX:
        return _OnnxVariant(context, original, variant)
    if variant.format == FileFormat.IR:
        return _IrVariant(context, original, variant)
    return _PlanVariant(context, original, variant)
