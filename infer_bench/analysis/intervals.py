"""Intervals: across blocks for times, and paired over items for accuracy."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

_Z = statistics.NormalDist().inv_cdf(0.975)
SAMPLES_BEYOND = 5


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None


def half_width(spread: float, blocks: int, comparisons: int = 1) -> float:
    """Student's 95% interval, with Bonferroni's correction."""
    return float(stdtrit(blocks - 1, 1 - 0.025 / comparisons)) * spread / math.sqrt(blocks)


def across_blocks(logs: Sequence[float], comparisons: int = 1) -> Estimate:
    """From one logarithm a block. Times and ratios err in proportion, hence the logarithm."""
    centre = statistics.fmean(logs)
    if len(logs) < 2:
        return Estimate(math.exp(centre))
    # Capped, since two blocks and many rivals can give a width that overflows.
    half = min(half_width(statistics.stdev(logs), len(logs), comparisons), 20)
    return Estimate(*map(math.exp, (centre, centre - half, centre + half)))


def percentile(samples: np.ndarray, percent: int) -> float | None:
    enough = len(samples) * (100 - percent) >= SAMPLES_BEYOND * 100
    return float(np.percentile(samples, percent)) if enough else None


def paired_difference(gained: int, lost: int, items: int) -> Estimate:
    """Tango's 95% score interval on (gained − lost) / items.

    Unlike Wald's it keeps a width when no item changes, which is common here.
    """

    def score(delta: float) -> float:
        linear = -gained - lost + (2 * items - gained + lost) * delta
        root = math.sqrt(max(linear**2 + 8 * items * lost * delta * (1 - delta), 0))
        variance = items * ((root - linear) / (2 * items) + delta * (1 - delta))
        return (gained - lost - items * delta) / math.sqrt(max(variance, 1e-300))

    def edge(outside: float) -> float:
        inside = observed
        for _ in range(50):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if abs(score(middle)) < _Z else (inside, middle)
        return inside

    observed = (gained - lost) / items
    return Estimate(observed, edge(-1), edge(1))
