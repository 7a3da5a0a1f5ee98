"""Taking paths out of what a graph says of itself, such as its exporter's stack traces."""

from collections.abc import Iterator
from typing import Any

import onnx

from infer_bench.models import graphs
from infer_bench.models.metadata import TOKENIZER_KEY
from infer_bench.system.privacy import PathShortener


def shorten_paths(model: onnx.ModelProto) -> bool:
    """Whether it had any. A graph that has none keeps its bytes, and so its hash."""
    shortener, changed = PathShortener(relative=False), False
    for part in _described(model):
        entries = (entry for entry in part.metadata_props if entry.key != TOKENIZER_KEY)
        for holder, field in [(part, "doc_string"), *((entry, "value") for entry in entries)]:
            text = getattr(holder, field)  # bytes, if it is no UTF-8
            if isinstance(text, str) and (short := shortener.text(text)) != text:
                setattr(holder, field, short)
                changed = True
    return changed


def _described(model: onnx.ModelProto) -> Iterator[Any]:
    nodes = [node for body in (model.graph, *model.functions) for node in graphs.all_nodes(body)]
    yield from (model, *model.functions, *nodes)
    for graph in (model.graph, *(inner for node in nodes for inner in graphs.subgraphs(node))):
        yield from (graph, *graph.input, *graph.output, *graph.value_info, *graph.initializer)
