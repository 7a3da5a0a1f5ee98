"""What a rescue is given and aims at, and how a few items foretell whether that will be kept."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from infer_bench.config.objective import Goal
from infer_bench.core.drift import Answers
from infer_bench.core.manifest import Manifest
from infer_bench.core.records import Metric
from infer_bench.core.task import ERROR_METRICS
from infer_bench.models.recipes import Int8Choices
from infer_bench.quantize.rescue_items import Steering
from infer_bench.tasks.floors import MIN_AGREEMENT, POSSIBLE_LOSS, SHOWN_LOSS, TaskScore
from infer_bench.tasks.proportions import paired_difference, proportion

_PLAIN_DB, _METRIC_DB = 20, 25  # for outputs without answers; and for a metric that cannot be run
_TOP_CLASSES = 8
_DROP_PER_FLIP = 2 / 3  # not every flip spoils a right answer, and some mend a wrong one
_PRIOR_FLIPS = 6  # that guess weighs as much as this many labelled flips
_Z_95 = 1.96  # standard errors, from an estimate to the end of its interval


@dataclass(frozen=True)
class Trial:
    choices: Int8Choices
    sound: bool  # within the floors of the output check
    snr_db: float
    closeness_db: float  # to FP32, which ranks the trials: a detector's by its boxes, else the SNR
    flips: float | None  # the expected share of answers, or of detections, that differ
    answers: Answers | None = None  # of a classifier
    metric: Metric | None = None  # by the sweep's scorer
    score: TaskScore | None = None  # against labels, if it can tell a sound trial from a broken one
    in_float: tuple[str, ...] = ()  # the layers with weights, by their own names
    float_share: float = 0  # of the multiply-adds

    def gain_db(self, other: "Trial") -> float:
        return self.closeness_db - other.closeness_db


@dataclass(frozen=True)
class Aim:
    """A trial meets it `safely` if the sweep's interval should keep the limits too."""

    goal: Goal
    evaluated: float  # items, for which the sweep's intervals are foreseen
    labelled: float

    def met(self, trial: Trial, safely: bool = True) -> bool:
        goal = self.goal
        if not trial.sound or (goal.min_snr is not None and trial.snr_db < goal.min_snr):
            return False
        if not goal.limits_accuracy:
            return self._keeps_default_limits(trial, safely)
        limits = (
            (goal.min_agreement, self._keeps_agreement),
            (goal.max_top1_drop, self._keeps_top1),
            (goal.max_metric_drop, self._keeps_metric),
        )
        return all(keeps(trial, limit, safely) for limit, keeps in limits if limit is not None)

    def _keeps_default_limits(self, trial: Trial, safely: bool) -> bool:
        if not trial.score:
            by_snr = trial.flips is None and self.goal.min_snr is not None
            return by_snr or self._keeps_agreement(trial, MIN_AGREEMENT, safely)
        if trial.metric:
            drop, error = _drop(trial.metric), _standard_error(trial.metric) if safely else 0
        else:
            drop, error = (trial.flips or 0) * drop_per_flip(trial.answers), 0
        size = trial.score.reference
        return drop <= SHOWN_LOSS * size and drop + _Z_95 * error <= POSSIBLE_LOSS * size

    def _keeps_agreement(self, trial: Trial, limit: float, safely: bool) -> bool:
        if trial.flips is None:
            return trial.snr_db >= _PLAIN_DB
        if not safely:
            return 1 - trial.flips >= limit
        return (proportion(1 - trial.flips, self.evaluated).low or 0) >= limit

    def _keeps_top1(self, trial: Trial, limit: float, safely: bool) -> bool:
        if trial.flips is None:
            return trial.snr_db >= _PLAIN_DB
        drop = trial.flips * drop_per_flip(trial.answers)
        if not safely:
            return drop <= limit
        gained, lost = ((trial.flips + net) * self.labelled / 2 for net in (-drop, drop))
        return -(paired_difference(gained, lost, self.labelled).low or 0) <= limit

    def _keeps_metric(self, trial: Trial, limit: float, safely: bool) -> bool:
        metric = trial.metric
        if not metric or not (trial.score or metric.name == "cosine"):
            close = trial.snr_db >= _METRIC_DB
            return close and self._keeps_agreement(trial, MIN_AGREEMENT, safely)
        if not safely:
            return _drop(metric) <= limit
        error = _standard_error(metric)
        half_width = _Z_95 * error * math.sqrt((metric.items or 0) / self.labelled)
        return _drop(metric) + error + half_width <= limit


def _drop(metric: Metric) -> float:
    """A gain over FP32 is chance, and counts as no drop."""
    change = metric.value - metric.reference
    return max(change if metric.name in ERROR_METRICS else -change, 0)


def _standard_error(metric: Metric) -> float:
    return (metric.delta_hi - metric.delta_lo) / (2 * _Z_95)


def drop_per_flip(answers: Answers | None) -> float:
    """The right answers that a flip costs: a guess, which gives way as labelled flips are seen."""
    if not answers or not answers.labelled:
        return _DROP_PER_FLIP
    lost, gained = answers.only_reference_right, answers.only_cell_right
    flipped = (answers.compared - answers.agreed) * answers.labelled / answers.compared
    net = max(lost - gained, 0) + _PRIOR_FLIPS * _DROP_PER_FLIP
    return net / (max(flipped, lost + gained) + _PRIOR_FLIPS)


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
    ranks = np.argsort(-expected, axis=1)[:, :_TOP_CLASSES]
    scores, errors = (np.take_along_axis(each, ranks, 1) for each in (expected, actual - expected))
    margins, pushes = scores[:, :1] - scores[:, 1:], errors[:, 1:] - errors[:, :1]
    crossed = float(np.mean((pushes[None] > margins[:, None]).any(2)))
    return max(crossed, proportion(counted, len(expected)).low or 0)


@dataclass(frozen=True)
class RescueJob:
    graph: Path
    model: Manifest
    plain: Path  # the INT8 graph that missed the aim
    recipe: str
    native: bool  # whether this CPU has kernels for the recipe. If not, Q/DQ nodes run as written
    calibration: Path  # all of these items calibrate, as in a sweep, and some of them steer
    steering: Steering
    aim: Aim
    threads: int
    budget_s: float
    scratch: Path


def search(job: RescueJob) -> Findings | None:
    from infer_bench.quantize.rescue_search import search

    return search(job)
