"""The worker task behind `--metric`: a user's score of the whole set, with a paired interval."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.core.errors import InferBenchError, UsageError, one_line
from infer_bench.core.manifest import Manifest
from infer_bench.core.records import Metric, Prepared
from infer_bench.core.task import TaskKind
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import map_calls
from infer_bench.tasks.bootstrap import paired_interval
from infer_bench.workers import user_code
from infer_bench.workers.server import heartbeat


def check(function: str) -> None:
    user_code.load(function)


def score(
    function: str, model: Manifest, data: Prepared, inputs: Path, reference: Path, actual: Path
) -> Metric:
    stored, own = Inputs(inputs, model.inputs), user_code.load(function)
    names, count = stored.names(), stored.count
    sides = [_by_item(file, model)[:count] for file in (actual, reference)]
    if len(sides[1]) < count:
        raise UsageError(
            f"--metric {function} needs every item's outputs, and the bundle has those of "
            f"{len(sides[1])}. Export it again, with this --metric"
        )
    items = [_item(stored, data, index, name) for index, name in enumerate(names)]

    def both(chosen: Iterable[int]) -> list[float]:
        heartbeat()
        try:
            return [float(own(_lazy(s, chosen), _lazy(items, chosen))) for s in sides]
        except Exception as error:
            raise UsageError(
                f"--metric {function} failed ({type(error).__name__}: {one_line(error, 200)}). "
                "It gets (outputs, items), two lists of dicts, and returns one number"
            ) from error
