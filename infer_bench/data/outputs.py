"""A model's outputs on disk: the arrays of one call after another, in one file."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from infer_bench.core.manifest import Manifest

OUTPUTS_FILE = "outputs.npy"


def append_call(stream: IO[bytes], outputs: Sequence[np.ndarray]) -> None:
    for output in outputs:
        np.save(stream, output, allow_pickle=False)


def read_calls(file: Path, outputs: int) -> Iterator[list[np.ndarray]]:
    with file.open("rb") as stream:
        while stream.peek(1):
            yield [np.lib.format.read_array(stream, allow_pickle=False) for _ in range(outputs)]


def read_items(file: Path, model: Manifest) -> Iterator[list[np.ndarray]]:
    """Each item's outputs, as a batch of one. Those that filled up the last batch come too."""
    for call in read_calls(file, len(model.outputs)):
        if model.per_item:
            yield from ([rows[n : n + 1] for rows in call] for n in range(len(call[0])))
        else:
            yield call


class MappedCalls:
    """The arrays of such a file, mapped into memory. Changes to them stay out of the file."""

    def __init__(self, file: Path, outputs: int, per_item: bool) -> None:
        """With `per_item`, an entry is one row of a call."""
        self._file, self._outputs, self._per_item = file, outputs, per_item
        self._arrays: list[tuple[tuple[int, ...], np.dtype, int, bool]] = []
        with file.open("rb") as stream:
            while stream.peek(1):
                np.lib.format.read_magic(stream)
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
                self._arrays.append((shape, dtype, stream.tell(), fortran))
                stream.seek(math.prod(shape) * dtype.itemsize, os.SEEK_CUR)
        self._batch = self._arrays[0][0][0] if per_item else 1

    def __len__(self) -> int:
        return len(self._arrays) // self._outputs * self._batch

    def take(self, entries: Sequence[int]) -> list[list[np.ndarray]]:
        """An entry that is taken twice gets arrays of its own each time."""
        maps: list[np.ndarray] = []
        seen: Counter[int] = Counter()
        taken = []
        for entry in entries:
            if seen[entry] == len(maps):
                maps.append(np.memmap(self._file, mode="c"))
            call, row = divmod(entry, self._batch)
            first = call * self._outputs
            arrays: list[np.ndarray] = [
                np.ndarray(shape, dtype, maps[seen[entry]], offset, order="F" if fortran else "C")
                for shape, dtype, offset, fortran in self._arrays[first : first + self._outputs]
            ]
            taken.append([array[row] for array in arrays] if self._per_item else arrays)
            seen[entry] += 1
        return taken
