"""Tasks that the coordinator sends to a worker. Each imports ONNX or PyTorch only when it runs."""

from pathlib import Path

from infer_bench.config.source import Shapes, Source, Survey
from infer_bench.core.manifest import Manifest
from infer_bench.models.recipes import Int8Choices


def survey(file: Path, arrays: Path | None) -> Survey:
    from infer_bench.models import onnx_file

    return onnx_file.survey(file, arrays)


def fingerprint(source: Source, shapes: Shapes, hints: list[Shapes]) -> str:
    from infer_bench.models import export

    return export.fingerprint(source, shapes, hints)


def sample_ranks(source: Source) -> dict[str, int]:
    from infer_bench.models import networks

    return networks.sample_ranks(source)


def save_rescued(
    graph: Path, model: Manifest, choices: Int8Choices, assumed: bool, file: Path
) -> None:
    from infer_bench.models import metadata

    metadata.save_rescued(graph, model, choices, assumed, file)
