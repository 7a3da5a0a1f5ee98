"""`.npy` and `.npz` files of inputs, read one sample at a time. Pickled objects are refused."""

import bisect
import contextlib
import itertools
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np

from infer_bench.config.source import Shapes
from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import Input
from infer_bench.data.collection import ARRAYS, Collection, Label, Quantities
from infer_bench.data.folders import ARRAY_SUFFIXES, files_of
from infer_bench.standalone.own_sizes import sample_shape, shape_text, sizes_of

LABEL_KEYS = ("labels", "label", "targets", "target", "y")


class _Array:
    def __init__(self, stream: IO[bytes], where: str) -> None:
        self._stream, self.where = stream, where
        with _reading(where):
            npy = np.lib.format
            old = npy.read_magic(stream) == (1, 0)
            header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            self.shape, self._fortran, self.dtype = header(stream)
        if self.dtype.hasobject:
            raise UsageError(f"{where} holds pickled objects, which are code. Save plain arrays")
        self._start = stream.tell()
        self._whole: np.ndarray | None = None

    def values(self, start: int, count: int) -> np.ndarray:
        """Read `count` elements from the element `start` on, in C order."""
        if not self._fortran:
            return self._read(start, count)
        if self._whole is None:  # its samples are not stored one after another
            self._whole = self._read(0, math.prod(self.shape)).reshape(self.shape[::-1]).T.ravel()
        return self._whole[start : start + count]

    def _read(self, start: int, count: int) -> np.ndarray:
        with _reading(self.where):
            self._stream.seek(self._start + start * self.dtype.itemsize)
            return np.frombuffer(self._stream.read(count * self.dtype.itemsize), self.dtype, count)


class _File:
    def __init__(self, file: Path, specs: Sequence[Input]) -> None:
        arrays = _open(file)
        names = [spec.name for spec in specs]
        label_key = next((k for k in arrays if k.lower() in LABEL_KEYS and k not in names), None)
        labels = arrays.pop(label_key) if label_key else None
        self._arrays = _by_input(arrays, names, file)
        self._shapes = {spec.name: _sample_shape(self._arrays[spec.name], spec) for spec in specs}
        counts = {
            name: math.prod(self._arrays[name].shape) // math.prod(shape)
            for name, shape in self._shapes.items()
            if 0 not in shape  # an empty past serves any number of samples
        }
        try:
            sizes_of(self._shapes, specs)
        except ValueError as error:
            raise UsageError(f"{file}: {error}") from None
        self.count = max(counts.values())
        # An input without a batch axis may be given once, for all samples.
        self._shared = {s.name for s in specs if s.batch_axis is None and counts.get(s.name) == 1}
        sides = [side for side in labels.shape[1:] if side != 1] if labels else []
        in_rows = labels and len(sides) == 1 and labels.shape[0] == self.count
        columns = sides[0] if in_rows else 1
        if labels:
            counts["labels"] = math.prod(labels.shape) // max(columns, 1)
        if any(n != self.count for name, n in counts.items() if name not in self._shared):
            sizes = ", ".join(f"{name} has {n}" for name, n in counts.items())
            raise UsageError(f"{file}: the arrays differ in their number of samples ({sizes})")
        self.labels = _labels(labels, self.count, columns) if labels else None

    def sample(self, index: int) -> dict[str, np.ndarray]:
        sample = {}
        for name, shape in self._shapes.items():
            width = math.prod(shape)
            start = 0 if name in self._shared else index * width
            sample[name] = self._arrays[name].values(start, width).reshape(shape)
        return sample


def array_files(path: Path, specs: Sequence[Input], within: str = "") -> Collection:
    folder, files, _ = files_of(path, ARRAY_SUFFIXES, within)
    opened = lru_cache(maxsize=1)(lambda position: _File(folder / files[position], specs))
    names: list[str] = []
    labels: list[Label] = []
    counts = []
    for position, name in enumerate(files):
        file = opened(position)
        counts.append(file.count)
        names += [name] if file.count == 1 else [f"{name}[{n}]" for n in range(file.count)]
        labels += file.labels or [name.removeprefix(within).rpartition("/")[0] or None] * file.count
    starts = [0, *itertools.accumulate(counts)]

    def read(index: int) -> dict[str, np.ndarray]:
        position = bisect.bisect_right(starts, index) - 1
        return opened(position).sample(index - starts[position])

    def content(index: int) -> bytes:
        return b"".join(array.tobytes() for array in read(index).values())

    labelled = any(label is not None for label in labels)
    return Collection(names, read, content, ARRAYS, labels if labelled else None)


