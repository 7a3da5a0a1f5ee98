"""The range of the items' own sizes, and a few buckets that cover it."""

import numpy as np

from infer_bench.core.manifest import Manifest, SizeRange
from infer_bench.data.inputs import Inputs
from infer_bench.standalone.own_sizes import may_pad

MOST_BUCKETS = 8  # each is a build of its own
_PERCENTILES, _STEP = (50, 90, 100), 8
_LONG_TEXT = 512  # tokens


def of(items: Inputs, model: Manifest, most_tokens: int | None) -> SizeRange:
    """It includes the model's usual size, which made-up inputs have."""
    usual = model.open_sizes
    own = [items.sizes(index) for index in range(items.count)]
    table = np.array([[each[name] for name in usual] for each in [*own, usual]])
    least, most = table.min(0), table.max(0)
    if most_tokens:  # longer texts will come than those of the data
        least, most = least * 0 + 1, np.clip(2 * most, _LONG_TEXT, None).clip(None, most_tokens)
    buckets = np.unique(table, axis=0)
    if may_pad(model.inputs):
        ends = -(-np.percentile(table[:-1], _PERCENTILES, 0, method="higher") // _STEP) * _STEP
        buckets = np.unique(np.minimum([*ends, most], most), axis=0)

    def named(sizes: np.ndarray) -> dict[str, int]:
        return dict(zip(usual, map(int, sizes), strict=True))

    listed = tuple(map(named, buckets)) if len(buckets) <= MOST_BUCKETS else ()
    return SizeRange(named(least), named(np.median(table[:-1], 0)), named(most), listed)
