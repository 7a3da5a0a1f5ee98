"""The tokenising of a text, or of a pair of them, into a model's inputs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# By a model's input, the field of the tokenizer's result that feeds it.
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
POOLING_MASK = "pooling_mask"  # the input of an embedder that leaves its prompt out of the pooling
QUERY, DOCUMENT = "query", "document"
_ALSO_CALLED = {DOCUMENT: ("passage", "corpus"), QUERY: ()}


@dataclass(frozen=True)
class Prompted:
    text: str
    prompt: str  # the name of one of the model's prompts


Text = str | tuple[str, str] | Prompted


class Encoder:
    """`prompts` are by name, and "" names the default. `most_tokens` is an engine's own limit."""

    def __init__(
        self,
        file: os.PathLike[str],
        specs: Sequence[Any],
        prompts: dict[str, str] | None = None,
        most_tokens: int | None = None,
    ) -> None:
        from tokenizers import Tokenizer

        self._specs, self._prompts = specs, prompts or {}
        self._fitting, self._whole = (Tokenizer.from_file(os.fspath(file)) for _ in range(2))
        self._whole.no_padding()
        self._whole.no_truncation()
        first, cutting = specs[0], self._fitting.truncation or {}
        limits = cutting.get("max_length"), most_tokens if first.size_names else first.shape[0]
        self.length: int = min(filter(None, limits), default=first.shape[0])
        self._fitting.enable_truncation(self.length, direction=cutting.get("direction", "right"))
        if not first.size_names and not self._fitting.padding:
            self._fitting.enable_padding(length=first.shape[0], pad_id=first.pad_value or 0)

    def sample(self, text: Text) -> dict[str, np.ndarray]:
        tokens = self._fitting.encode(*self._parts(text))
        if not any(mask := tokens.attention_mask):
            raise ValueError("it has no tokens. Give a text that is not empty")
        sample = {}
        for spec in self._specs:
            field = FIELDS.get(spec.name)
            sample[spec.name] = np.array(getattr(tokens, field) if field else mask, spec.dtype)
        if POOLING_MASK in sample and (prompt := self._prompt(text)):
            alone = self._whole.encode(prompt)
            sample[POOLING_MASK][mask.index(1) :][: len(alone) - alone.special_tokens_mask[-1]] = 0
        return sample

    def cuts(self, text: Text, sample: dict[str, np.ndarray]) -> bool:
        """Whether `sample` lacks some of the text. One with room left needs no counting."""
        used = int(np.count_nonzero(sample.get("attention_mask", np.ones(self.length))))
        return used >= self.length and self.count(text) > self.length

    def count(self, text: Text) -> int:
        return len(self._whole.encode(*self._parts(text)))

    def _parts(self, text: Text) -> tuple[str, str | None]:
        plain = text.text if isinstance(text, Prompted) else text
        first, second = (plain, None) if isinstance(plain, str) else plain
        return _whole_characters(self._prompt(text) + first), second and _whole_characters(second)

    def _prompt(self, text: Text) -> str:
        """A query or a document gets no prompt, if the model has none for it."""
        name = text.prompt if isinstance(text, Prompted) else ""
        if name and name not in self._prompts and name not in _ALSO_CALLED:
            known = ", ".join(filter(None, {**_ALSO_CALLED, **self._prompts}))
            raise ValueError(f"the model has no prompt named {name!r}. Give one of: {known}")
        names = (name, *_ALSO_CALLED.get(name, ()))
        return next((self._prompts[each] for each in names if each in self._prompts), "")


def _whole_characters(text: str) -> str:
    """JSON and command lines can hold half of a surrogate pair."""
    return text.encode(errors="replace").decode()