def array_shapes(path: Path) -> list[Shapes]:
    """The shapes in a middling file, by key, and then in the smallest and the largest, if other.

    The key of a `.npy` file is empty. A shape's first axis may count samples, so it matters least.
    """
    folder, files, _ = files_of(path, ARRAY_SUFFIXES)
    found = [{key: array.shape for key, array in _open(folder / file).items()} for file in files]
    found.sort(key=lambda shapes: [shape[::-1] for shape in shapes.values()])
    chosen = found[len(found) // 2], found[0], found[-1]
    return [each for n, each in enumerate(chosen) if each not in chosen[:n]]


def shape_for(name: str, inputs: Sequence[str], shapes: Shapes) -> tuple[int, ...] | None:
    """The shape of the array that would feed this one of a model's `inputs`."""
    keys = [key for key in shapes if key.lower() not in LABEL_KEYS]
    in_order = len(keys) == len(inputs) and _are_in_order(keys)
    return shapes.get(name, shapes[keys[inputs.index(name)]] if in_order else None)


def _are_in_order(keys: Sequence[str]) -> bool:
    return len(keys) == 1 or all(key.startswith("arr_") for key in keys)


def _labels(array: _Array, count: int, columns: int) -> list[Label]:
    values = array.values(0, count * columns)
    if columns == 1:
        return list(
            values.astype("u1" if values.dtype == bool else values.dtype).astype(str).tolist()
        )
    rows = values.reshape(count, columns)
    if np.isin(values, (0, 1)).all():
        return [tuple(map(str, np.flatnonzero(row))) for row in rows]
    if values.dtype.kind not in "fiu":
        raise UsageError(
            f"{array.where} has {columns} values for each sample. Save one class for each, "
            "or a 0 or 1 for each class"
        )
    return [Quantities(tuple(row)) for row in rows.tolist()]


@contextlib.contextmanager
def _reading(where: object) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"{where} is cut off or is not a NumPy file ({error}). Save it with numpy.save or savez"
        ) from error


def _open(file: Path) -> dict[str, _Array]:
    with _reading(file):
        if file.suffix.lower() == ".npy":
            return {"": _Array(file.open("rb"), str(file))}
        archive = zipfile.ZipFile(file)
        keys = {name.removesuffix(".npy"): name for name in archive.namelist()}
        return {key: _Array(archive.open(name), f"{file}: '{key}'") for key, name in keys.items()}


def _by_input(arrays: dict[str, _Array], names: list[str], file: Path) -> dict[str, _Array]:
    if set(names) <= set(arrays):
        return arrays
    if len(arrays) == len(names) and _are_in_order([*arrays]):
        return dict(zip(names, arrays.values(), strict=True))
    raise UsageError(
        f"{file} holds {', '.join(filter(None, arrays)) or 'one array'}, but the model takes "
        f"{', '.join(names)}. Save one array for each input, by name: numpy.savez(file, **inputs)"
    )


def _sample_shape(array: _Array, spec: Input) -> tuple[int, ...]:
    wanted = np.dtype(spec.dtype)
    if array.dtype.kind not in ("fiub" if wanted.kind == "f" else "iub"):
        raise UsageError(f"{array.where} is {array.dtype}, but '{spec.name}' takes {wanted}")
    if (shape := sample_shape(array.shape, spec)) is not None:
        return shape
    advice = "" if spec.size_names else ". If the model takes other sizes too, give --shape data"
    given, one = "x".join(map(str, array.shape)), f"Nx{shape_text(spec)}".rstrip("x")
    raise UsageError(f"{array.where} has the shape {given}, but '{spec.name}' takes {one}{advice}")
