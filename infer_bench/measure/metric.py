"""The worker task behind `--metric`: a user's score of the whole set, with a paired interval."""

import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench import user_code
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import read_calls
from infer_bench.errors import UsageError, one_line
from infer_bench.measure.server import heartbeat
from infer_bench.models.manifest import Manifest
from infer_bench.store.records import Metric

_FEWEST_RESAMPLES, _MOST_RESAMPLES, _RESAMPLING_S = 200, 2000, 10


def check(function: str) -> None:
    user_code.load(function)


def score(function: str, model: Manifest, inputs: Path, reference: Path, actual: Path) -> Metric:
    stored, own = Inputs(inputs, model.inputs), user_code.load(function)
    items = [
        {"name": name, "label": label if label >= 0 else None}
        for name, label in zip(stored.names(), stored.labels.tolist(), strict=True)
    ]
    sides = [_by_item(file, model) for file in (actual, reference)]

    def both(chosen: Any) -> list[float]:
        heartbeat()
        try:
            return [float(own([s[n] for n in chosen], [items[n] for n in chosen])) for s in sides]
        except Exception as error:
            raise UsageError(
                f"--metric {function} failed ({type(error).__name__}: {one_line(error, 200)}). "
                "It gets (outputs, items), two lists of dicts, and returns one number"
            ) from error

    value, expected = both(range(len(items)))
    random, deadline = np.random.default_rng(0), time.monotonic() + _RESAMPLING_S
    changes: list[float] = []
    for done in range(_MOST_RESAMPLES):
        if done >= _FEWEST_RESAMPLES and time.monotonic() > deadline:
            break
        # Both sides get the same items, so the luck of the draw cancels.
        ours, theirs = both(random.integers(len(items), size=len(items)))
        changes += [ours - theirs] if math.isfinite(ours - theirs) else []
    if not changes or not math.isfinite(value - expected):
        raise UsageError(f"--metric {function} gave {value}. It must return a finite number")
    return Metric(value, expected, *np.percentile(changes, [2.5, 97.5]).tolist())


def _by_item(file: Path, model: Manifest) -> list[dict[str, np.ndarray]]:
    names = [output.name for output in model.outputs]
    calls = read_calls(file, len(names))
    items = (row for c in calls for row in zip(*c, strict=True)) if model.per_item else calls
    return [dict(zip(names, item, strict=True)) for item in items]
