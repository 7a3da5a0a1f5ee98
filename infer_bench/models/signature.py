"""A graph's inputs: where the batch is, how large a sample is, and which values are valid."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import onnx
from onnx import numpy_helper

from infer_bench.config.source import OWN_SIZES, Shapes, keeps_sizes
from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import BATCH_SYMBOL, OPEN, Input, Sizes
from infer_bench.data.arrays import shape_for
from infer_bench.data.inputs import check_size
from infer_bench.models import graphs
from infer_bench.standalone.own_sizes import sample_shape

Size = int | str  # a number, or a symbol; "" if it is open and has no name
_KEEPS_INDICES = (*graphs.KEEPS_VALUES, "Expand", "Slice")
_NOT_A_BATCH = r"(?i).*(seq|len|time|frames|height).*|h"


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def read_inputs(
    graph: onnx.GraphProto, given: Shapes, hints: Shapes, name: str
) -> tuple[tuple[Input, ...], int | None]:
    """The inputs, and the batch size if the graph declares one. `hints` are the data's shapes."""
    values = real_inputs(graph)
    if not values:
        raise UsageError(f"{name} has no inputs, so there is nothing to measure")
    declared = {value.name: declared_sizes(value, name) for value in values}
    stay_open = keeps_sizes(given)
    given = {key: shape for key, shape in given.items() if shape != (OPEN,)}
    if "" in given:
        still_open = (n for n, s in declared.items() if s is None or str in map(type, s[1:]))
        given[next(still_open, values[0].name)] = given.pop("")
    sizes = {
        key: found
        if found is not None
        else ["", *("" if n == OPEN else n for n in given.get(key, [OPEN]))]
        for key, found in declared.items()
    }
    axes, batch = _batch_axes(sizes)
    samples = {key: [s for n, s in enumerate(sizes[key]) if n != axes[key]] for key in sizes}
    for key, sample in samples.items():
        hint = None if stay_open else shape_for(key, [*samples], hints)
        if key not in given and hint and str in map(type, sample):
            fitting = sample_shape(hint, _input(key, "", sample, None, hints))
            if fitting or len(hint) >= len(sample):
                given[key] = fitting or hint[-len(sample) :]
    symbols: dict[Size, int] = {}
    for key, shape in given.items():
        samples[key] = _fit(samples[key], shape, symbols, f"{name}: input '{key}'")
    samples = {key: [symbols.get(size, size) for size in samples[key]] for key in samples}
    is_open = any(str in map(type, sample) for sample in samples.values())
    if is_open and not stay_open:
        raise _open_sizes(name, sizes, samples)
    if stay_open and not is_open:
        listed = ", ".join(f"'{key}' takes {_show(sample)}" for key, sample in samples.items())
        raise UsageError(
            f"{name} runs at one size only ({listed}), so items cannot keep their own. "
            "Give items of that size without --shape, or export it with an open size"
        )
    specs = []
    for value in values:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        specs.append(_input(value.name, dtype.name, samples[value.name], axes[value.name], hints))
    specs = _with_one_length([spec.with_sizes(sizes_from(specs, hints)) for spec in specs])
    check_size(specs, batch or 1, name)
    return with_valid_ranges(graph, specs), batch


def with_valid_ranges(graph: onnx.GraphProto, specs: list[Input]) -> tuple[Input, ...]:
    return tuple(replace(spec, valid_range=_valid_range(graph, spec, specs)) for spec in specs)


def sizes_from(specs: Sequence[Input], shapes: Shapes) -> Sizes:
    """The open sizes that arrays of these shapes have."""
    sizes: Sizes = {}
    for spec in (spec for spec in specs if spec.size_names):
        given = shape_for(spec.name, [each.name for each in specs], shapes)
        own = zip(spec.size_names, (given and sample_shape(given, spec)) or (), strict=False)
        sizes |= {name: size for name, size in own if name}
    return sizes


def is_mask(spec: Input) -> bool:
    """Whether it is 1 for what counts. A padding mask marks what to hide instead."""
    return "mask" in spec.name.lower() and "pad" not in spec.name.lower()


