"""The evaluated items as the user has them, for a worker that times the way to their answers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.config.request import DataSpec
from infer_bench.core.manifest import Manifest
from infer_bench.core.serialization import dumps
from infer_bench.data.folders import kind_of
from infer_bench.data.inputs import EVALUATION, Inputs
from infer_bench.standalone.text_runner.text_input import Prompted, Text

DECODED_MARK = ".decoded"  # in a folder of pictures that the user gave as objects, and not as files


@dataclass(frozen=True)
class RawData:
    kind: str  # `decoded`, or as `kind_of` gives it
    place: Path  # the folder of the picture files, or else the file for `save`

    @classmethod
    def of(cls, data: Path, pictures: str | None) -> "RawData":
        were_decoded = pictures and Path(pictures, DECODED_MARK).exists()
        return cls("decoded" if were_decoded else kind_of(data), Path(pictures or ""))

    @property
    def needs_saving(self) -> bool:
        return self.kind in ("texts", "mnist")

    def reader(self, inputs: Inputs) -> Callable[[int], Any]:
        """The function from an item's index to what `Model.answer` would be given."""
        if self.kind == "images":
            names = inputs.names()
            return lambda index: self.place / names[index]
        if self.kind == "decoded":
            from infer_bench.standalone.picture_input import decode

            names = inputs.names()
            return lambda index: decode(self.place / names[index])
        if self.kind == "texts":
            return [*map(_as_text, json.loads(self.place.read_bytes()))].__getitem__
        if self.kind == "mnist":
            from PIL import Image

            digits = np.load(self.place)
            return lambda index: Image.fromarray(digits[index])
        return lambda index: inputs.batch(index, 1)


def _as_text(stored: Any) -> Text:
    if isinstance(stored, dict):
        return Prompted(**stored)
    return stored if isinstance(stored, str) else tuple(stored)


def save(raw: RawData, spec: DataSpec, model: Manifest) -> None:
    """Read the items out of the user's file once, so that a timing worker need not parse it."""
    from infer_bench.data.selection import select

    selection = select(spec, model, EVALUATION)
    items = map(selection.collection.read, selection.indices)
    if raw.kind == "texts":
        raw.place.write_text(dumps([*items]))
    else:
        with raw.place.open("wb") as stream:
            np.save(stream, np.stack([np.asarray(each.convert("L")) for each in items]))
