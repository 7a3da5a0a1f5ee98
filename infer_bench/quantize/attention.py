"""Replace each block of self-attention by ONNX Runtime's one operator for it.

Its own optimiser knows a list of spellings, and `transformers` 5 exports none of them. Here a block
is found by its softmax, and is replaced only if the operator gives the block's own output.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_bench.core.drift import snr_db
from infer_bench.core.manifest import Input, Manifest
from infer_bench.data.synthetic import synthetic_batch
from infer_bench.models import graphs, signature
from infer_bench.models.names import Names
from infer_bench.models.ort_session import plain_session, quiet_session

_DOMAIN = "com.microsoft"
_BETWEEN = ("Reshape", "Transpose", "Mul", "Div", "Add", "Where", "Cast", "Identity", "IsNaN")
_SAME_DB = 80
_LENGTHS = (300, 60)  # the first that the model takes. A long text shows a sliding window


@dataclass(frozen=True)
class _Block:
    tokens: str  # its input
    weights: np.ndarray  # of queries, keys and values, side by side
    biases: np.ndarray
    probabilities: str
    last: onnx.NodeProto


def fuse(model: onnx.ModelProto, manifest: Manifest, scratch: Path) -> int:
    """Return the number of blocks that were replaced."""
    graph, blocks = model.graph, [*_blocks(model.graph)]
    mask = next((spec for spec in manifest.inputs if signature.is_mask(spec)), None)
    if not blocks or not mask or len(mask.shape) != 1:
        return 0
    values, names = _probe(model, manifest, mask, blocks, scratch), Names(graph)
    as_int32 = names.new(f"{mask.name}/int32")
    fused = {}
    for block in (block for block in blocks if values[block.probabilities].ndim == 4):
        heads, (output,) = values[block.probabilities].shape[1], block.last.output
        if _gives_the_same(block, heads, values, values[mask.name]):
            weights = names.constant(f"{output}/weights", block.weights)
            biases = names.constant(f"{output}/biases", block.biases)
            inputs = [block.tokens, weights, biases, as_int32]
            fused[output] = _attention(inputs, output, block.last.name, heads)
    if fused:
        cast = helper.make_node(
            "Cast", [mask.name], [as_int32], as_int32, to=onnx.TensorProto.INT32
        )
        nodes = [cast, *(fused.get(node.output[0], node) for node in graph.node)]
        graphs.set_nodes(graph, _needed(nodes, graph))
        graphs.drop_unread(graph)
        if all(opset.domain != _DOMAIN for opset in model.opset_import):
            model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    return len(fused)


def respell_gelus(graph: onnx.GraphProto) -> None:
    """The runtime fuses x · (1 + erf) · 0.5, but not PyTorch's x · (0.5 · (1 + erf))."""
    readers, constants = graphs.readers(graph), graphs.constants(graph)
    for erf in (node for node in graph.node if node.op_type == "Erf"):
        chain = [erf]
        while len(chain) < 4 and len(following := readers.get(chain[-1].output[0], [])) == 1:
            chain += following
        if [node.op_type for node in chain] == ["Erf", "Add", "Mul", "Mul"]:
            _, total, halving, last = chain
            halves = [name for name in halving.input if name in constants]
            others = [name for name in last.input if name != halving.output[0]]
            if halves and others and all(value.name != halving.output[0] for value in graph.output):
                halving.input[:] = [others[0], total.output[0]]
                last.input[:] = [halving.output[0], halves[0]]
    graphs.sort_nodes(graph)


