"""The model's nodes that each executed kernel stands for, through fusions and renamings."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from infer_bench.engines.kernels import Kernel

# The first pattern that a lower-case operator matches gives its type, in any runtime's spelling.
_TYPES = {
    "ConvTranspose": r"conv_?transpose|deconv",
    "Conv": r"conv(?!ert)",
    "Attention": r"attention|^mha$",
    "MatMul": r"matmul|gemm|fullyconnected|^linear|^(b|add)?mm$",
    "BatchNorm": r"batch_?norm",
    "Normalization": r"^mvn$|(layer|instance|group)_?norm",
    "Recurrent": r"lstm|^gru|^rnn",
}
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Attention", "Einsum", "Recurrent")
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Transpose")
_CONVERTING = ("Transpose", "Cast")
_QUANTISER = re.compile(r"_(Q|Deq)uantizeLinear")
# Eager functions that the exporter knows by another name.
_EXPORTED_AS = {
    "add_relu": "add",
    "flatten": "view",
    "reshape": "view",
    "adaptive_avg_pool2d": "mean",
}


@dataclass(frozen=True)
class Node:
    name: str
    operator: str
    layer: str
    outputs: tuple[str, ...]
    sources: tuple[int, ...]  # the nodes that its data comes from
    on_data: bool = True  # not arithmetic on sizes or constants, which engines fold away
    call: str = ""  # the PyTorch function call that it was exported from, such as `add_65`
    alone: bool = True  # that call became this one node

    @property
    def function(self) -> str:
        return re.sub(r"_\d+$", "", self.call).strip("_")

    @property
    def type(self) -> str:
        """The operator's type: `Gelu`, and not the `Div` with which its export begins."""
        return operator_type(self.operator if self.alone else self.function.capitalize())

    @property
    def multiplies(self) -> bool:
        return operator_type(self.operator) in _PRODUCTS


@dataclass(frozen=True)
class Placed:
    kernel: Kernel
    nodes: tuple[int, ...]  # none for a conversion, or for a kernel that cannot be placed
    operator: str  # its type, in the model's terms
    converts: str | None


def operator_type(operator: str) -> str:
    found = (name for name, pattern in _TYPES.items() if re.search(pattern, operator.lower()))
    return next(found, operator)


def lead(nodes: Iterable[Node]) -> Node:
    """The node that a fusion is known by."""
    return max(
        nodes, key=lambda n: (n.on_data, n.multiplies, n.type in _TYPES, n.operator not in _VIEWS)
    )


def place(kernels: Sequence[Kernel], nodes: Sequence[Node]) -> list[Placed]:
    eager = any(kernel.module is not None for kernel in kernels)
    held = _by_module(kernels, nodes) if eager else _by_name(kernels, nodes)
    if not eager:
        _extend_upstream(kernels, nodes, held)
        _pair_off_nameless(kernels, nodes, held)
    own = [set(indices) for indices in held]
    _absorb_followers(nodes, held)
    # A layer goes where its main work is: a stray reshape would chain two whole layers together.
    working = {n for indices in own for n in indices if nodes[n].operator not in _VIEWS}
    settled = {nodes[n].layer for n in working}
    placed: list[Placed] = []
    for kernel, named, indices in zip(kernels, own, held, strict=True):
        main = {n for n in indices if n in working or nodes[n].multiplies} or named
        indices = main | {n for n in indices if nodes[n].layer not in settled}
        first = lead(nodes[n] for n in sorted(named)) if named else None
        operator = first.type if first else operator_type(kernel.operator)
        if eager and operator == "BatchNorm" and not named:
            # The export folded it into the layer before it.
            indices = next((set(p.nodes) for p in reversed(placed) if p.nodes), indices)
        converts = None if indices else kernel.converts
        placed.append(Placed(kernel, tuple(sorted(indices)), operator, converts))
    return placed


def _by_name(kernels: Sequence[Kernel], nodes: Sequence[Node]) -> list[set[int]]:
    known = {name: n for n, node in enumerate(nodes) for name in node.outputs}
    known |= {node.name: n for n, node in enumerate(nodes)}

    def found(names: Iterable[str]) -> set[int]:
        return {n for name in names if (n := _look_up(name, known)) is not None}

    held = []
    for kernel in kernels:
        # A quantiser is named after the tensor that it reads, which may be another kernel's.
        indices = found(name for name in kernel.nodes if not _QUANTISER.search(name))
        if kernel.converts:  # unless it is the model's own
            indices = {n for n in indices if nodes[n].operator in _CONVERTING}
            indices = indices if kernel.operator != "Reorder" else set()
        held.append(indices)
    taken = set().union(*held)
    for kernel, indices in zip(kernels, held, strict=True):
        if not kernel.converts:
            ends = found(kernel.outputs)
            indices |= (ends - taken) if indices else ends or found(kernel.nodes)
    return held


def _look_up(name: str, known: dict[str, int]) -> int | None:
    """Look up the longest known start of `name`. A number alone is not a suffix to cut."""
    cuts = [match.start() for match in re.finditer(r"[_/.: ](?!\d+(?:$|[_/]))", name)]
    starts = (name, *(name[:cut] for cut in reversed(cuts)))
    return next((known[start] for start in starts if start in known), None)


