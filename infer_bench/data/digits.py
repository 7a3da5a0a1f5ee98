"""Handwritten digits: MNIST's files, and the small set that scikit-learn ships."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from infer_bench.config import size_limits
from infer_bench.core.errors import UsageError
from infer_bench.data.collection import PICTURES, Collection
from infer_bench.data.folders import mnist_files, shipped_file

Digits = tuple[np.ndarray, np.ndarray]  # 8-bit pictures, and their labels
TRAIN, TEST = "train", "t10k"


def mnist(folder: Path, part: str) -> Digits | None:
    files = mnist_files(folder, part)
    if not files:
        return None
    pictures, labels = _read_idx(files[0], 3), _read_idx(files[1], 1)
    if len(pictures) != len(labels):
        raise UsageError(
            f"{files[0]} has {len(pictures)} images but {files[1].name} has {len(labels)} labels. "
            "Download both again"
        )
    return pictures, labels


def shipped_digits(part: str) -> Digits:
    """UCI's 8 × 8 digits, drawn in MNIST's frame. Every fifth is held out for testing."""
    rows = np.loadtxt(shipped_file("sklearn", "datasets/data/digits.csv.gz"), "u1", delimiter=",")
    rows = rows[(np.arange(len(rows)) % 5 == 0) == (part == TEST)]
    small = (rows[:, :64].reshape(-1, 8, 8) * (255 / 16)).astype("uint8")
    grown = [Image.fromarray(digit).resize((20, 20), Image.Resampling.BICUBIC) for digit in small]
    return np.pad(np.array(grown), ((0, 0), (4, 4), (4, 4))), rows[:, 64]


def as_collection(digits: Digits, part: str) -> Collection:
    pictures, labels = digits
    return Collection(
        names=[f"{part}[{index}]" for index in range(len(labels))],
        read=lambda index: Image.fromarray(pictures[index]).convert("RGB"),
        content=lambda index: pictures[index].tobytes(),
        kind=PICTURES,
        labels=[str(label) for label in labels],
        class_count=10 if labels.max() < 10 else None,
    )


def _read_idx(file: Path, rank: int) -> np.ndarray:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            magic, *shape = np.frombuffer(stream.read(4 + 4 * rank), ">u4").tolist()
            if magic != 0x800 + rank or not 0 < math.prod(shape) <= size_limits.BATCH_BYTES:
                raise ValueError("wrong header")
            return np.frombuffer(stream.read(math.prod(shape)), "uint8").reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UsageError(
            f"{file} is cut off or is not an MNIST file ({error}). Download it again"
        ) from error
