"""Splits what an iterable gives, a sample or a batch in any of the usual shapes, into samples."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from infer_bench.api.objects import class_names
from infer_bench.api.objects.values import (
    Label,
    UnusableData,
    as_array,
    as_file_or_text,
    as_label,
    is_array,
    is_multi_hot,
    is_picture,
    is_picture_or_text,
    size_of,
)
from infer_bench.data.arrays import LABEL_KEYS

FIRST = "arr_0"  # inputs without names are called as numpy.savez calls them
_PROCESSED = ("pixel_values", "input_ids")  # Hugging Face's names for what a model takes


@dataclass(frozen=True)
class Sample:
    inputs: Any  # arrays by name, a PIL picture, a picture's Path, or a text
    label: Label


@dataclass(frozen=True)
class Forward:
    """The names of a model's inputs, and how many it needs. Only a module has them."""

    names: tuple[str, ...] = ()
    needed: int = 0
    classes: tuple[str, ...] = ()  # in the order of its outputs, if it names them


def forward_of(module: Any, examples: Any) -> Forward:
    return replace(_inputs_of(module, examples), classes=class_names.of_module(module))


def _inputs_of(module: Any, examples: Any) -> Forward:
    if isinstance(examples, Mapping):
        return Forward(tuple(examples), len(examples))
    if not hasattr(module, "forward"):
        return Forward()
    parameters = inspect.signature(module.forward).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if examples is None:
        return Forward(tuple(p.name for p in named), sum(p.default is p.empty for p in named))
    count = len(examples) if isinstance(examples, tuple | list) else 1
    return Forward(tuple(p.name for p in named[:count]), count)