def _pair_off_nameless(
    kernels: Sequence[Kernel], nodes: Sequence[Node], held: list[set[int]]
) -> None:
    """Kernels that lost their names take the nodes of their type in order, if the counts agree."""
    kinds = [None if k.converts else operator_type(k.operator) for k in kernels]
    for kind in _TYPES:
        of_kind = [indices for indices, each in zip(held, kinds, strict=True) if each == kind]
        alike = {n for n, node in enumerate(nodes) if operator_type(node.operator) == kind}
        nameless = [indices for indices in of_kind if not indices & alike]
        free = sorted(n for n in alike.difference(*of_kind) if nodes[n].on_data)
        if len(free) == len(nameless):
            for indices, n in zip(nameless, free, strict=True):
                indices.add(n)


def _extend_upstream(
    kernels: Sequence[Kernel], nodes: Sequence[Node], held: list[set[int]]
) -> None:
    """A fusion that is known only by its last node takes the free nodes that lead up to it."""
    taken = set().union(*held)
    for kernel, indices in zip(kernels, held, strict=True):
        kind = operator_type(kernel.operator)
        if kind in _PRODUCTS:
            wanted = not any(nodes[n].multiplies for n in indices)
        else:
            plain = re.sub("^(QLinear|Nhwc)", "", kernel.operator)
            wanted = bool(kernel.outputs) and all(nodes[n].operator != plain for n in indices)
        frontier = sorted(indices) if wanted else []
        while frontier:
            free = [n for n in nodes[frontier.pop(0)].sources if n not in taken]
            if kind not in _PRODUCTS:
                free = [n for n in free if not nodes[n].multiplies]
            elif kind != "Attention" and (ends := [n for n in free if nodes[n].multiplies]):
                indices.add(ends[0])
                taken.add(ends[0])
                break
            indices.update(free)
            taken.update(free)
            frontier += free


def _absorb_followers(nodes: Sequence[Node], held: list[set[int]]) -> None:
    """A node that no kernel names was fused into the last to run of those that feed it."""
    owner = {n: position for position, indices in enumerate(held) for n in indices}
    for n, node in enumerate(nodes):
        feeders = [owner[source] for source in node.sources if source in owner]
        if node.multiplies:  # only into a kernel that multiplies too
            feeders = [f for f in feeders if any(nodes[m].multiplies for m in held[f])]
        if n not in owner and node.on_data and feeders:
            owner[n] = max(feeders)
            held[owner[n]].add(n)


def _by_module(kernels: Sequence[Kernel], nodes: Sequence[Node]) -> list[set[int]]:
    """Modules go by their paths. Functions go by their order, since tracing loses their place."""
    layers: dict[str, set[int]] = {}
    for n, node in enumerate(nodes):
        if node.on_data:
            layers.setdefault(node.layer, set()).add(n)
    held = [_of_module(k.module, layers) if k.is_module and k.module else set() for k in kernels]
    taken, cursor = set().union(*held), 0
    for kernel, indices in zip(kernels, held, strict=True):
        if not kernel.is_module and not kernel.converts:
            indices |= _next_call(kernel.operator, nodes, cursor, taken)
            taken |= indices
        cursor = max(indices) + 1 if indices else cursor
    return held


def _of_module(path: str, layers: dict[str, set[int]]) -> set[int]:
    first_call = path.partition("#")[0]
    inside = (indices for name, indices in layers.items() if name.startswith(f"{first_call}."))
    return set(layers.get(path) or layers.get(first_call) or set().union(*inside))


def _next_call(function: str, nodes: Sequence[Node], cursor: int, taken: set[int]) -> set[int]:
    spellings = {function, _EXPORTED_AS.get(function)}
    kind = operator_type(function)
    for n in range(cursor, len(nodes)):
        node = nodes[n]
        if not node.on_data:
            continue
        if n not in taken and (node.function in spellings or operator_type(node.operator) == kind):
            same = (m for m, other in enumerate(nodes) if other.call == node.call and other.on_data)
            return {n, *same} if node.call else {n}
        if n in taken or node.multiplies:
            break
    return set()


def outline(file: Path) -> list[Node]:
    from infer_bench.models import graphs
    from infer_bench.models.layer_names import layer_names, scopes_of

    graph = graphs.read_structure(file).graph
    layers, weights = layer_names(graph), {tensor.name for tensor in graph.initializer}
    # Tensor → the nodes that its data comes from. Sizes and constants have no entry.
    makers: dict[str, tuple[int, ...]] = {v.name: () for v in graph.input if v.name not in weights}
    nodes: list[Node] = []
    for node in graph.node:
        reads = [name for name in graphs.reads(node) if name in makers]
        on_data = bool(reads) and node.op_type not in graphs.READS_ONLY_SIZES
        outputs = tuple(filter(None, node.output))
        sources = tuple(dict.fromkeys(index for name in reads for index in makers[name]))
        is_layer = node.op_type not in graphs.ROUNDING and bool(outputs)
        if on_data:
            makers |= dict.fromkeys(outputs, (len(nodes),) if is_layer else sources)
        if is_layer:
            call = "".join(scopes_of(node)[-1:])
            layer = layers[outputs[0]]
            nodes.append(Node(node.name, node.op_type, layer, outputs, sources, on_data, call))
    counts = Counter(node.call for node in nodes if node.call and node.on_data)
    return [replace(node, alone=counts[node.call] < 2) for node in nodes]
