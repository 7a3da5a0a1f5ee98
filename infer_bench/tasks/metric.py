"""The worker task behind `--metric`: a user's score of the whole set, with a paired interval."""

import copy
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.core.errors import InferBenchError, UsageError, one_line
from infer_bench.core.manifest import Manifest
from infer_bench.core.records import Metric
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import read_calls
from infer_bench.workers import user_code
from infer_bench.workers.server import heartbeat

_FEWEST_RESAMPLES, _MOST_RESAMPLES, _RESAMPLING_S = 200, 2000, 10
_Z_SQUARED = 1.96**2


def check(function: str) -> None:
    user_code.load(function)


def score(function: str, model: Manifest, inputs: Path, reference: Path, actual: Path) -> Metric:
    stored, own = Inputs(inputs, model.inputs), user_code.load(function)
    items = [
        {"name": name, "label": label if label >= 0 else None}
        for name, label in zip(stored.names(), stored.labels.tolist(), strict=True)
    ]
    sides = [_by_item(file, model)[: len(items)] for file in (actual, reference)]

    def both(chosen: Any) -> list[float]:
        heartbeat()
        try:
            # Copies, since a metric that rescales boxes in place would spoil every later call.
            return [float(own(_copies(s, chosen), _copies(items, chosen))) for s in sides]
        except Exception as error:
            raise UsageError(
                f"--metric {function} failed ({type(error).__name__}: {one_line(error, 200)}). "
                "It gets (outputs, items), two lists of dicts, and returns one number"
            ) from error

    value, expected = both(range(len(items)))
    if not math.isfinite(expected):
        raise UsageError(f"--metric {function} gave {expected}. It must return a finite number")
    if not math.isfinite(value):
        raise InferBenchError(f"--metric {function} gave {value} for this cell's outputs")
    random, deadline = np.random.default_rng(0), time.monotonic() + _RESAMPLING_S
    changes: list[float] = []
    for done in range(_MOST_RESAMPLES):
        if done >= _FEWEST_RESAMPLES and time.monotonic() > deadline:
            break
        # Both sides get the same items, so the luck of the draw cancels.
        ours, theirs = both(random.integers(len(items), size=len(items)))
        if math.isfinite(ours - theirs):
            changes.append(ours - theirs)
    change = value - expected
    low, high = np.percentile(changes or [change], [2.5, 97.5]).tolist()
    scale = max(abs(value), abs(expected), 1)
    if high - low <= 1e-12 * scale and not _identical(*sides):
        # No item moved the score, which a bootstrap takes for certainty. Allow for the share of
        # items that would and went unseen, as the score interval on top-1 does.
        unseen = scale * _Z_SQUARED / (len(items) + _Z_SQUARED)
        low, high = change - unseen, change + unseen
    return Metric(value, expected, min(low, change), max(high, change))


def _copies(dicts: list[dict[str, Any]], chosen: Any) -> list[dict[str, Any]]:
    return [{key: copy.copy(value) for key, value in dicts[n].items()} for n in chosen]


def _identical(ours: list[dict[str, np.ndarray]], theirs: list[dict[str, np.ndarray]]) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(np.array_equal(a[name], b[name]) for a, b in pairs for name in a)


def _by_item(file: Path, model: Manifest) -> list[dict[str, np.ndarray]]:
    names = [output.name for output in model.outputs]
    calls = read_calls(file, len(names))
    items = (row for c in calls for row in zip(*c, strict=True)) if model.per_item else calls
    return [dict(zip(names, item, strict=True)) for item in items]
