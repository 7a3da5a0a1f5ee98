"""What a graph does at other sizes than its usual one: its outputs' sizes, and padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from infer_bench.config.source import Shapes
from infer_bench.core.drift import snr_db
from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.manifest import DERIVED_SIZE, Input, Sizes, open_sizes_of
from infer_bench.data.synthetic import synthetic_batch
from infer_bench.models import signature, size_guesses
from infer_bench.models.ort_session import quiet_session
from infer_bench.standalone.own_sizes import padded, without_padding

_SAME_DB, _SAME_QUANTISED_DB = 60, 15
_GUESSED_SCALES = (0.5, 1.5)

Specs = tuple[Input, ...]


@dataclass(frozen=True)
class Examined:
    inputs: Specs  # with their pad values, if padding changes no answer
    size_names: list[tuple[str, ...]]  # of each output. Padding is cut off along these


def at_other_sizes(graph: onnx.GraphProto, specs: Specs, others: Sequence[Shapes]) -> list[Specs]:
    """The inputs at the shapes of other items or, for want of those, at two guessed sizes."""
    usual = open_sizes_of(specs)
    seen = (signature.sizes_from(specs, shapes) for shapes in others)
    found = [each for each in seen if each.keys() == usual.keys() and each != usual]
    guessed = [{k: max(round(n * scale), 1) for k, n in usual.items()} for scale in _GUESSED_SCALES]
    resized = (
        [spec.with_sizes(sizes) for spec in specs]
        for sizes in found or [_consistent(specs, each) for each in guessed]
    )
    return [signature.with_valid_ranges(graph, each) for each in resized] if usual else []


def examine(
    file: Path, specs: Specs, others: list[Specs], pad_id: int, is_quantised: bool, name: str
) -> Examined:
    session, calls, failure = quiet_session(file), [], None
    # Outputs that are rounded up to a stride show only at an odd size.
    nudged = {name: size + n for n, (name, size) in enumerate(open_sizes_of(specs).items(), 1)}
    nudged = _consistent(specs, nudged)
    for each in (specs, *others, tuple(spec.with_sizes(nudged) for spec in specs)):
        try:
            calls.append((each, session.run(None, synthetic_batch(each, 1))))
        except Exception as error:  # a guessed size may be one that the model does not take
            failure = failure or (each, error)
    if failure and len(calls) < 2:
        raise UsageError(
            f"{name} declares an open size, but does not run on {listed(failure[0])} "
            f"({one_line(failure[1], 200)}). Export it again, or give one shape with --shape"
        )
    sizes = [open_sizes_of(each) for each, _ in calls]
    shapes = zip(*([array.shape for array in outputs] for _, outputs in calls), strict=True)
    size_names = [_names_of(each, sizes) for each in shapes]
    never_cut = [tuple(name and DERIVED_SIZE for name in names) for names in size_names]
    if len(sizes[0]) > 1 or not any(map(signature.is_mask, specs)):
        return Examined(specs, never_cut)
    calls.sort(key=lambda call: [*open_sizes_of(call[0]).values()])
    with_values = tuple(_with_pad_value(spec, pad_id) for spec in specs)
    snr = _padded_snr_db(session, with_values, calls[0], calls[len(calls) // 2][0], size_names)
    pads = snr > (_SAME_QUANTISED_DB if is_quantised else _SAME_DB)
    return Examined(with_values, size_names) if pads else Examined(specs, never_cut)


def listed(specs: Specs) -> str:
    return ", ".join(f"{spec.name} {'x'.join(map(str, spec.shape))}" for spec in specs)


def _consistent(specs: Specs, sizes: Sizes) -> Sizes:
    """The sizes, of which any that is a sum of others is worked out again."""
    samples = {s.name: [k or n for n, k in zip_longest(s.shape, s.size_names)] for s in specs}
    open_sizes = size_guesses.OpenSizes(samples, [spec.name for spec in specs if spec.is_state])
    totals = {each.total for each in open_sizes.sums}
    return sizes | open_sizes.solved({k: size for k, size in sizes.items() if k not in totals})


def _names_of(shapes: Sequence[tuple[int, ...]], sizes: list[Sizes]) -> tuple[str, ...]:
    def name_of(axis: tuple[int, ...]) -> str:
        equal = (name for name in sizes[0] if axis == tuple(each[name] for each in sizes))
        return next(equal, DERIVED_SIZE) if len(set(axis)) > 1 else ""

    names = tuple(map(name_of, zip(*shapes, strict=False)))
    return names if any(names) else ()


def _with_pad_value(spec: Input, pad_id: int) -> Input:
    value = pad_id if spec.name == "input_ids" else 0
    return replace(spec, pad_value=value) if spec.size_names else spec


def _padded_snr_db(
    session: Any,
    specs: Specs,
    short: tuple[Specs, list[np.ndarray]],
    longer: Specs,
    size_names: list[tuple[str, ...]],
) -> float:
    (own, alone), feed = short, synthetic_batch(short[0], 1)
    for spec, long in zip(specs, longer, strict=True):
        feed[spec.name] = padded(feed[spec.name], long.shape_at(1), spec.pad_value)
    outputs = zip(session.run(None, feed), size_names, strict=True)
    pairs = zip(alone, (without_padding(o, n, open_sizes_of(own)) for o, n in outputs), strict=True)
    return min(snr_db(a, b) if a.shape == b.shape else -np.inf for a, b in pairs)
