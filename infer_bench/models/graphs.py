"""Reading, writing and walking ONNX graphs."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import external_data_helper, version_converter

from infer_bench.core.errors import Unsupported, UsageError, one_line
from infer_bench.core.manifest import GRAPH_FILE

ONNX_DOMAINS = ("", "ai.onnx")
MULTIPLYING = ("Conv", "ConvTranspose", "Gemm", "MatMul")
ROUNDING = ("QuantizeLinear", "DequantizeLinear")
_ATTENTION = ("Softmax", "Attention", "MultiHeadAttention")
READS_ONLY_SIZES = ("Shape", "Size")
KEEPS_VALUES = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose")
# Protobuf cannot hold 2 GB, and the tools need some room.
LARGE_BYTES = 1_500_000_000
_WEIGHT_BYTES = 1024  # smaller tensors may be shapes, which tools need to see


def read_structure(file: Path) -> onnx.ModelProto:
    """The graph without the weights that it keeps in other files."""
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}. Check the path") from error
    except Exception:  # protobuf's errors differ between its implementations
        model = onnx.ModelProto()
    if not model.graph.output or not model.ir_version:
        with file.open("rb") as stream:
            pointer = stream.read(24) == b"version https://git-lfs."
        hint = "It is a Git LFS pointer: run git lfs pull" if pointer else "Export or copy it again"
        raise UsageError(f"{file} is not an ONNX model, or is cut off. {hint}")
    bodies = (model.graph, *model.functions)
    if any(node.op_type == "EPContext" for body in bodies for node in all_nodes(body)):
        raise UsageError(f"{file} holds a compiled engine, which is code. Give the original graph")
    return model


def external_weights(model: onnx.ModelProto, file: Path) -> list[tuple[onnx.TensorProto, Path]]:
    """Each tensor kept in another file, with that file, which must be in the same folder."""
    # In a download cache the model and its weights are both links into one store.
    folders = (file.parent.resolve(), file.resolve().parent)
    found = []
    for tensor in external_data_helper._get_all_tensors(model):
        if external_data_helper.uses_external_data(tensor):
            location = next((e.value for e in tensor.external_data if e.key == "location"), "")
            target = Path(os.path.realpath(file.parent / location))
            beside = any(target.is_relative_to(folder) for folder in folders)
            if not beside and not _in_hub_cache(file, location, target):
                raise UsageError(
                    f"{file}: its weights '{location}' lie outside its folder, and are not read. "
                    "Save the model with its weights beside it"
                )
            if not target.is_file():
                raise UsageError(
                    f"{file}: its weights '{location}' are missing. Put them beside it"
                )
            offset, length = _extent(tensor)
            if not 0 <= offset <= offset + length <= target.stat().st_size:
                raise UsageError(f"{file}: its weights '{location}' are cut off. Copy them again")
            found.append((tensor, target))
    return found


def _in_hub_cache(file: Path, location: str, target: Path) -> bool:
    """Whether `location` names a file of the model's own snapshot, which links to a stored one.

    Snapshots are CACHE/models--NAME/snapshots/COMMIT. Their files are stored in the `blobs` of the
    repository, or in the `blobs` of CACHE, which all repositories share.
    """
    folder = file.parent.resolve()
    named = Path(os.path.normpath(folder / location))
    for snapshot in (folder, *folder.parents):
        repository = snapshot.parent.parent
        if snapshot.parent.name == "snapshots" and repository.name.startswith("models--"):
            stores = (repository / "blobs", repository.parent / "blobs")
            return named.is_relative_to(snapshot) and any(map(target.is_relative_to, stores))
    return False


def _extent(tensor: onnx.TensorProto) -> tuple[int, int]:
    where = {entry.key: entry.value for entry in tensor.external_data}
    try:
        return int(where.get("offset", 0)), int(where.get("length", 0)) or _size(tensor)
    except ValueError:
        return -1, 0


def _size(tensor: onnx.TensorProto) -> int:
    """The size in bytes. Asking protobuf would copy the tensor."""
    count = math.prod(tensor.dims)
    if "4" in (name := onnx.TensorProto.DataType.Name(tensor.data_type)) and "64" not in name:
        return math.ceil(count / 2)
    return count * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def read(file: Path) -> onnx.ModelProto:
    model = read_structure(file)
    for tensor, target in external_weights(model, file):
        offset, length = _extent(tensor)
        with target.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return model


def _weights_in_memory(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = external_data_helper._get_all_tensors(model)
    return [t for t in tensors if t.HasField("raw_data") and _size(t) >= _WEIGHT_BYTES]


def is_large(model: onnx.ModelProto) -> bool:
    return sum(map(_size, _weights_in_memory(model))) > LARGE_BYTES


def write(model: onnx.ModelProto, folder: Path, name: str = GRAPH_FILE) -> Path:
    """A large model's weights move to a second file, and `model` then points at it."""
    file, location = folder / name, f"{name}.data"
    if is_large(model):
        # Not by onnx.save, which refuses a name that exists in the current folder.
        with (folder / location).open("wb") as stream:
            for tensor in _weights_in_memory(model):
                _store(tensor.raw_data, tensor, stream, location)
    file.write_bytes(model.SerializeToString())
    return file