class Splitter:
    def __init__(
        self, forward: Forward, batched: bool | None, hint: bool | None, needs_labels: bool
    ) -> None:
        """`batched` is None if the source does not say. `hint` is the user's `batched=`."""
        self._forward, self._batched, self._hint = forward, batched, hint
        self._needs_labels = needs_labels

    def samples(self, element: Any) -> Iterator[Sample]:
        inputs, label = self._inputs_and_label(element)
        if self._batched is None:
            self._batched = self._is_batch(next(iter(inputs.values())), label)
        if not self._batched:
            yield self._sample(inputs, label)
            return
        columns = {name: _rows(value) for name, value in inputs.items()}
        counts = {len(rows) for rows in columns.values()}
        labelled = _length(label) in counts
        if len(counts) > 1 or (label is not None and not labelled and self._needs_labels):
            raise UnusableData("the parts of a batch differ in length. Put the batch first in each")
        for n in range(counts.pop()):
            row = {name: rows[n] for name, rows in columns.items()}
            yield self._sample(row, label[n] if labelled else None)

    def _sample(self, inputs: dict[str, Any], written: Any) -> Sample:
        try:
            label = as_label(written)
        except UnusableData:
            if self._needs_labels:
                raise
            label = None
        first, *others = inputs.values()
        if is_picture_or_text(first) and not others:
            return Sample(first if is_picture(first) else as_file_or_text(first), label)
        if any(map(is_picture_or_text, inputs.values())):
            raise UnusableData(
                "it has a picture or a text beside other inputs. Give them all as arrays"
            )
        arrays = {name: as_array(value) for name, value in inputs.items()}
        array = next(iter(arrays.values()))
        if is_multi_hot(label) and array.shape == label.shape and array.dtype.kind != "f":
            raise UnusableData(
                "its last part could be a label, or an input such as a mask. Give dicts, by input "
                "name and with `label`"
            )
        return Sample(arrays, label)

    def _inputs_and_label(self, element: Any) -> tuple[dict[str, Any], Any]:
        if isinstance(element, Mapping):
            return self._of_a_dict(element)
        if not isinstance(element, tuple | list) or _is_one_input(element):
            return {FIRST: element}, None
        needed, first = max(self._forward.needed, 1), element[0]
        if len(element) <= 2 and isinstance(first, Mapping):
            return self._of_a_dict(first)[0], element[1] if element[1:] else None
        if len(element) == 2 and isinstance(first, tuple | list) and _are_arrays(first):
            return _in_order(first), element[1]
        if len(element) in (needed, needed + 1):
            return _in_order(element[:needed]), element[needed] if element[needed:] else None
        raise UnusableData(
            f"it has {len(element)} parts, and which of them are inputs is not known. Give "
            "(input, label), ((input, input), label), or dicts by input name and with `label`"
        )

    def _of_a_dict(self, row: Mapping[Any, Any]) -> tuple[dict[str, Any], Any]:
        needed = self._forward.names[: self._forward.needed]
        labels = [key for key in row if str(key).lower() in LABEL_KEYS and key not in needed]
        if len(labels) > 1:
            raise UnusableData(f"both '{labels[0]}' and '{labels[1]}' could be the label. Keep one")
        rest = {str(key): value for key, value in row.items() if key not in labels}
        return self._inputs_among(rest), row[labels[0]] if labels else None

    def _inputs_among(self, row: dict[str, Any]) -> dict[str, Any]:
        """Rows carry more than inputs: an id, a file's name, the text that was tokenised."""
        names = self._forward.names
        if taken := {name: row[name] for name in names if name in row}:
            return taken
        entries = {name: _first_or_itself(value) for name, value in row.items()}
        pictures = [name for name in row if is_picture(entries[name])]
        texts = [name for name in row if is_picture_or_text(entries[name]) and name not in pictures]
        arrays = [
            name
            for name, value in row.items()
            if (is_array(value) or isinstance(value, tuple | list))
            and not is_picture_or_text(entries[name])
            and not (self._batched and is_array(value) and len(value.shape) == 1)
        ]
        processed = any(name in _PROCESSED for name in arrays)
        if arrays and not names and (processed or not (pictures or "text" in texts)):
            return {name: row[name] for name in arrays}
        found = arrays if processed else [*pictures, *arrays, *(n for n in texts if n == "text")]
        if len(found or texts) == 1:
            return {FIRST: row[(found or texts)[0]]}
        wanted = f"Name them as forward's arguments: {', '.join(names)}" if names else "Keep one"
        raise UnusableData(
            f"which of its keys ({', '.join(row)}) are inputs is not known. {wanted}"
        )

    def _is_batch(self, first: Any, label: Any) -> bool:
        if is_picture_or_text(_first_or_itself(first)):
            return not is_picture_or_text(first)
        array, count = as_array(first), _length(label)
        if array.ndim == 0 or (label is not None and count != len(array) and count != 1):
            return False
        if self._hint is not None:
            return self._hint
        # A picture's channels could pass for a batch, and its label for one of that length.
        like_a_picture = array.ndim == 3 and len(array) in (1, 3)
        if count == len(array) and array.ndim > 1 and not like_a_picture:
            return True
        if array.ndim == 1 or (label is not None and count != len(array)):
            return False
        if array.ndim == 4 and {1, 3} & {array.shape[1], array.shape[3]}:
            return True
        raise UnusableData(
            f"its array of {size_of(array)} could be one sample, or a batch of {len(array)}. "
            "Say which, with batched=False or batched=True"
        )


def _is_one_input(parts: Any) -> bool:
    """Whether the parts are numbers, pictures or texts, and not an input beside its label."""
    if all(map(is_picture, parts)) or (len(parts) > 2 and all(map(is_picture_or_text, parts))):
        return True
    return all(isinstance(part, int | float | np.number) for part in parts)


def _are_arrays(parts: Any) -> bool:
    return bool(parts) and all(map(is_array, parts))


def _in_order(values: Any) -> dict[str, Any]:
    return {f"arr_{n}": value for n, value in enumerate(values)}


def _first_or_itself(value: Any) -> Any:
    return value[0] if isinstance(value, tuple | list) and value else value


def _length(value: Any) -> int | None:
    return len(value) if is_array(value) or isinstance(value, tuple | list) else None


def _rows(batch: Any) -> Any:
    if is_picture_or_text(_first_or_itself(batch)) and not is_picture_or_text(batch):
        return batch
    if isinstance(batch, tuple | list) and _are_arrays(batch):
        raise UnusableData(
            "an input of a batch is a list of tensors, as a DataLoader makes from lists. "
            'Give the Dataset itself, or have it give tensors: with_format("torch")'
        )
    if is_picture_or_text(batch) or not (array := as_array(batch)).ndim:
        raise UnusableData("it is one sample, among batches. Give all of one kind")
    return array
