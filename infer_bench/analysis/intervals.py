"""Intervals on times, across blocks."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

from infer_bench.core.figures import Estimate

_Z = statistics.NormalDist().inv_cdf(0.975)
SAMPLES_BEYOND = 5
_FEWEST_TO_TRIM = 8
_MOST_NEEDED = 10**7  # items or blocks
_WIDEST = 20  # as a logarithm; two blocks and many rivals can give a width that overflows


@dataclass(frozen=True)
class LogEstimate:
    """The logarithm of a time or a ratio. Those err in proportion, hence the logarithm."""

    value: float
    error: float | None = None  # the standard error; one block gives none
    freedom: float = 0

    @classmethod
    def of_blocks(cls, logs: Sequence[float], trim: float) -> "LogEstimate":
        if len(logs) < 2:
            return cls(statistics.fmean(logs))
        centre, error, kept = trimmed_mean(logs, trim)
        return cls(centre, error, kept - 1)

    def minus(self, other: "LogEstimate") -> "LogEstimate":
        """The difference of two independent estimates (Welch)."""
        value = self.value - other.value
        if self.error is None or other.error is None:
            return LogEstimate(value)
        variance = self.error**2 + other.error**2
        if variance < 1e-24:
            return LogEstimate(value, 0.0, 1)
        freedom = variance**2 / (self.error**4 / self.freedom + other.error**4 / other.freedom)
        return LogEstimate(value, math.sqrt(variance), freedom)

    def half_width(self, comparisons: int = 1) -> float | None:
        """The half-width of Student's 95% interval, with Bonferroni's correction."""
        if self.error is None:
            return None
        return min(float(stdtrit(self.freedom, 1 - 0.025 / comparisons)) * self.error, _WIDEST)

    def exp(self, comparisons: int = 1) -> Estimate:
        if (half := self.half_width(comparisons)) is None:
            return Estimate(math.exp(self.value))
        return Estimate(*map(math.exp, (self.value, self.value - half, self.value + half)))


def half_width(spread: float, blocks: int) -> float:
    """The half-width of the interval that so many blocks of this spread would give."""
    return float(stdtrit(blocks - 1, 0.975)) * spread / math.sqrt(blocks)


def count_needed(settled: Callable[[int], bool], count: int) -> float:
    """The count that would settle a doubt, to two digits, or inf if none within reach would."""
    while not settled(count) and count < _MOST_NEEDED:
        count = math.ceil(count * 1.1)
    step = 10 ** max(len(str(count)) - 2, 0)
    return math.ceil(count / step) * step if count < _MOST_NEEDED else math.inf


def across_blocks(logs: Sequence[float], comparisons: int = 1, trim: float = 0) -> Estimate:
    """The geometric mean and its interval, from one logarithm a block."""
    return LogEstimate.of_blocks(logs, trim).exp(comparisons)


def trimmed_mean(logs: Sequence[float], trim: float) -> tuple[float, float, int]:
    """The mean without the share `trim` at each end, Yuen's standard error, and the count kept.

    On a busy machine the scheduler leaves some processes badly placed for their whole life.
    """
    cut = int(trim * len(logs)) if len(logs) >= _FEWEST_TO_TRIM else 0
    kept = sorted(logs)[cut : len(logs) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    middle = statistics.fmean(winsorised)
    error = yuen_error((log - middle for log in winsorised), len(kept))
    return statistics.fmean(kept), error, len(kept)


def yuen_error(winsorised_deviations: Iterable[float], kept: int) -> float:
    return math.sqrt(math.fsum(each**2 for each in winsorised_deviations) / (kept * (kept - 1)))


def percentile(samples: np.ndarray, percent: int) -> float | None:
    enough = len(samples) * (100 - percent) >= SAMPLES_BEYOND * 100
    return float(np.percentile(samples, percent)) if enough else None


def percentile_bounds(
    by_block: Sequence[np.ndarray], percent: int
) -> tuple[float | None, float | None]:
    """A 95% interval: the values beyond which surely more, and surely fewer, calls lie.

    Slow calls come in bursts, so the samples count for as many independent ones as would vary
    as much from block to block (Korn and Graubard). Too few leave it without an upper end.
    """
    if len(by_block) < 2:
        return None, None
    samples, tail = np.concatenate(by_block), 1 - percent / 100
    edges = np.quantile(samples, 1 - np.append(np.geomspace(0.9, tail / 50, 60), 0))
    sizes = np.array([[len(each)] for each in by_block])
    beyond = sizes - [np.searchsorted(np.sort(each), edges, "right") for each in by_block]
    share = beyond.sum(0) / len(samples)
    spread = np.var(beyond - sizes * share, axis=0, ddof=1) * len(by_block) / len(samples) ** 2
    spread *= (stdtrit(len(by_block) - 1, 0.975) / _Z) ** 2
    worth = np.divide(share * (1 - share), spread, np.full_like(share, np.inf), where=spread > 0)
    worth = np.minimum(worth, len(samples))
    count = share * worth
    too_low = edges[(count > 0) & (betaincinv(count, worth - count + 1, 0.025) > tail)]
    # An end must be sure for itself, and for every value past it.
    doubtful = np.flatnonzero(~(betaincinv(count + 1, worth - count, 0.975) <= tail))
    first_sure = doubtful[-1] + 1 if len(doubtful) else 0
    low = float(too_low.max(initial=samples.min()))
    return low, float(edges[first_sure]) if first_sure < len(edges) else None