def write_copy(model: onnx.ModelProto, folder: Path) -> Path:
    """Write a copy for a runtime. `model` stays as it is, and its weights are never held twice."""
    outline, location = without_weights(model), f"{GRAPH_FILE}.data"
    with (folder / location).open("wb") as stream:
        for tensor in model.graph.initializer:
            if tensor.HasField("raw_data") and _size(tensor) >= _WEIGHT_BYTES:
                stub = outline.graph.initializer.add(
                    name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=b""
                )
                _store(tensor.raw_data, stub, stream, location)
            else:
                outline.graph.initializer.append(tensor)
    (folder / GRAPH_FILE).write_bytes(outline.SerializeToString())
    return folder / GRAPH_FILE


def _store(data: bytes, tensor: onnx.TensorProto, stream: BinaryIO, location: str) -> None:
    stream.write(bytes(-stream.tell() % 4096))  # so that runtimes can map it
    offset, length = stream.tell(), stream.write(data)
    external_data_helper.set_external_data(tensor, location, offset, length)
    tensor.ClearField("raw_data")


def without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    parts = {field.name: value for field, value in model.graph.ListFields()}
    parts.pop("initializer", None)
    whole = {field.name: value for field, value in model.ListFields()}
    return onnx.ModelProto(**whole | {"graph": onnx.GraphProto(**parts)})


def rewritten(
    model: onnx.ModelProto, tool: Callable[[onnx.ModelProto], onnx.ModelProto]
) -> onnx.ModelProto:
    """Apply a tool that serialises the model. It sees a large model's weights as inputs."""
    if not is_large(model):
        return tool(model)
    weights = [tensor for tensor in model.graph.initializer if _size(tensor) >= _WEIGHT_BYTES]
    remove_where(model.graph.initializer, lambda tensor: _size(tensor) >= _WEIGHT_BYTES)
    added = declare_as_inputs(model.graph, weights)
    result = tool(model)
    remove_where(result.graph.input, lambda value: value.name in added)
    for tensor in weights:
        result.graph.initializer.add().CopyFrom(tensor)
    return result


def declare_as_inputs(graph: onnx.GraphProto, weights: Iterable[onnx.TensorProto]) -> set[str]:
    """Add each weight that is not yet an input, without its values. Return the names added."""
    listed, declare = {value.name for value in graph.input}, onnx.helper.make_tensor_value_info
    added = [declare(t.name, t.data_type, t.dims) for t in weights if t.name not in listed]
    graph.input.extend(added)
    return {value.name for value in added}


def opset(model: onnx.ModelProto) -> int:
    return next((o.version for o in model.opset_import if o.domain in ONNX_DOMAINS), 0)


def raise_opset(model: onnx.ModelProto, version: int) -> onnx.ModelProto:
    if not 0 < opset(model) < version:
        return model
    model.ir_version = max(model.ir_version, 4)  # the converter adds weights that are no inputs
    try:
        raised = rewritten(model, lambda m: version_converter.convert_version(m, version))
    except Exception as error:
        gone = ", ".join(sorted(_dropped_operators(model.graph, version)))
        why = f"which has no {gone}" if gone else f"since {one_line(error, 200)}"
        raise Unsupported(
            f"the graph's opset {opset(model)} cannot be raised to {version}, {why}. "
            "Export the model again at a later opset"
        ) from error
    needed = onnx.helper.find_min_ir_version_for(list(raised.opset_import), ignore_unknown=True)
    raised.ir_version = max(raised.ir_version, needed)
    return raised


