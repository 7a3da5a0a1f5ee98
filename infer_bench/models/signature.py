"""A graph's inputs: where the batch is, how large a sample is, and which values are valid."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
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
from infer_bench.models import graphs, size_guesses
from infer_bench.models.batch_axes import Declared, Layout, Size, layout_of
from infer_bench.standalone.own_sizes import sample_shape

Trial = Callable[[tuple[Input, ...], int | None], bool]  # whether these run, at this batch size
_KEEPS_INDICES = (*graphs.KEEPS_VALUES, "Expand", "Slice")


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def read_inputs(
    graph: onnx.GraphProto, given: Shapes, hints: Shapes, name: str, runs: Trial | None = None
) -> tuple[tuple[Input, ...], int | None]:
    """The inputs, and the batch size if the graph declares one. `hints` are the data's shapes.

    Sizes that have to be guessed are tried with `runs`.
    """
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
    layout = layout_of(sizes)
    samples = {k: [s for n, s in enumerate(sizes[k]) if n != layout.axes[k]] for k in sizes}
    open_sizes = size_guesses.named(samples, layout.states)
    for key, sample in open_sizes.samples.items():
        hint = None if stay_open else shape_for(key, [*samples], hints)
        if key not in given and hint and str in map(type, sample):
            fitting = sample_shape(hint, _input(key, "", sample, defaultdict(int), layout))
            if fitting or len(hint) >= len(sample):
                given[key] = fitting or hint[-len(sample) :]
    symbols: Sizes = {}
    fitted = {
        key: _fit(open_sizes.samples[key], shape, symbols, f"{name}: input '{key}'")
        for key, shape in given.items()
    }
    samples = open_sizes.filled(symbols)
    for key, sample in fitted.items():
        samples[key] = [b if isinstance(a, str) else a for a, b in zip(sample, samples[key])]  # noqa: B905
    for key in (key for key in samples if key not in layout.states):
        if 0 in samples[key]:
            raise UsageError(
                f"{name}: input '{key}' would be empty ({_show(samples[key])}), as only a past or "
                "a cache may be. Give sizes from 1"
            )
        if stay_open and not hints:
            samples[key] = _with_channels(samples[key])

    def specs_at(guessed: Sizes) -> tuple[Input, ...]:
        known = open_sizes.solved(symbols | guessed)
        specs = [_input(v.name, dtype_of(v), samples[v.name], known, layout) for v in values]
        specs = _with_one_length([spec.with_sizes(sizes_from(specs, hints)) for spec in specs])
        return with_valid_ranges(graph, specs)

    guesses = [*open_sizes.guesses(symbols)]
    is_open = any(str in map(type, sample) for sample in samples.values())
    trial = runs if is_open and not (hints and stay_open) else None
    working = (each for each in guesses if not trial or trial(specs_at(each), layout.batch))
    guessed = next(working, None)
    specs = specs_at(guessed or guesses[0])
    if is_open and not stay_open:
        raise _open_sizes(name, sizes, samples, specs, guessed or guesses[0], guessed is not None)
    if stay_open and not is_open:
        listed = ", ".join(f"'{key}' takes {_show(sample)}" for key, sample in samples.items())
        raise UsageError(
            f"{name} runs at one size only ({listed}), so items cannot keep their own. "
            "Give items of that size without --shape, or export it with an open size"
        )
    check_size(specs, layout.batch or 1, name)
    return specs, layout.batch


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


def dtype_of(value: onnx.ValueInfoProto) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name


def _input(name: str, dtype: str, sample: list[Size], sizes: Sizes, layout: Layout) -> Input:
    names = tuple(size.lstrip("?") if isinstance(size, str) else "" for size in sample)
    shape = tuple(sizes[size] if isinstance(size, str) else size for size in sample)
    spec = Input(name, dtype, shape, layout.axes[name], is_state=name in layout.states)
    return replace(spec, size_names=names) if any(names) else spec


def _with_channels(sample: list[Size]) -> list[Size]:
    return [3, *sample[1:]] if size_guesses.lacks_channels(sample) else sample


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


def _fit(sample: list[Size], shape: tuple[int, ...], symbols: Sizes, where: str) -> list[Size]:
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
    symbols.update({a: b for a, b in pairs if isinstance(a, str) and b != OPEN})
    return [declared if size == OPEN else size for declared, size in pairs]


def _channels(size: Size) -> int:
    return size if isinstance(size, int) else 3


def _show(sizes: list[Size]) -> str:
    shown = ["?" if str(size)[:1] in "?" else size for size in sizes]
    in_words = any(isinstance(size, str) and len(size) > 1 for size in shown)
    return (" x " if in_words else "x").join(map(str, shown)) or "a single value"


def _open_sizes(
    name: str,
    declared: Declared,
    samples: Declared,
    specs: tuple[Input, ...],
    guessed: Sizes,
    works: bool,
) -> UsageError:
    """The error names every flag that is needed. A size that follows from others needs none."""
    flags, left = {}, set[Size](guessed)
    for spec in specs:
        if left.intersection(sample := samples[spec.name]):
            left.difference_update(sample)
            shape = [*spec.shape] if works else ["?" if isinstance(s, str) else s for s in sample]
            flag = f"{spec.name}={_show([*shape])}"
            flags[spec.name] = f"--shape {shlex.quote(flag) if works else flag}"
    first, listed = next(iter(flags)), " ".join(flags.values())
    fault = f"{name}: input '{first}' has an open size ({_show(declared[first])})"
    if not works:
        return UsageError(
            f"{fault}, and the model runs at none of the usual ones. Give its inputs as --data "
            f"FILE.npz, or fill in the sizes that it was made for: {listed}"
        )
    return UsageError(
        f"{fault}. Give it: {listed}. Or let each item keep its own: --shape {OWN_SIZES}"
    )


def _valid_range(graph: onnx.GraphProto, spec: Input, specs: list[Input]) -> tuple[int, int] | None:
    """Infer it from how the graph uses the input or, failing that, from the input's name."""
    name, kind = spec.name.lower(), np.dtype(spec.dtype).kind
    largest = max(specs, key=lambda other: (not other.is_state, math.prod(other.shape)))
    few = math.prod(spec.shape) <= 4 and spec is not largest
    if "mask" in name:  # so that nothing is hidden
        return (1, 1) if is_mask(spec) else (0, 0)
    if kind == "b":
        is_single = not spec.shape or (spec.shape == (1,) and spec.batch_axis is None)
        has_past = all(0 not in other.shape for other in specs) or "cache" not in name
        return (int(has_past),) * 2 if is_single else (0, 1)
    if spec.is_state and kind != "f":  # such as the count of the frames so far
        return (0, 0)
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
