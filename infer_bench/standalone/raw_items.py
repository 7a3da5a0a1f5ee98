"""The way from a raw item, in any of its forms, to the sample that the engine takes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .array_samples import Arrays, holds_arrays, read_samples, samples_in
from .own_sizes import sample_shape, sizes_in
from .picture_samples import Decoded, Preprocessor, takes_pictures
from .text_runner.text_input import Encoder, Prompted

_MOST_CHARACTERS = 10_000_000
_SHOWN_CHARACTERS = 60
_SHOWN_PATH = 300


class ItemError(ValueError):
    """One item has no answer. The model goes on working."""

    def __init__(self, item: str, reason: str) -> None:
        super().__init__(item, reason)
        self.item, self.reason = item, reason

    def __str__(self) -> str:
        return f"{self.item}: {self.reason}"


@dataclass(frozen=True)
class Prepared:
    sample: Arrays
    size: tuple[int, int] | None = None  # of its picture
    cut: bool = False  # its text was too long
    second: Arrays | None = None  # of an embedder's pair, whose texts are embedded apart

    @property
    def samples(self) -> list[Arrays]:
        return [self.sample, self.second] if self.second else [self.sample]


class RawItems:
    """Any number of threads may share one."""

    def __init__(
        self,
        deployment: dict[str, Any],
        specs: Sequence[Any],
        pictures: Preprocessor,
        encoder: Encoder | None,
    ) -> None:
        self._specs, self._deployment = specs, deployment
        self._takes_pictures = takes_pictures(deployment)
        self.pictures, self.encoder = pictures, encoder

    def decode(self, item: Any, bgr: bool = False) -> Any:
        """The first half of the way. It gives a decoded picture, a text, or one sample."""
        if item is None:
            raise ValueError("there is no item. OpenCV gives None for a frame that it cannot read")
        if isinstance(item, Mapping):
            return _the_one(samples_in(item, self._specs, self._deployment))
        if self.encoder:
            return _checked_text(item)
        if isinstance(item, str | os.PathLike) and holds_arrays(item):
            return _the_one(read_samples(item, self._specs, self._deployment))
        if self._is_a_sample(item):
            return _the_one(samples_in({"": item}, self._specs, self._deployment))
        return self.picture(item, bgr)

    def preprocess(self, decoded: Any) -> Prepared:
        if isinstance(decoded, Decoded):
            return Prepared(self.pictures.sample(decoded), decoded.size)
        if isinstance(decoded, dict):
            sizes_in(decoded, self._specs)  # which raises if they do not fit each other
            return Prepared(decoded)
        assert self.encoder
        if isinstance(decoded, tuple) and self._deployment["answer"]["kind"] == "embedding":
            prompts = self._deployment["pair_prompts"]
            first, second = map(self.preprocess, map(Prompted, decoded, prompts))
            return Prepared(first.sample, cut=first.cut or second.cut, second=second.sample)
        sample = self.encoder.sample(decoded)
        return Prepared(sample, cut=self.encoder.cuts(decoded, sample))

    def picture(self, item: Any, bgr: bool = False, whole: bool = False) -> Decoded:
        if not self._takes_pictures:
            forms = ".csv, .jsonl or --text" if self.encoder else "arrays, .npy or .npz"
            raise ValueError(f"this model takes no pictures. Give it {forms}")
        return self.pictures.decode(item, bgr, whole)

    def is_one(self, items: Any) -> bool:
        """Whether this is a single item, though one could iterate over it."""
        is_frame = isinstance(items, np.ndarray) and items.ndim == 3 and items.shape[2] == 3
        return isinstance(items, str | bytes | bytearray | os.PathLike | Mapping) or (
            is_frame and self._takes_pictures
        )

    def _is_a_sample(self, item: Any) -> bool:
        """A model that was measured on arrays takes them as it did then, with no preprocessing."""
        if not self._takes_pictures:
            return isinstance(item, np.ndarray | list)
        if not (isinstance(item, np.ndarray) and self._deployment["measured_on_arrays"]):
            return False
        (spec, *_), is_raw = self._specs, item.dtype == np.uint8 and item.shape[2:] == (3,)
        fits = item.shape == sample_shape(item.shape, spec)
        return fits and (spec.dtype == "uint8" or not is_raw)

    def name(self, item: Any) -> str:
        """The words by which a person knows the item."""
        if isinstance(item, Prompted):
            return self.name(item.text)
        if isinstance(item, str) and self.encoder:
            return repr(excerpt(item))
        if isinstance(item, tuple) and len(item) == 2 and self.encoder:
            return " and ".join(map(self.name, item))
        if isinstance(item, str | os.PathLike):
            return os.fsdecode(item)[:_SHOWN_PATH]
        if isinstance(item, bytes | bytearray | memoryview):
            return f"the {len(item):,} bytes"
        if isinstance(item, np.ndarray):
            return f"the {item.dtype} array of shape {item.shape}"
        if item is None:
            return "None"
        return getattr(item, "filename", None) or f"the {type(item).__name__}"


def reason_of(error: Exception) -> str:
    """Each decoder and runtime has exceptions of its own, so any is put in words."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}. Check the path"
    text = " ".join(str(error).split())
    return text if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {text}"


def excerpt(text: str) -> str:
    return " ".join(text[: 10 * _SHOWN_CHARACTERS].split())[:_SHOWN_CHARACTERS]


def _checked_text(item: Any) -> str | tuple[str, str] | Prompted:
    if isinstance(item, Prompted) and not isinstance(item.text, str):
        raise ValueError("a prompt goes with one text, as a string")
    plain = item.text if isinstance(item, Prompted) else item
    texts = plain if isinstance(plain, tuple) and len(plain) == 2 else (plain,)
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("this model takes a text as a string, or a tuple of two")
    if sum(map(len, texts)) > _MOST_CHARACTERS:
        raise ValueError(f"it has over {_MOST_CHARACTERS:,} characters. Give a part of it")
    return item


def _the_one(samples: list[Arrays]) -> Arrays:
    if len(samples) > 1:
        raise ValueError(f"it holds {len(samples)} samples. Give each to `answers`")
    return samples[0]
