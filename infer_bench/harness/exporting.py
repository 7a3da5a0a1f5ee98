"""The export of what `--model` names, through the cache."""

from pathlib import Path

from infer_bench.config.source import Shapes, Source, Survey, keeps_sizes
from infer_bench.core.artifact import Artifact
from infer_bench.core.errors import NotBuilt, one_line
from infer_bench.core.serialization import file_hash
from infer_bench.core.step import Step
from infer_bench.data.folders import kind_of, mnist_files
from infer_bench.harness.context import Context
from infer_bench.models import hf_files, hub, worker_calls
from infer_bench.models.steps import ExportHuggingFace, ExportModule, ImportOnnx
from infer_bench.pipeline.runner import Link
from infer_bench.workers.worker import WorkerFailure

_HUB_TIMEOUT_S = 15


def export(
    context: Context,
    source: Source,
    shapes: Shapes,
    survey: Survey | None,
    hints: list[Shapes],
    name: str,
) -> Artifact:
    def link(step: Step) -> Link:
        return Link(step, name, f"exporting {source.name}")

    pipeline, look_only = context.pipeline, context.cache.look_only
    if survey:
        identity = {"file": survey.hash, "shapes": shapes, "data": hints}
        return pipeline.get(link(ImportOnnx(identity, source, shapes, hints)))

    if source.kind == "hf":
        context.progress.step(f"fetching {source.name}")
        files = context.helper.call(hf_files.locate, source, not look_only)
        if not files:
            raise NotBuilt(name)
        identity = {"model": files.hash, "weights": files.weights, "shapes": shapes}
        return pipeline.get(link(ExportHuggingFace(identity, source, shapes, files)))

    hints = hints if keeps_sizes(shapes) else []
    identity = {"model": f"{source.kind}:{source.target}", "shapes": shapes, "data": hints}
    step = ExportModule(identity, source, shapes, hints)
    if source.kind == "pt2":
        step.identity["model"] = file_hash(Path(source.target))
    elif source.is_code:
        context.progress.step(f"loading {source.name}")
        step.identity["model"] = context.helper.call(
            worker_calls.fingerprint, source, shapes, hints
        )
    elif source.weights:
        step.identity |= {"weights": file_hash(source.weights), "name": source.name}
        step.identity["weights_key"] = source.weights_key or ""
    elif source.target == "lenet5":
        step.mnist, step.identity["weights"] = _training_digits(context)
    elif source.kind != "own":
        step.identity["weights"] = "pretrained"
        # An untrained export never stands in for weights that have since come within reach.
        if found := pipeline.find(link(step)):
            return found
        step.pretrained = _fetch(context, source)
        if not step.pretrained:
            # Someone else's export: its pickle cannot be made again, and its graph still serves.
            if not look_only and (
                graph := context.cache.find_graph(name, pipeline.key(link(step)))
            ):
                context.progress.say(f"{source.name}: using the pretrained graph in {graph.folder}")
                return graph
            step.identity["weights"] = "untrained"
            if not look_only:
                context.progress.say(f"{source.name}: going on untrained")
    return pipeline.get(link(step))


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
        if context.helper.call_within(_HUB_TIMEOUT_S, hub.reachable, address):
            return context.helper.call(hub.download, address)
        reason = "none are published"
    except WorkerFailure as error:
        reason = one_line(error, 80)
    context.progress.say(f"{source.name}: no pretrained weights ({reason})")
    return None
