"""From what `--model` names to its exported artifact in the cache."""

from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from infer_bench.config.source import Shapes, Source, Survey
from infer_bench.core.errors import NotBuilt, one_line
from infer_bench.core.manifest import Manifest
from infer_bench.data.folders import kind_of, mnist_files
from infer_bench.harness.context import Context
from infer_bench.models import hf_files, hub, worker_calls
from infer_bench.store.cache import MODELS, Artifact
from infer_bench.store.files import file_hash
from infer_bench.workers.worker import WorkerFailure

_REVISION = 4  # of what this package makes from the same model
_HUB_PATIENCE_S = 15


@cache
def tool_versions(*packages: str) -> dict[str, Any]:
    found = {name: metadata.version(name) for name in packages or ("onnx", "onnxruntime")}
    return found | {"revision": _REVISION}


def export(
    context: Context, source: Source, shapes: Shapes, survey: Survey | None, name: str
) -> Artifact:
    def cached(made_from: dict[str, Any], write: Callable[[Path], Manifest]) -> Artifact:
        def make(folder: Path) -> Manifest:
            context.progress.step(f"exporting {source.name}")
            return write(folder)

        return context.cache.get(MODELS, name, made_from, make, Manifest)

    call = context.helper.call
    if survey:
        hints = survey.hints  # whole: a file of one sample has no axis that counts samples
        key = {"file": survey.hash, "shapes": shapes, "data": hints, "tools": tool_versions()}
        file = Path(source.target)
        return cached(
            key, lambda to: call(worker_calls.import_file, file, source.name, shapes, hints, to)
        )

    tools = tool_versions("torch", "timm", "torchvision", "onnxscript")
    if source.kind == "hf":
        context.progress.step(f"fetching {source.name}")
        files = call(hf_files.locate, source, not context.cache.look_only)
        if not files:
            raise NotBuilt(name)
        tools = tools | tool_versions("transformers", "tokenizers")
        key = {"model": files.hash, "weights": files.weights, "shapes": shapes, "tools": tools}
        return cached(key, lambda to: call(worker_calls.export_hf, source, files, shapes, to))

    key = {"model": f"{source.kind}:{source.target}", "shapes": shapes, "tools": tools}
    pretrained = mnist = None
    if source.kind == "pt2":
        key["model"] = file_hash(Path(source.target))
    elif source.is_code:
        context.progress.step(f"loading {source.name}")
        key["model"] = call(worker_calls.fingerprint, source, shapes)
    elif source.weights:
        key |= {"weights": file_hash(source.weights), "name": source.name}
        key["weights_key"] = source.weights_key or ""
    elif source.target == "lenet5":
        mnist, key["weights"] = _training_digits(context)
    elif source.kind != "own":
        key["weights"] = "pretrained"
        # An untrained export never stands in for weights that have since come within reach.
        if not context.cache.find(MODELS, name, key, Manifest) and not (
            pretrained := _fetch(context, source)
        ):
            # Someone else's export: its pickle cannot be made again, and its graph still serves.
            if not context.cache.look_only and (graph := context.cache.find_graph(name, key)):
                context.progress.say(f"{source.name}: using the pretrained graph in {graph.folder}")
                return graph
            key["weights"] = "untrained"
            if not context.cache.look_only:
                context.progress.say(f"{source.name}: going on untrained")
    return cached(key, lambda to: call(worker_calls.export, source, shapes, pretrained, mnist, to))


def _training_digits(context: Context) -> tuple[Path | None, str | list[str]]:
    data = context.request.data.data
    files = mnist_files(data, "train") if data and kind_of(data) == "mnist" else None
    # With no test part, the training part is evaluated, and so must not be learnt.
    if data and files and mnist_files(data, "t10k"):
        return data, [file_hash(file) for file in files]
    return None, "shipped digits"


def _fetch(context: Context, source: Source) -> Path | None:
    if context.cache.look_only:
        return None
    context.progress.step(f"fetching the weights of {source.name}")
    address = context.helper.call(hub.locate, source)
    try:
        if context.helper.call_within(_HUB_PATIENCE_S, hub.reachable, address):
            return context.helper.call(hub.download, address)
        reason = "none are published"
    except WorkerFailure as error:
        reason = one_line(error, 80)
    context.progress.say(f"{source.name}: no pretrained weights ({reason})")
    return None
