"""The steps that bring a user's model into the pipeline. Each imports ONNX only when it runs."""

import shutil
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

from infer_bench.config.source import Shapes, Source
from infer_bench.core.artifact import Format
from infer_bench.core.errors import NotInstalled
from infer_bench.core.manifest import Manifest
from infer_bench.core.ports import OwnFile
from infer_bench.core.precision import StoredForm
from infer_bench.core.step import Step, StepJob
from infer_bench.models.hf_files import Files, is_timm, read_config

_EXPORTERS = ("torch", "timm", "torchvision", "onnxscript")


@cache
def tool_versions(*packages: str) -> str:
    """A package that is missing is left to the step's own import, which says how to get it."""
    found = (each for name in packages for each in islice(metadata.distributions(name=name), 1))
    return ", ".join(f"{each.name} {each.version}" for each in found)


def required_versions(*packages: str, fix: str) -> str:
    """As `tool_versions`, for the packages of an extra."""
    if missing := [name for name in packages if not tool_versions(name)]:
        raise NotInstalled(f"{missing[0]} is not installed. {fix}")
    return tool_versions(*packages)


class OnnxStep(Step):
    """A built-in step, whose result depends on the versions of the packages in `tools`."""

    tools: tuple[str, ...] = ("onnx", "onnxruntime")
    shares_worker = True

    def version(self) -> str:
        return tool_versions(*self.tools)


@dataclass
class Export(OnnxStep):
    """A first step. It gives the model's manifest, which is kept with the artifact."""

    identity: dict[str, Any]  # what tells this model from any other: hashes, never paths

    name = "export"
    revision = 3
    takes = None

    def depends_on(self, model: Manifest | None) -> dict[str, Any]:
        return self.identity


@dataclass
class ImportOnnx(Export):
    source: Source
    shapes: Shapes
    hints: list[Shapes]

    def run(self, job: StepJob, folder: Path) -> Manifest:
        from infer_bench.models.onnx_file import import_file

        file = Path(self.source.target)
        return import_file(file, self.source.name, self.shapes, self.hints, folder)


@dataclass
class ExportModule(Export):
    source: Source
    shapes: Shapes
    hints: list[Shapes]
    pretrained: Path | None = None
    mnist: Path | None = None

    tools = _EXPORTERS

    def run(self, job: StepJob, folder: Path) -> Manifest:
        from infer_bench.models.export import export

        return export(self.source, self.shapes, self.pretrained, self.mnist, folder, self.hints)


@dataclass
class ExportHuggingFace(Export):
    source: Source
    shapes: Shapes
    files: Files

    tools = (*_EXPORTERS, "transformers", "tokenizers")

    def run(self, job: StepJob, folder: Path) -> Manifest:
        from infer_bench.models import export, networks

        if is_timm(read_config(self.files.folder, self.source.name)):
            network = networks.of_timm_folder(self.files, self.source, self.shapes)
            return export.export_network(network, self.source, folder)
        from infer_bench.models import hf_network

        network = hf_network.build(self.files, self.source.name, self.shapes)
        manifest = export.export_network(network, self.source, folder, network.shapes_to_try)
        return replace(manifest, slow_imports=(type(network.module.model).__module__,))


@dataclass
class ImportVariant(Export):
    file: Path
    original: Manifest
    original_folder: Path
    form: StoredForm
    own_file: OwnFile | None  # None for ONNX
    gives: Format

    name = "variant"

    def run(self, job: StepJob, folder: Path) -> Manifest:
        from infer_bench.models import variant_ports

        outputs = variant_ports.original_outputs(self.original, self.original_folder)
        if not self.own_file:
            from infer_bench.models.onnx_variant import import_variant

            return import_variant(self.file, self.original, outputs, folder)
        manifest = variant_ports.native_manifest(self.original, outputs, self.own_file, self.form)
        copy_with_companions(self.gives, self.file, folder / self.gives.file)
        return manifest


def copy_with_companions(kind: Format, file: Path, target: Path) -> None:
    for each, copy in zip(kind.files_of(file), kind.files_of(target), strict=True):
        shutil.copyfile(each, copy)
