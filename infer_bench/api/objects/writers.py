"""Writes samples one at a time, as an .npz, pictures with a table of labels, or JSON Lines."""

import contextlib
import csv
import json
import math
import shutil
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from infer_bench.api.objects.values import Label, UnusableData, is_multi_hot, is_picture, size_of
from infer_bench.data.raw_data import DECODED_MARK

LABELS_FILE = "labels.csv"
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class Writer(ABC):
    name: str  # of the file or folder that `--data` is to be given

    def __init__(self, folder: Path) -> None:
        self.folder, self.size = folder, 0  # in bytes, so far

    @abstractmethod
    def add(self, inputs: Any) -> None: ...

    @abstractmethod
    def finish(self, labels: Sequence[Label]) -> None:
        """Write the labels, and leave only finished files in the folder."""

    def _append(self, name: str, content: bytes) -> None:
        with (self.folder / name).open("ab") as stream:
            self.size += stream.write(content)


def kind_of(inputs: Any) -> type[Writer]:
    if isinstance(inputs, dict):
        return Arrays
    return Texts if isinstance(inputs, str) else Pictures


class Arrays(Writer):
    """Samples of one shape go into one file, and others into a file each."""

    name = "data.npz"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._types: dict[str, np.dtype] = {}
        self._shapes: list[tuple[tuple[int, ...], ...]] = []  # of each sample's inputs

    def add(self, inputs: dict[str, np.ndarray]) -> None:
        self._types = self._types or {name: array.dtype for name, array in inputs.items()}
        if inputs.keys() != self._types.keys():
            raise UnusableData("it has other inputs than the first sample. Give all the same ones")
        self._shapes.append(tuple(inputs[name].shape for name in self._types))
        for position, (name, dtype) in enumerate(self._types.items()):
            array, first = inputs[name], self._shapes[0][position]
            if array.ndim != len(first):
                raise UnusableData(
                    f"it is {size_of(array)}, and the first was {'x'.join(map(str, first))}. "
                    "Give all the same number of axes"
                )
            if array.dtype != dtype and not np.array_equal(array.astype(dtype), array):
                raise UnusableData(f"it is {array.dtype}, and the first was {dtype}. Give one type")
            self._append(f"{position}.bin", array.astype(dtype, copy=False).tobytes())

    def finish(self, labels: Sequence[Label]) -> None:
        drafts = [self.folder / f"{position}.bin" for position in range(len(self._types))]
        with contextlib.ExitStack() as stack:
            streams = [stack.enter_context(draft.open("rb")) for draft in drafts]
            if len(set(self._shapes)) == 1:
                self._save(self.folder / self.name, streams, self._shapes[0], labels)
            else:
                self.name = "arrays"
                (self.folder / self.name).mkdir()
                for n, (shapes, label) in enumerate(zip(self._shapes, labels, strict=True)):
                    self._save(
                        self.folder / self.name / f"item{n:07}.npz", streams, shapes, [label]
                    )
        for draft in drafts:
            draft.unlink()

    def _save(
        self,
        file: Path,
        streams: Sequence[BinaryIO],
        shapes: Sequence[tuple[int, ...]],
        labels: Sequence[Label],
    ) -> None:
        """Entries are undated, so that the same samples give the same bytes."""
        with zipfile.ZipFile(file, "w") as archive:
            for (name, dtype), stream, shape in zip(
                self._types.items(), streams, shapes, strict=True
            ):
                header = {
                    "descr": dtype.str,
                    "fortran_order": False,
                    "shape": (len(labels), *shape),
                }
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                    np.lib.format.write_array_header_1_0(entry, header)
                    for _ in labels:
                        entry.write(stream.read(math.prod(shape) * dtype.itemsize))
            if labels[0] is not None:
                with archive.open(zipfile.ZipInfo("labels.npy"), "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, np.array(labels))


class Pictures(Writer):
    name = "pictures"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._names: list[str] = []
        (folder / self.name).mkdir()

    def add(self, inputs: Any) -> None:
        suffix = ".png" if is_picture(inputs) else inputs.suffix.lower()
        file = self.folder / self.name / f"item{len(self._names):07}{suffix}"
        if not is_picture(inputs):
            shutil.copyfile(inputs, file)
        elif inputs.mode in ("I", "F"):
            raise UnusableData(
                f"a picture of mode {inputs.mode} has no fixed white. Give it as an array"
            )
        else:
            picture = inputs if inputs.mode in _PNG_MODES else inputs.convert("RGB")
            picture.save(file, compress_level=1)
            (file.parent / DECODED_MARK).touch()
        self._names.append(file.name)
        self.size += file.stat().st_size

    def finish(self, labels: Sequence[Label]) -> None:
        first = labels[0]
        if first is None:
            return
        if isinstance(first, np.ndarray) and not is_multi_hot(first):
            raise UnusableData("a picture can have one number to predict. For several, give arrays")
        with (self.folder / LABELS_FILE).open("w", encoding="utf-8", newline="") as stream:
            table = csv.writer(stream)
            table.writerow(["file", *(range(len(first)) if is_multi_hot(first) else ["label"])])
            for name, label in zip(self._names, labels, strict=True):
                table.writerow([name, *np.array(label).ravel().tolist()])


class Texts(Writer):
    name = "texts.jsonl"
    _DRAFT = "texts.txt"

    def add(self, inputs: str) -> None:
        self._append(self._DRAFT, json.dumps(inputs).encode() + b"\n")

    def finish(self, labels: Sequence[Label]) -> None:
        if isinstance(labels[0], np.ndarray):
            raise UnusableData(
                "a text can have one label only. Give a number or a name as its label"
            )
        draft = self.folder / self._DRAFT
        with draft.open("rb") as texts, (self.folder / self.name).open("wb") as stream:
            for text, label in zip(texts, labels, strict=True):
                row = {"text": json.loads(text)} | ({} if label is None else {"label": label})
                stream.write(json.dumps(row).encode() + b"\n")
        draft.unlink()
