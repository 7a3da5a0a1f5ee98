"""A model's graphs at the earlier opsets that some runtimes need. See quantize/lowering.py."""

from pathlib import Path

from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.core.serialization import digest
from infer_bench.harness.context import Context
from infer_bench.harness.model_artifacts import ModelArtifacts
from infer_bench.models import recipes
from infer_bench.quantize import worker_calls
from infer_bench.store.cache import MODELS, Artifact


def source_of(model: ModelArtifacts, recipe: str) -> Artifact:
    """The runtimes that need a lowered graph make FP16 from FP32 themselves."""
    return model.source(recipes.FP32 if recipe == recipes.FP16 else recipe)[0]


def role(source: Artifact, opset: int) -> str:
    """Its name in a bundle."""
    return f"opset{opset}-{_graph_hash(source)}"


def make(context: Context, source: Artifact, opset: int) -> Artifact:
    name = f"{source.folder.name.rpartition('-')[0]}-opset{opset}"
    made_from = {
        "source": _graph_hash(source),
        "opset": opset,
        "revision": recipes.LOWERING_REVISION,
    }

    def write(folder: Path) -> None:
        context.progress.step(f"making {name}")
        context.helper.call(worker_calls.lower, source.folder / GRAPH_FILE, opset, folder)

    return context.cache.get(MODELS, name, made_from, write)


def _graph_hash(source: Artifact) -> str:
    """Not the artifact's, which a bundle changes by leaving out the PyTorch file."""
    return digest({k: v for k, v in source.files.items() if k.startswith(GRAPH_FILE)})
