"""Classifiers from scikit-learn's exporter and its kin, which name their classes in the graph."""

import json
from dataclasses import replace

import onnx
from onnx import numpy_helper

from infer_bench.core.errors import UsageError
from infer_bench.models import graphs, signature
from infer_bench.models.makers.description import Description

_NAMES_KEY = "infer_bench.class_names"


def to_scores(model: onnx.ModelProto, name: str) -> None:
    """Leave only outputs of numbers, and keep the classes' names for `read`."""
    graph = model.graph
    names = _names_in(graph)
    if names != [str(number) for number in range(len(names))]:
        model.metadata_props.add(key=_NAMES_KEY, value=json.dumps(names))
    _unzip_maps(graph)
    texts = [v for v in graph.output if v.type.tensor_type.elem_type == onnx.TensorProto.STRING]
    if texts and len(texts) == len(graph.output):
        for value in signature.real_inputs(graph):
            signature.declared_sizes(value, name)  # an input of text is the first thing to mend
        raise UsageError(
            f"{name}: its output '{texts[0].name}' is text, which cannot be scored. Export it with "
            "its probabilities too"
        )
    if texts:
        graphs.remove_where(graph.output, lambda value: value in texts)
        needed = graphs.drop_unused_nodes(graph)  # other runtimes lack those that made the text
        graphs.remove_where(graph.initializer, lambda tensor: tensor.name not in needed)


def read(model: onnx.ModelProto, known: Description) -> Description:
    stated = [entry.value for entry in model.metadata_props if entry.key == _NAMES_KEY]
    return replace(known, labels=known.labels or tuple(json.loads(stated[0]))) if stated else known


def _names_in(graph: onnx.GraphProto) -> list[str]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in (node for node in graph.node if node.domain == "ai.onnx.ml"):
        for each in (each for each in node.attribute if each.name.startswith("classlabels_")):
            texts = [text.decode(errors="replace") for text in each.strings]
            return texts or [*map(str, each.ints)]
        picks_classes = node.op_type == "ArrayFeatureExtractor" and node.input[0] == "classes"
        if picks_classes and "classes" in constants:
            return [*map(str, numpy_helper.to_array(constants["classes"]).ravel())]
    return []


def _unzip_maps(graph: onnx.GraphProto) -> None:
    """scikit-learn's exporter wraps class scores in a list of dicts. Give the scores instead."""
    outputs = {value.name: value for value in graph.output}
    for node in graph.node:
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            node.op_type, node.domain = "Identity", ""
            node.ClearField("attribute")
            scores = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
            outputs[node.output[0]].type.CopyFrom(scores)
