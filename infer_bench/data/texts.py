"""The texts that `--data` or `--calib` names."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from infer_bench.config.size_limits import read_user_text
from infer_bench.config.source import GET_HF
from infer_bench.core.errors import UsageError, require
from infer_bench.core.manifest import TOKENIZER_FILE, Manifest
from infer_bench.data.collection import TEXTS, Collection
from infer_bench.standalone.text_runner.text_input import Encoder
from infer_bench.standalone.text_runner.text_tables import read_texts

_LENGTH_STEP = 16


def text_file(file: Path, with_labels: bool) -> Collection:
    content = read_user_text(file)
    try:
        found = read_texts(content, file, with_labels)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return Collection(
        names=[f"{file.name}:{line}" for line in found.lines],
        read=found.texts.__getitem__,
        content=lambda index: found.texts[index].encode(errors="replace"),
        kind=TEXTS,
        labels=found.labels if any(found.labels or ()) else None,
        notes=found.notes,
        unread_texts=found.unread_texts,
    )


def encoder_of(model: Manifest, exported: Path) -> Encoder:
    require("tokenizers", GET_HF)
    return Encoder(exported / TOKENIZER_FILE, model.inputs)


def length_note(encoder: Encoder, texts: Iterable[str]) -> str:
    counts = np.fromiter(map(encoder.count, texts), int)
    length, longest = encoder.length, int(counts.max())
    start = f"every text is padded or cut to {length} tokens, and timed so"
    if cut := int((counts > length).sum()):
        return (
            f"{start}. {cut} of the {len(counts)} evaluated were cut; the longest has {longest}. "
            "--shape sets the length"
        )
    enough = -(-longest // _LENGTH_STEP) * _LENGTH_STEP
    advice = f", so --shape {enough} would hold them and run faster" if enough < length else ""
    return f"{start}. None of the evaluated was cut; the longest has {longest}{advice}"
