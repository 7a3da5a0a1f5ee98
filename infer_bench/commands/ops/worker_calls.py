"""Tasks that the coordinator sends to a worker. Each imports ONNX only when it runs."""

from pathlib import Path

from infer_bench.commands.ops.cases.case import Layers
from infer_bench.core.manifest import Manifest


def survey_layers(graph: Path, model: Manifest, batch: int) -> list[Layers]:
    from infer_bench.commands.ops.cases import layers

    return layers.survey(graph, model, batch)
