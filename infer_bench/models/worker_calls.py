"""Tasks that the coordinator sends to a worker. Each imports ONNX or PyTorch only when it runs."""

from pathlib import Path

from infer_bench.config.source import Shapes, Source, Survey
from infer_bench.core.manifest import Manifest, Port
from infer_bench.models.hf_files import Files
from infer_bench.models.recipes import Int8Choices


def survey(file: Path, arrays: Path | None) -> Survey:
    from infer_bench.models import onnx_file

    return onnx_file.survey(file, arrays)


def import_file(file: Path, name: str, shapes: Shapes, hints: Shapes, folder: Path) -> Manifest:
    from infer_bench.models import onnx_file

    return onnx_file.import_file(file, name, shapes, hints, folder)


def import_variant(file: Path, original: Manifest, wanted: list[Port], folder: Path) -> Manifest:
    from infer_bench.models import onnx_variant

    return onnx_variant.import_variant(file, original, wanted, folder)


def fingerprint(source: Source, shapes: Shapes) -> str:
    from infer_bench.models import export

    return export.fingerprint(source, shapes)


def export(
    source: Source, shapes: Shapes, pretrained: Path | None, mnist: Path | None, folder: Path
) -> Manifest:
    from infer_bench.models import export

    return export.export(source, shapes, pretrained, mnist, folder)


def export_hf(source: Source, files: Files, shapes: Shapes, folder: Path) -> Manifest:
    from infer_bench.models import export, hf_network

    return export.export_network(hf_network.build(files, source.name, shapes), source, folder)


def save_rescued(
    graph: Path, model: Manifest, choices: Int8Choices, assumed: bool, file: Path
) -> None:
    from infer_bench.models import metadata

    metadata.save_rescued(graph, model, choices, assumed, file)
