"""One input or one label, whichever library made it."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from infer_bench.data.folders import IMAGE_SUFFIXES


class UnusableData(Exception):
    """The data cannot be read, or could be read in two ways. The caller says which data."""


# An array is a row: bytes with a 0 or a 1 for each class, or floats to predict.
Label = int | float | str | np.ndarray | None


def is_multi_hot(label: Label) -> TypeGuard[np.ndarray]:
    return isinstance(label, np.ndarray) and label.dtype == np.uint8


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and len(value.shape) > 0


def is_picture(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")  # a board may have none
    return bool(pillow) and isinstance(value, pillow.Image)  # type: ignore[union-attr]


def is_picture_or_text(value: Any) -> bool:
    return is_picture(value) or isinstance(value, str | os.PathLike)


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a tensor, on any device
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
        return value.numpy()
    try:
        array = np.asarray(value)
    except ValueError:  # its rows differ in length
        array = np.empty(0, object)
    if array.dtype.kind not in "biuf":
        raise UnusableData(
            f"it holds a {type(value).__name__} that is not an array of numbers, a PIL picture or "
            "a text. Give one of those"
        )
    return array


def as_file_or_text(value: str | os.PathLike[str]) -> Path | str:
    named = os.fspath(value)
    if os.path.isfile(named) and named.lower().endswith(IMAGE_SUFFIXES):  # noqa: PTH113
        return Path(named)
    one_word = len(named.split()) == 1
    if not isinstance(value, str) or (one_word and named.lower().endswith(IMAGE_SUFFIXES)):
        raise UnusableData(f"{named} is not a picture file. Check the path")
    return str(value)


def as_label(value: Any) -> Label:
    if value is None or isinstance(value, str):
        return value and str(value)
    what = f"a {type(value).__name__}"
    with contextlib.suppress(UnusableData):
        array = as_array(value).squeeze()
        if array.ndim == 0:
            return int(array) if float(array).is_integer() else float(array)
        if array.ndim == 1 and np.isin(array, (0, 1)).all():
            return array.astype(np.uint8)
        if array.ndim == 1 and array.dtype.kind == "f":
            return array.astype(np.float64)
        what = f"an array of {size_of(array)}"
    raise UnusableData(
        f"its label is {what}, which is no class. Give numbers, a name, or a 0 or 1 for "
        "each class; or give the inputs alone. Boxes and masks are read from files, with labels="
    )


def size_of(array: np.ndarray) -> str:
    return "x".join(map(str, array.shape)) or "one number"