def _blocks(graph: onnx.GraphProto) -> Iterator[_Block]:
    makers, readers, constants = (
        graphs.makers(graph),
        graphs.readers(graph),
        graphs.constants(graph),
    )

    def product_before(name: str) -> onnx.NodeProto | None:
        waiting = [name]
        for each in waiting:
            if (node := makers.get(each)) and node.op_type == "MatMul":
                return node
            if node and node.op_type in _BETWEEN:
                waiting += (name for name in node.input if name not in waiting)
        return None

    def next_one(operator: str, name: str) -> onnx.NodeProto | None:
        while following := [n for n in readers.get(name, []) if n.op_type != "Shape"]:
            if following[-1].op_type == operator:
                return following[-1]
            name = following[-1].output[0] if following[-1].op_type in _BETWEEN else ""
        return None

    def parameters(layer: onnx.NodeProto) -> list[np.ndarray]:
        weight = numpy_helper.to_array(constants[layer.input[1]])
        sums = (node for node in readers[layer.output[0]] if node.op_type == "Add")
        bias = next((constants[n] for node in sums for n in node.input if n in constants), None)
        return [weight, numpy_helper.to_array(bias) if bias else np.zeros_like(weight[0])]

    for softmax in (node for node in graph.node if node.op_type == "Softmax"):
        scores, mixing = product_before(softmax.input[0]), next_one("MatMul", softmax.output[0])
        if not scores or not mixing or not (last := next_one("Reshape", mixing.output[0])):
            continue
        found = map(product_before, [*scores.input, mixing.input[1]])
        layers = [layer for layer in found if layer and layer.input[1] in constants]
        if len(layers) == 3 and len({layer.input[0] for layer in layers}) == 1:
            weights, biases = zip(*map(parameters, layers), strict=True)
            if {w.shape[1:] for w in weights} == {b.shape for b in biases} == {biases[0].shape}:
                joined = np.hstack(weights), np.hstack(biases)
                yield _Block(layers[0].input[0], *joined, softmax.output[0], last)


def _probe(
    model: onnx.ModelProto, manifest: Manifest, mask: Input, blocks: list[_Block], scratch: Path
) -> dict[str, np.ndarray]:
    """The blocks' tensors on made-up tokens, of which the last third is padding."""
    wanted = [name for b in blocks for name in (b.tokens, b.probabilities, b.last.output[0])]
    graph, own = model.graph, len(model.graph.output)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        added = set(wanted) - {value.name for value in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
        session = quiet_session(graphs.write_copy(model, Path(folder)))
        del graph.output[own:]

        def run(specs: list[Input]) -> dict[str, np.ndarray]:
            feed = synthetic_batch(specs, manifest.fixed_batch or 1)
            feed[mask.name][..., -(feed[mask.name].shape[-1] // 3) :] = 0
            return feed | dict(zip(wanted, session.run(wanted, feed), strict=True))

        for length in _LENGTHS:
            with contextlib.suppress(Exception):
                sizes = dict.fromkeys(manifest.open_sizes, length)
                return run([spec.with_sizes(sizes) for spec in manifest.inputs])
        return run([*manifest.inputs])


def _gives_the_same(
    block: _Block, heads: int, values: dict[str, np.ndarray], mask: np.ndarray
) -> bool:
    feed = {
        "x": values[block.tokens],
        "w": block.weights,
        "b": block.biases,
        "m": mask.astype("i4"),
    }
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for name, array in feed.items()
    ]
    nodes = [_attention([*feed], "y", "alone", heads)]
    alone = helper.make_model(
        helper.make_graph(nodes, "alone", inputs, [onnx.ValueInfoProto(name="y")]),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 13), helper.make_opsetid(_DOMAIN, 1)],
    )
    expected = values[block.last.output[0]]
    with contextlib.suppress(Exception):  # the operator refuses these shapes
        (got,) = plain_session(alone.SerializeToString()).run(None, feed)
        return got.shape == expected.shape and snr_db(expected, got) > _SAME_DB
    return False


def _attention(inputs: list[str], output: str, name: str, heads: int) -> onnx.NodeProto:
    return helper.make_node("Attention", inputs, [output], name, domain=_DOMAIN, num_heads=heads)


def _needed(nodes: list[onnx.NodeProto], graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    read, kept = {value.name for value in graph.output}, []
    for node in reversed(nodes):
        if read.intersection(node.output):
            kept.append(node)
            read.update(graphs.reads(node))
    return kept[::-1]
