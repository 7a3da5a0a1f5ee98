"""The worker task behind `--metric`: a user's score of the whole set, with a paired interval."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.core.errors import InferBenchError, UsageError, one_line
from infer_bench.core.items import pack
from infer_bench.core.manifest import Manifest
from infer_bench.core.records import Metric, Prepared
from infer_bench.core.row import known
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import MappedCalls, append_call
from infer_bench.tasks.bootstrap import resamples, with_interval
from infer_bench.workers import user_code
from infer_bench.workers.server import heartbeat

_SHUFFLES = 39  # outputs that ignore their items beat all of these once in 40 times
_ROUNDING = 1e-4  # of a score, by which the order of an FP32 sum may move it


def check(function: str) -> None:
    user_code.load(function)


def score(
    function: str, model: Manifest, data: Prepared, inputs: Path, reference: Path, actual: Path
) -> Metric:
    """`actual` is in a scratch folder, which this writes in too."""
    own, names = user_code.load(function), [output.name for output in model.outputs]
    items = _Items(Inputs(inputs, model.inputs), data, actual.with_name("targets.npy"))
    sides = [MappedCalls(file, len(names), model.per_item) for file in (actual, reference)]
    if len(sides[1]) < items.count:
        raise UsageError(
            f"--metric {function} needs every item's outputs, and the bundle has those of "
            f"{len(sides[1])}. Export it again, with this --metric"
        )

    def one(side: MappedCalls, chosen: Sequence[int], of: Sequence[int] | None = None) -> float:
        """Score the outputs of the `chosen` items, as answers to those or to the items `of`."""
        outputs = [dict(zip(names, each, strict=True)) for each in side.take(chosen)]
        try:
            return float(own(outputs, items.take(of or chosen)))
        except Exception as error:
            raise UsageError(
                f"--metric {function} failed ({type(error).__name__}: {one_line(error, 200)}). "
                "It gets (outputs, items), two lists of dicts, and returns one number"
            ) from error

    everything = range(items.count)
    value, expected = (one(side, everything) for side in sides)
    if not math.isfinite(expected):
        raise UsageError(f"--metric {function} gave {expected}. It must return a finite number")
    if not math.isfinite(value):
        raise InferBenchError(f"--metric {function} gave {value} for this cell's outputs")
    pairs = (zip(*(side.take([n])[0] for side in sides), strict=True) for n in everything)
    differs = not all(np.array_equal(ours, theirs) for pair in pairs for ours, theirs in pair)
    scale = max(abs(value), abs(expected), 1)
    # Even equal outputs are resampled, since `compare` may pair them with another run's.
    ours, changes = [], []
    for drawn in resamples(items.count):
        chosen = items.by_content[drawn].tolist()
        ours.append(one(sides[0], chosen))
        if differs:
            changes.append(ours[-1] - one(sides[1], chosen))
    change = with_interval(value - expected, changes, items.count, differs, scale)
    low, high = known(change.interval)
    random, shuffled = np.random.default_rng(0), []
    with contextlib.suppress(UsageError):  # it may need each item's own outputs
        for _ in range(_SHUFFLES):
            heartbeat()
            shuffled.append(one(sides[1], random.permutation(items.count).tolist(), everything))
    moved = not np.allclose(shuffled, expected, _ROUNDING, 0)
    best = max(filter(math.isfinite, shuffled), default=None) if moved else None
    return Metric(
        value, expected, low, high, function, resampled=pack(np.array(ours)), shuffled=best
    )


class _Items:
    """What a metric is told of each item. It gets fresh copies, which it may change."""

    def __init__(self, inputs: Inputs, data: Prepared, scratch: Path) -> None:
        self.count, self._inputs = inputs.count, inputs
        keys = inputs.keys()
        # In this order, the same items give the same resamples, whatever their names and order.
        self.by_content = (
            np.arange(self.count) if keys is None else np.lexsort((inputs.label_keys(), keys))
        )
        self._plain = [
            {
                "name": name,
                "label": label if label >= 0 else None,
                "path": str(Path(data.folder, name)) if data.folder else None,
                "size": inputs.size(index),
                "placement": inputs.placement(index) or None,
            }
            for index, (name, label) in enumerate(
                zip(inputs.names(), inputs.labels.tolist(), strict=True)
            )
        ]
        with scratch.open("wb") as stream:  # masks are too many to hold in memory
            for index, label in enumerate(inputs.labels):
                has_target = inputs.has_target(index)
                append_call(stream, [inputs.target(index) if has_target else np.array([label])])
        self._labels = MappedCalls(scratch, 1, per_item=False)

    def take(self, chosen: Sequence[int]) -> list[dict[str, Any]]:
        items = []
        for index, (labels,) in zip(chosen, self._labels.take(chosen), strict=True):
            labelled = self._inputs.has_target(index) or self._inputs.labels[index] >= 0
            items.append(self._plain[index] | {"labels": labels if labelled else None})
        return items
