"""What a cell gives on the made-up inputs, kept small enough for a run's records."""

from collections.abc import Iterator, Sequence

import numpy as np

from infer_bench.core.drift import snr_db
from infer_bench.core.items import pack
from infer_bench.core.records import Excerpt, Excerpts

REFERENCE_FILE = "self-test.npy"  # the reference's outputs on them, beside those on the data
_OUTPUT_VALUES, _INPUT_VALUES, _FEWEST_VALUES = 2048, 512, 64
_GOLDEN_RATIO = 0.618034  # steps of it share no period with an array's axes
_LARGE = 8  # beside such values, an SNR does not notice scores of 0 to 1
Calls = Sequence[Sequence[np.ndarray]]


def excerpts(calls: Calls, reference: Calls | None = None) -> tuple[Excerpts, ...]:
    """Sample each array of the calls. Outputs come with a `reference`, and inputs without."""
    budget = _INPUT_VALUES if reference is None else _OUTPUT_VALUES
    count, found = max(budget // len(calls[0]), _FEWEST_VALUES), []
    for n in range(len(calls[0])):
        shapes = tuple(call[n].shape for call in calls)
        values = _joined(calls, n)
        alike = reference and shapes == tuple(call[n].shape for call in reference)
        expected = _joined(reference, n) if reference and alike else None
        parts = tuple(
            Excerpt(
                pack(places.astype("u4")),
                pack(values[places]),
                None if expected is None else snr_db(expected[places], values[places]),
            )
            for places in _places(values, count, with_scores=reference is not None)
        )
        found.append(Excerpts(shapes, parts))
    return tuple(found)


def _joined(calls: Calls, position: int) -> np.ndarray:
    return np.concatenate([call[position].ravel() for call in calls])


def _places(values: np.ndarray, count: int, with_scores: bool) -> Iterator[np.ndarray]:
    """Choose places among all values, then among the scores beside a detector's pixels."""
    sizes = np.nan_to_num(np.abs(values.astype("f4")))
    yield _chosen(sizes, count)
    if with_scores and values.dtype.kind == "f" and sizes.max(initial=0) > _LARGE:
        scores = np.flatnonzero((values >= 0) & (values <= 1))
        if len(scores) > len(values) / 8:
            yield scores[_chosen(sizes[scores], count // 4)]


def _chosen(sizes: np.ndarray, count: int) -> np.ndarray:
    """Choose evenly spread places, and the largest values too, since most may be zero."""
    if len(sizes) <= count:
        return np.arange(len(sizes))
    largest = np.argpartition(sizes, -(count // 4))[-(count // 4) :]
    spread = np.arange(count - len(largest)) * _GOLDEN_RATIO % 1 * len(sizes)
    return np.union1d(largest, spread.astype(int))