def _input(name: str, dtype: str, sample: list[Size], axis: int | None, hints: Shapes) -> Input:
    sample = sample if hints else _with_channels(sample)
    names = [(s or f"{name}_{n}") if isinstance(s, str) else "" for n, s in enumerate(sample)]
    return Input(name, dtype, _guessed(sample), axis, size_names=tuple(names) if any(names) else ())


def _with_channels(sample: list[Size]) -> list[Size]:
    lacks_them = len(sample) == 3 and isinstance(sample[0], str) and sample[2] not in (1, 3)
    return [3, *sample[1:]] if lacks_them else sample


def _guessed(sample: list[Size]) -> tuple[int, ...]:
    guess = 320 if len(sample) == 3 else 128
    return tuple(guess if isinstance(size, str) else size for size in sample)


def _with_one_length(specs: list[Input]) -> list[Input]:
    """Tokens and their mask share their length, though an exporter may have named it twice."""
    lengths = [[n for n, k in zip(s.shape, s.size_names) if k] for s in specs if s.size_names]  # noqa: B905
    one = lengths and all(each == lengths[0][:1] for each in lengths)
    if not one or not any(is_mask(spec) and spec.size_names for spec in specs):
        return specs
    name = next(name for spec in specs for name in spec.size_names if name)
    return [replace(s, size_names=tuple(k and name for k in s.size_names)) for s in specs]


def declare(graph: onnx.GraphProto, specs: tuple[Input, ...], batch: int | None) -> None:
    """Write the inputs' sizes into the graph; a `batch` of None leaves that size open."""
    graph.ClearField("input")
    for spec in specs:
        sizes: list[Size] = [name or n for n, name in zip_longest(spec.shape, spec.size_names)]
        if spec.batch_axis is not None:
            sizes.insert(spec.batch_axis, batch or BATCH_SYMBOL)
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
        graph.input.append(onnx.helper.make_tensor_value_info(spec.name, element, sizes))


def declared_sizes(value: onnx.ValueInfoProto, name: str) -> list[Size] | None:
    tensor = value.type.tensor_type
    numeric = tensor.elem_type and onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if not isinstance(numeric, np.dtype) or numeric.kind not in "fiub":
        raise UsageError(
            f"{name}: input '{value.name}' is not a tensor of numbers that NumPy has. Export the "
            "model from the point where its text, lists or files have become such tensors"
        )
    if not tensor.HasField("shape"):
        return None
    return [d.dim_value if d.dim_value > 0 else d.dim_param.strip("?") for d in tensor.shape.dim]


def _batch_axes(sizes: dict[str, list[Size]]) -> tuple[dict[str, int | None], int | None]:
    def named_batch(shape: list[Size]) -> int | None:
        return next((n for n, size in enumerate(shape) if "batch" in str(size).lower()), None)

    none: dict[str, int | None] = dict.fromkeys(sizes)
    main = max(sizes.values(), key=len)
    named = {key: named_batch(shape) for key, shape in sizes.items()}
    if any(axis is not None for axis in named.values()):
        leading = {key: 0 for key, s in sizes.items() if named[key] is None and s[:1] == [""]}
        return named | leading, None
    if _is_one_sample(main):
        return none, 1
    first = main[0]
    if isinstance(first, str) and re.fullmatch(_NOT_A_BATCH, first):
        second = main[1] if len(main) == 3 else 0  # steps x batch x features
        if isinstance(second, str) and main[2] not in (1, 3):
            return none | {key: 1 for key, s in sizes.items() if s[1:2] == [second]}, None
        return none, 1
    leading = {key: 0 for key, s in sizes.items() if s and isinstance(s[0], str)}
    # A recurrent layer's state is layers x batch x width.
    firsts = [sizes[key][0] for key in leading]
    states = {
        key: 1
        for key, s in sizes.items()
        if list(map(type, s)) == [int, str, int] and s[1] in firsts
    }
    if isinstance(first, str) or any(sizes[key] is main for key in states):
        return none | leading | states, None
    return none | {key: 0 for key, s in sizes.items() if s[:1] == [first] and len(s) > 1}, first


def _is_one_sample(shape: list[Size]) -> bool:
    """A single value, a lone vector, or a picture with no axis besides its own three."""
    if len(shape) == 3:
        return shape[0] == 3 or (shape[2] == 3 and isinstance(shape[0], int) and shape[0] >= 16)
    return not shape or (len(shape) == 1 and shape[0] != "")


