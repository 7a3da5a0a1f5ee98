"""The tokenising of a text into a model's inputs."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

# By a model's input, the field of the tokenizer's result that feeds it.
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
Text = str | tuple[str, str]


class Encoder:
    """The file sets the length, to which every text is padded or cut."""

    def __init__(self, file: os.PathLike[str], specs: Sequence[Any]) -> None:
        from tokenizers import Tokenizer

        self._specs = specs
        self._fitting, self._whole = (Tokenizer.from_file(os.fspath(file)) for _ in range(2))
        self._whole.no_padding()
        self._whole.no_truncation()
        self.length: int = specs[0].shape[0]

    def sample(self, text: Text) -> dict[str, np.ndarray]:
        tokens = self._fitting.encode(*_encodable(text))
        return {s.name: np.array(getattr(tokens, FIELDS[s.name]), s.dtype) for s in self._specs}

    def cuts(self, text: Text, sample: dict[str, np.ndarray]) -> bool:
        """Whether `sample` lacks some of the text. A padded sample needs no counting."""
        padded = "attention_mask" in sample and not sample["attention_mask"].all()
        return not padded and self.count(text) > self.length

    def count(self, text: Text) -> int:
        return len(self._whole.encode(*_encodable(text)))


def _encodable(text: Text) -> tuple[str, str | None]:
    first, second = (text, None) if isinstance(text, str) else text
    return _whole_characters(first), second and _whole_characters(second)


def _whole_characters(text: str) -> str:
    """JSON and command lines can hold half of a surrogate pair."""
    return text.encode(errors="replace").decode()
