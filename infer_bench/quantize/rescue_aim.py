"""What a rescue aims at, and how a candidate is judged on a few items without labels."""

from dataclasses import dataclass

import numpy as np

from infer_bench.models.recipes import Int8Choices
from infer_bench.tasks.proportions import proportion

_PLAIN_DB, _METRIC_DB = 20, 25  # for outputs without answers; and for a metric, which needs labels
_RIVALS = 8


@dataclass(frozen=True)
class Trial:
    """One set of choices, on the calibration items."""

    choices: Int8Choices
    sound: bool  # within the floors of the output check
    snr_db: float
    flips: float | None  # the expected share of answers, or of detections, that differ
    in_float: tuple[str, ...] = ()  # the layers with weights, by their own names
    float_share: float = 0  # of the multiply-adds


@dataclass(frozen=True)
class Aim:
    flips: float  # at which the estimate would lie on the limit
    safe_flips: float  # at which its interval, on the evaluation data, would keep the limit too
    needs_snr: bool = False

    def met(self, trial: Trial, safely: bool = True) -> bool:
        if not trial.sound or (self.needs_snr and trial.snr_db < _METRIC_DB):
            return False
        if trial.flips is None:
            return trial.snr_db >= _PLAIN_DB
        return trial.flips <= (self.safe_flips if safely else self.flips)


@dataclass(frozen=True)
class Findings:
    plain: Trial
    chosen: Trial
    tried: tuple[Trial, ...]
    met: str  # `safely`, `barely` or `no`
    items: int
    out_of_time: bool


def expected_flips(expected: np.ndarray, actual: np.ndarray) -> float:
    """The share of answers that such errors flip, from scores of items × classes.

    Of 64 items, one flip is 1.6 points. So every item's errors are tried on every item's scores,
    rank for rank, which gives 4,096 cases and moves smoothly with the size of the errors.
    """
    counted = float(np.mean(expected.argmax(1) != actual.argmax(1)))
    expected, actual = expected.astype("f8"), actual.astype("f8")
    if expected.min() >= 0 and np.allclose(expected.sum(1), 1, atol=1e-3):  # back to logits
        expected, actual = (np.log(np.maximum(each, 1e-30)) for each in (expected, actual))
    ranks = np.argsort(-expected, axis=1)[:, :_RIVALS]
    scores, errors = (np.take_along_axis(each, ranks, 1) for each in (expected, actual - expected))
    margins, pushes = scores[:, :1] - scores[:, 1:], errors[:, 1:] - errors[:, :1]
    crossed = float(np.mean((pushes[None] > margins[:, None]).any(2)))
    return max(crossed, proportion(counted, len(expected)).low or 0)
