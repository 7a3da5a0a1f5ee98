"""Items at their own sizes: which of them share a call, their padding, and buckets.

An input's `size_names` has an entry for each axis of a sample: the name of an open size, or else
"". A sweep and a deployed folder both use these functions, so they make the same calls.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

Sizes = dict[str, int]  # by the name of an open size
Shape = tuple[int, ...]
SORTED_BATCHES = 32  # this many batches of a list are sorted by size together
_FREE_PADDING = 16  # an item is padded to at most twice its length, and this much more


def has_open_sizes(specs: Sequence[Any]) -> bool:
    return any(spec.size_names for spec in specs)


def may_pad(specs: Sequence[Any]) -> bool:
    return all(spec.pad_value is not None for spec in specs if spec.size_names)


def sample_shape(shape: Sequence[int], spec: Any) -> Shape | None:
    """One sample's shape, if an array of `shape` is a sample or a stack of them."""
    names = spec.size_names or [""] * len(spec.shape)
    wanted = [None if name else size for name, size in zip(names, spec.shape, strict=True)]

    def fitted(sizes: Sequence[int], without_ones: bool) -> Shape | None:
        own, given = ([n for n in side if n != 1 or not without_ones] for side in (wanted, sizes))
        if len(own) != len(given) or any(a not in (None, b) for a, b in zip(own, given)):  # noqa: B905
            return None
        found = iter(b for a, b in zip(own, given, strict=True) if a is None)
        return tuple((next(found) or 0) if size is None else size for size in wanted)

    # An axis of length 1 may be missing or spare, as a sound's one channel often is.
    stack = None if len(shape) == 2 and shape[1] == 1 else fitted(shape[1:], False)
    tries = fitted(shape, False), stack, fitted(shape, True), fitted(shape[1:], True)
    found = next((each for each in tries if each is not None), None)
    is_empty_past = found and 0 in found and getattr(spec, "is_state", False)
    return None if 0 in shape and not is_empty_past else found


def shape_text(spec: Any) -> str:
    names = spec.size_names or [""] * len(spec.shape)
    return "x".join("?" if name else str(n) for name, n in zip(names, spec.shape, strict=True))


def sizes_of(shapes: Mapping[str, Sequence[int]], specs: Sequence[Any]) -> Sizes:
    """The open sizes of one sample, given the shape of each of its inputs."""
    sizes: Sizes = {}
    for spec in (spec for spec in specs if spec.size_names):
        for name, size in zip(spec.size_names, shapes[spec.name], strict=True):
            if name and sizes.setdefault(name, size) != size:
                raise ValueError(
                    f"'{spec.name}' has the size {size} where the model needs {sizes[name]}, as "
                    "on another axis or input"
                )
    return sizes


def sizes_in(sample: Mapping[str, np.ndarray], specs: Sequence[Any]) -> Sizes:
    return sizes_of({name: np.shape(array) for name, array in sample.items()}, specs)


def like_sized(sizes: Sequence[Sizes], batch: int, pads: bool) -> list[list[int]]:
    """The items of each call, the smallest first. Without `pads`, only equal sizes share one."""
    keys, calls = [tuple(each.values()) for each in sizes], list[list[int]]()
    for item in sorted(range(len(keys)), key=keys.__getitem__):
        first = keys[calls[-1][0]] if calls and len(calls[-1]) < batch else None
        if first == keys[item] or (
            first and pads and keys[item][0] <= 2 * first[0] + _FREE_PADDING
        ):
            calls[-1].append(item)
        else:
            calls.append([item])
    return calls


def padded(array: np.ndarray, shape: Sequence[int], value: int | None) -> np.ndarray:
    """The array, padded or cut to `shape` at the end of each axis."""
    if array.shape == tuple(shape):
        return array
    result, shared = np.full(shape, value or 0, array.dtype), map(min, array.shape, shape)
    part = tuple(map(slice, shared))
    result[part] = array[part]
    return result


def padded_alike(arrays: Sequence[np.ndarray], spec: Any) -> list[np.ndarray]:
    longest = [*map(max, zip(*(array.shape for array in arrays), strict=True))]
    return [padded(array, longest, spec.pad_value) for array in arrays]