def _fit(
    sample: list[Size], shape: tuple[int, ...], symbols: dict[Size, int], where: str
) -> list[Size]:
    if len(shape) == len(sample) + 1 and shape[0] == 1:  # typed with its batch axis
        shape = shape[1:]
    if len(shape) == 2 and len(sample) == 3:  # a picture's height and width
        last = sample[2] in (1, 3)
        shape = (*shape, _channels(sample[2])) if last else (_channels(sample[0]), *shape)
    pairs = list(zip(sample, shape, strict=False))
    if len(shape) != len(sample) or any(
        isinstance(a, int) and b not in (a, OPEN) for a, b in pairs
    ):
        raise UsageError(
            f"{where} takes samples of {_show(sample)}, not {_show(list(shape))}. "
            "--shape sets only the sizes that the model leaves open"
        )
    symbols.update({a: b for a, b in pairs if a and isinstance(a, str) and b != OPEN})
    return [declared if size == OPEN else size for declared, size in pairs]


def _channels(size: Size) -> int:
    return size if isinstance(size, int) else 3


def _show(sizes: list[Size]) -> str:
    in_words = any(isinstance(size, str) and len(size) > 1 for size in sizes)
    return (" x " if in_words else "x").join(str(size or "?") for size in sizes) or "a single value"


def _open_sizes(
    name: str, declared: dict[str, list[Size]], samples: dict[str, list[Size]]
) -> UsageError:
    """The error names every flag that is needed. Inputs that share their symbols need only one."""
    flags, covered = {}, set[Size]()
    for key, sample in samples.items():
        if any(isinstance(size, str) and size not in covered for size in sample):
            covered.update(filter(None, sample))
            flags[key] = f"--shape {key}={_show([*_guessed(_with_channels(sample))])}"
    first = next(iter(flags))
    return UsageError(
        f"{name}: input '{first}' has an open size ({_show(declared[first])}). "
        f"Give it: {' '.join(flags.values())}. Or let each item keep its own: --shape {OWN_SIZES}"
    )


def _valid_range(graph: onnx.GraphProto, spec: Input, specs: list[Input]) -> tuple[int, int] | None:
    """Infer it from how the graph uses the input or, failing that, from the input's name."""
    name, kind = spec.name.lower(), np.dtype(spec.dtype).kind
    largest = max(specs, key=lambda other: math.prod(other.shape))
    few = math.prod(spec.shape) <= 4 and spec is not largest
    if "mask" in name:  # so that nothing is hidden
        return (1, 1) if is_mask(spec) else (0, 0)
    if kind == "b":
        return (0, 1) if spec.shape else (1, 1)
    if few and re.search("len|size|shape", name) and largest.shape:
        side = sorted(largest.shape)[len(largest.shape) // 2]
        return (side, side)
    if kind == "f":
        return (1, 1) if few and "scale" in name else (0, 1) if few else None
    if rows := _table_rows(graph, spec.name):
        return (0, min(rows - 1, np.iinfo(spec.dtype).max))
    if name in ("sr", "sample_rate"):
        return (16000, 16000)
    if spec.dtype in ("uint8", "int8"):
        return (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    if few or not spec.shape:
        return (1, 1)
    return (0, 255) if re.search("byte|pixel|image", name) else (0, 1)


def _table_rows(graph: onnx.GraphProto, name: str) -> int | None:
    """The length of the shortest table that this input indexes."""
    tables, carriers, lengths = graphs.all_constants(graph), {name}, []
    for node in graphs.all_nodes(graph):
        source = node.input[0] if node.input else ""
        if node.op_type in (*_KEEPS_INDICES, "DequantizeLinear") and source in tables:
            tables[node.output[0]] = tables[source]
        elif node.op_type in _KEEPS_INDICES and source in carriers:
            carriers.add(node.output[0])
        elif node.op_type == "Gather" and node.input[1] in carriers and source in tables:
            lengths += tables[source].dims[graphs.setting(node, "axis") :][:1]
        elif node.op_type == "OneHot" and source in carriers and node.input[1] in tables:
            lengths.append(int(numpy_helper.to_array(tables[node.input[1]]).item()))
    return min(lengths, default=None)