def _dropped_operators(graph: onnx.GraphProto, version: int) -> set[str]:
    used = {node.op_type for node in all_nodes(graph) if node.domain in ONNX_DOMAINS}
    defs = onnx.defs
    return {n for n in used if not defs.has(n, version) or defs.get_schema(n, version).deprecated}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *(body for node in all_nodes(graph) for body in subgraphs(node))]


def all_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield from nested(node)


def nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for graph in subgraphs(node):
        yield from all_nodes(graph)


def reads(node: onnx.NodeProto) -> list[str]:
    """The tensors that a node reads. A branch or a loop reads what the nodes inside it read."""
    return [name for inner in nested(node) for name in inner.input]


def constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    found = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            found[node.output[0]] = node.attribute[0].t
    return found


def all_constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """The constants of the graph, and of its branches and loops."""
    return {name: t for body in all_graphs(graph) for name, t in constants(body).items()}


def declared_types(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto.Tensor]:
    """The type and sizes that the graph, or a branch or a loop, notes for each tensor."""
    listed = ((*body.input, *body.output, *body.value_info) for body in all_graphs(graph))
    return {value.name: value.type.tensor_type for values in listed for value in values}


def made(graph: onnx.GraphProto) -> set[str]:
    return {name for node in graph.node for name in node.output if name}


def makers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def source_of(
    tensor: str, makers: dict[str, onnx.NodeProto], through: tuple[str, ...]
) -> onnx.NodeProto | None:
    """The node that gives a tensor, looking back past the operators in `through`."""
    node = makers.get(tensor)
    while node and node.op_type in through:
        node = makers.get(node.input[0])
    return node


def setting(node: onnx.NodeProto, name: str, default: int = 0) -> int:
    return next((each.i for each in node.attribute if each.name == name), default)


def output_axis(layer: onnx.NodeProto) -> int:
    """The axis of a layer's weights that its output channels lie along."""
    return 0 if layer.op_type == "Conv" or setting(layer, "transB") else 1


def readers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    found: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in set(reads(node)):
            found.setdefault(name, []).append(node)
    return found


def downstream(graph: onnx.GraphProto, starts: Callable[[onnx.NodeProto], bool]) -> set[str]:
    """The tensors that depend on a node for which `starts` holds."""
    reached: set[str] = set()
    for node in graph.node:
        if any(starts(inner) or reached.intersection(inner.input) for inner in nested(node)):
            reached.update(filter(None, node.output))
    return reached


def feed_a_layer(graph: onnx.GraphProto, tensors: set[str]) -> bool:
    layers = (node for node in graph.node if node.op_type in MULTIPLYING)
    return any(tensors.intersection(layer.input) for layer in layers)


def is_transformer(graph: onnx.GraphProto) -> bool:
    """A convolutional network with one block of attention does not count."""
    count = Counter(node.op_type for node in graph.node)
    attended = downstream(graph, lambda node: node.op_type in _ATTENTION)
    return count["MatMul"] + count["Gemm"] > count["Conv"] and feed_a_layer(graph, attended)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, as the format demands and some tools neglect."""
    nodes = list(graph.node)
    maker = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    needs = {n: {maker[t] for t in reads(node) if t in maker} - {n} for n, node in enumerate(nodes)}
    if any(need > n for n in needs for need in needs[n]):
        set_nodes(graph, [nodes[n] for n in TopologicalSorter(needs).static_order()])


def set_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """The graph gets copies, so `nodes` are no longer a way to change it."""
    graph.ClearField("node")
    graph.node.extend(nodes)


def assign(tensor: onnx.TensorProto, values: np.ndarray) -> None:
    tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def drop_unused_nodes(graph: onnx.GraphProto) -> set[str]:
    """Drop the nodes of a sorted graph that no output needs. Give the tensors that are needed."""
    needed = {value.name for value in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[index]
        else:
            needed.update(reads(node))
    return needed


def drop_unread(graph: onnx.GraphProto) -> None:
    """Drop the weights that nothing reads, and the declared types of what no node gives."""
    needed = readers(graph).keys() | {value.name for value in (*graph.input, *graph.output)}
    remove_where(graph.initializer, lambda tensor: tensor.name not in needed)
    given = made(graph)
    remove_where(graph.value_info, lambda value: value.name not in given)


def remove_where(entries: Any, unwanted: Callable[[Any], bool]) -> None:
    """Delete from a repeated field in place, which copies none of the other entries."""
    for index in reversed(range(len(entries))):
        if unwanted(entries[index]):
            del entries[index]
