"""A self-test's arrays against what the sweep recorded."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Finding = tuple[bool, str]  # whether it passed, and in words


def against_the_record(
    calls: Sequence[np.ndarray], expected: dict[str, Any], stored: Mapping[str, np.ndarray], of: str
) -> Finding:
    """`calls` has one input or output of each call. `expected` names its parts in `stored`."""
    for got, shape in zip(calls, expected["shapes"], strict=True):
        if list(got.shape) != shape:
            return False, f"the shape {got.shape}, not {tuple(shape)}"
    values = np.concatenate([got.ravel() for got in calls])
    margins = []
    for name, needed_db in expected["snr_db"].items():
        wanted, got = stored[f"{name}/values"], values[stored[f"{name}/places"]]
        if not np.array_equal(wanted, got, wanted.dtype.kind == "f"):
            margins.append((_snr_db(wanted, got) - needed_db, needed_db))
    if not margins:
        return True, f"equal to {of}" if values.size else f"empty, as was {of}"
    margin, needed_db = min(margins)
    return margin >= 0, f"SNR {needed_db + margin:.0f} dB against {of}; {needed_db:g} is needed"


def without_a_record(calls: Sequence[np.ndarray], rows: int | None, width: int | None) -> Finding:
    """`rows` is the batch size, if each item has a row, and `width` that of a vector."""
    for got in calls:
        if (rows and got.shape[:1] != (rows,)) or (rows and width and got.size != rows * width):
            return False, f"the shape {got.shape} does not fit a batch of {rows}"
        if not np.isfinite(got).all():
            return False, "it has NaN or infinite values"
    return True, f"finite, with the shape {calls[0].shape}; its values are not compared"


def _snr_db(wanted: np.ndarray, got: np.ndarray) -> float:
    finite = np.isfinite(wanted)
    wanted, got = wanted[finite].astype("f8"), got[finite].astype("f8")
    if not np.isfinite(got).all():
        return -math.inf
    signal, noise = max(np.sum(wanted**2), 1e-6), max(np.sum((got - wanted) ** 2), 1e-30)
    return 10 * (math.log10(signal) - math.log10(noise))
