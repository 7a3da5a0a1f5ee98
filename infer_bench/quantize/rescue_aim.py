"""What a rescue aims at, and how a candidate is judged on a few items without labels."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from infer_bench.config.objective import MIN_AGREEMENT, Goal
from infer_bench.models.recipes import Int8Choices
from infer_bench.tasks.proportions import paired_difference, proportion

_LUCK = 0.7  # the sweep's interval is foreseen for this share of its items, to leave some room
_STEPS = 100_000
_DROP_PER_FLIP = 2 / 3  # not every flip spoils a right answer, and some mend a wrong one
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


def aim_for(goal: Goal, evaluated: int, labelled: int) -> Aim:
    def agreement(flips: float) -> float:
        return 1 - (proportion(1 - flips, evaluated * _LUCK).low or 0)

    def top1(flips: float) -> float:
        items = (labelled or evaluated) * _LUCK
        gained, lost = (flips * items * (1 + sign * _DROP_PER_FLIP) / 2 for sign in (-1, 1))
        return -(paired_difference(gained, lost, items).low or 0)

    limits = []  # each: the flips that lie on it, and the most at which its interval holds
    if goal.max_top1_drop is not None:
        limits.append((goal.max_top1_drop / _DROP_PER_FLIP, _most(top1, goal.max_top1_drop)))
    if goal.min_agreement is not None or not limits:
        allowed = 1 - (MIN_AGREEMENT if goal.min_agreement is None else goal.min_agreement)
        limits.append((allowed, _most(agreement, allowed)))
    flips, safe_flips = map(min, zip(*limits, strict=True))
    return Aim(flips, safe_flips, needs_snr=goal.max_metric_drop is not None)


def _most(loss: Callable[[float], float], limit: float) -> float:
    """The largest share of flips whose loss is within the limit; below 0 if there is none."""
    steps = range(_STEPS + 1)
    return (bisect.bisect_right(steps, limit, key=lambda step: loss(step / _STEPS)) - 1) / _STEPS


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
