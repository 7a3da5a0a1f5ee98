"""A model's outputs on disk: the arrays of one call after another, in one file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

OUTPUTS_FILE = "outputs.npy"


def append_call(stream: IO[bytes], outputs: Sequence[np.ndarray]) -> None:
    for output in outputs:
        np.save(stream, output, allow_pickle=False)


def read_calls(file: Path, outputs: int) -> Iterator[list[np.ndarray]]:
    with file.open("rb") as stream:
        while stream.peek(1):
            yield [np.lib.format.read_array(stream, allow_pickle=False) for _ in range(outputs)]