def without_padding(output: np.ndarray, size_names: Sequence[str], sizes: Sizes) -> np.ndarray:
    return output[tuple(slice(sizes.get(name)) for name in size_names)] if size_names else output


def picture_size_in(shape: Sequence[int], spec: Any) -> tuple[int, int]:
    """The width and height in a sample of this shape."""
    height, width = shape[1:] if spec.image_layout == "chw" else shape[:2]
    return width, height


def input_size_for(picture: tuple[int, int], spec: Any) -> tuple[int, int]:
    """The size at which a picture is fed. With one side open, it keeps its proportions."""
    width, height = picture_size_in(spec.shape, spec)
    if not spec.size_names:
        return width, height
    any_width, any_height = picture_size_in(spec.size_names, spec)
    if any_width and any_height:
        return picture
    if any_width:
        return max(round(picture[0] * height / picture[1]), 1), height
    return width, (max(round(picture[1] * width / picture[0]), 1) if any_height else height)


def sizes_text(sizes: Sizes) -> str:
    return "x".join(map(str, sizes.values()))


def bucket_name(sizes: Sizes) -> str:
    return f"size-{sizes_text(sizes)}"


class Buckets:
    """A runner for each of a few sizes, for an engine that needs fixed shapes."""

    def __init__(self, runners: Sequence[Any], deployment: dict[str, Any]) -> None:
        self.runners, self._deployment = runners, deployment
        self._specs = [SimpleNamespace(**spec) for spec in deployment["inputs"]]

    @classmethod
    def of_folders(
        cls, open_runner: Callable[[Any, dict[str, Any]], Any], folder: Any, deployment: Any
    ) -> "Buckets":
        runners = []
        for bucket in deployment["buckets"]:
            name = bucket_name(bucket["sizes"])
            inside = (file.partition("/") for file in deployment["files"])
            own = {"files": [file for first, _, file in inside if first == name], "buckets": []}
            runners.append(open_runner(folder / name, deployment | bucket | own))
        return cls(runners, deployment)

    def lane(self) -> Callable[[Any], Sequence[np.ndarray]]:
        return partial(self.call, [runner.lane() for runner in self.runners])

    def call(self, lanes: Sequence[Any], feed: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        number, fixed = self.fitted(feed)
        sizes, rows = self._measure(feed)
        outputs = zip(lanes[number](fixed), self._deployment["outputs"], strict=True)
        cut = [without_padding(np.asarray(o), spec["size_names"], sizes) for o, spec in outputs]
        return [each[:rows] for each in cut] if rows < self._deployment["batch"] else cut

    def fitted(self, feed: Mapping[str, np.ndarray]) -> tuple[int, dict[str, np.ndarray]]:
        """The number of the smallest bucket that takes the feed, and the feed at its shapes."""
        (sizes, rows), buckets = self._measure(feed), self._deployment["buckets"]
        for number, bucket in enumerate(buckets):
            has_room = all(size <= bucket["sizes"][name] for name, size in sizes.items())
            if sizes == bucket["sizes"] or (has_room and may_pad(self._specs)):
                fixed, filled = {}, np.minimum(np.arange(self._deployment["batch"]), rows - 1)
                for spec, own in zip(self._specs, bucket["inputs"], strict=True):
                    array = feed[spec.name]
                    if spec.batch_axis is not None and rows < len(filled):
                        array = array.take(filled, spec.batch_axis)
                    fixed[spec.name] = padded(array, own["call_shape"], spec.pad_value)
                return number, fixed
        listed = ", ".join(sizes_text(each["sizes"]) for each in buckets)
        raise ValueError(
            f"its size is {sizes_text(sizes)}, and this engine was built "
            f"for {listed}. Sweep again with such an item in --data"
        )

    def _measure(self, feed: Mapping[str, np.ndarray]) -> tuple[Sizes, int]:
        shapes, rows = {}, 1
        for spec in self._specs:
            shapes[spec.name] = shape = list(feed[spec.name].shape)
            if spec.batch_axis is not None:
                rows = shape.pop(spec.batch_axis)
        return sizes_of(shapes, self._specs), rows
