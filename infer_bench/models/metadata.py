"""What a graph says about itself, so that a copy of the file still knows it. It is untrusted."""

import json
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from infer_bench.config.source import Shapes
from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.manifest import TOKENIZER_FILE, Manifest, Preprocess
from infer_bench.core.serialization import dumps, file_hash, from_plain
from infer_bench.core.task import HEADS, INTERPOLATIONS, RESIZES, TaskKind
from infer_bench.models import graphs
from infer_bench.models.recipes import METHODS, Int8Choices
from infer_bench.standalone.task_runner.answers import SIMILARITIES
from infer_bench.system.privacy import PathShortener

KEY = "infer_bench"
TOKENIZER_KEY = "infer_bench.tokenizer"
_NARROWEST_CROP = 0.01  # a picture is enlarged by its inverse


@dataclass(frozen=True)
class OnnxMetadata:
    weights: str = "the ONNX file"
    preprocess: Preprocess | None = None
    preprocess_assumed: bool = True
    labels: tuple[str, ...] = ()
    int8: Int8Choices | None = None  # what a rescue chose
    head: str | None = None  # the name of a detector's head, never a function to call
    # If items keep their own sizes: the shapes of a usual one, and of any others to try it on.
    own_shapes: tuple[Shapes, ...] = ()
    pad_id: int = 0
    problem: TaskKind | None = None  # this and the rest are as in Manifest
    prompts: dict[str, str] = field(default_factory=dict)
    similarity: str = "cosine"
    reduces_labels: bool = False


def read(model: onnx.ModelProto) -> OnnxMetadata:
    text = {entry.key: entry.value for entry in model.metadata_props}.get(KEY, "{}")
    try:
        stated: OnnxMetadata = from_plain(OnnxMetadata, json.loads(text))
        if stated.preprocess:
            _check_preprocess(stated.preprocess)
        if stated.head not in (None, *HEADS):
            raise ValueError(f"the head '{stated.head}' is unknown")
        if stated.similarity not in SIMILARITIES:
            raise ValueError(f"the similarity '{stated.similarity}' is unknown")
        if stated.int8:
            _check_choices(stated.int8, model.graph)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(
            f"its '{KEY}' metadata cannot be used ({one_line(error, 200)}). "
            "Make the file again, or remove that entry"
        ) from error
    return stated


def move_tokenizer(model: onnx.ModelProto, folder: Path) -> str | None:
    """Move it from the graph into a file, so that no engine's size counts it. Return its hash."""
    for entry in model.metadata_props:
        if entry.key == TOKENIZER_KEY:
            (folder / TOKENIZER_FILE).write_text(entry.value, encoding="utf-8")
            model.metadata_props.remove(entry)
            return file_hash(folder / TOKENIZER_FILE)
    return None


def save_rescued(
    graph: Path, model: Manifest, choices: Int8Choices, assumed: bool, file: Path
) -> None:
    """The worker task that writes the FP32 graph with all that a sweep of it needs."""
    rescued = graphs.read(graph)
    stated = OnnxMetadata(
        *(model.weights, model.preprocess, assumed, model.labels, choices, model.head),
        own_shapes=({spec.name: spec.shape for spec in model.inputs},) if model.open_sizes else (),
        pad_id=max(spec.pad_value or 0 for spec in model.inputs),
        problem=model.problem,
        prompts=model.prompts,
        similarity=model.similarity,
        reduces_labels=model.reduces_labels,
    )
    others = {entry.key: entry.value for entry in rescued.metadata_props}
    if model.tokenizer:
        others[TOKENIZER_KEY] = graph.with_name(TOKENIZER_FILE).read_text(encoding="utf-8")
    onnx.helper.set_model_props(rescued, others | {KEY: dumps(stated)})
    # Written aside first, so that a full disk leaves no half of a model.
    with tempfile.TemporaryDirectory(prefix=".", dir=file.parent) as draft:
        graphs.write(rescued, Path(draft), file.name)
        for part in sorted(Path(draft).iterdir(), reverse=True):
            part.rename(file.with_name(part.name))


def _check_preprocess(given: Preprocess) -> None:
    numbers = (given.crop, given.scale, *given.mean, *given.std)
    sound = (
        given.resize in RESIZES
        and given.interpolation in (*INTERPOLATIONS, "box", "hamming")
        and given.channels in ("rgb", "bgr")
        and all(map(math.isfinite, numbers))
        and {len(given.mean), len(given.std)} <= {1, 3}
        and given.crop >= _NARROWEST_CROP
        and given.scale > 0
        and 0 not in given.std
    )
    if not sound:
        raise ValueError(f"there is no such preprocessing: {given}")


def _check_choices(choices: Int8Choices, graph: onnx.GraphProto) -> None:
    if choices.method not in METHODS:
        raise ValueError(f"the calibration method '{choices.method}' is unknown")
    if missing := set(choices.in_float) - graphs.made(graph):
        raise ValueError(f"it keeps '{min(missing)}' in float, and the graph has no such tensor")


def shorten_paths(model: onnx.ModelProto) -> bool:
    """Return whether it had any. A graph that has none keeps its bytes, and so its hash."""
    shortener, changed = PathShortener(relative=False), False
    for part in _described(model):
        entries = (entry for entry in part.metadata_props if entry.key != TOKENIZER_KEY)
        for holder, key in [(part, "doc_string"), *((entry, "value") for entry in entries)]:
            text = getattr(holder, key)  # bytes, if it is no UTF-8
            if isinstance(text, str) and (short := shortener.text(text)) != text:
                setattr(holder, key, short)
                changed = True
    return changed


def _described(model: onnx.ModelProto) -> Iterator[Any]:
    nodes = [node for body in (model.graph, *model.functions) for node in graphs.all_nodes(body)]
    yield from (model, *model.functions, *nodes)
    for graph in (model.graph, *(inner for node in nodes for inner in graphs.subgraphs(node))):
        yield from (graph, *graph.input, *graph.output, *graph.value_info, *graph.initializer)
