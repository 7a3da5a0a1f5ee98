"""Intervals on shares of items, such as accuracy."""

import math
import statistics

from infer_bench.core.figures import Estimate

_Z = statistics.NormalDist().inv_cdf(0.975)


def proportion(share: float, items: float) -> Estimate:
    """Wilson's 95% interval."""
    centre = (share + _Z**2 / (2 * items)) / (1 + _Z**2 / items)
    half = _Z * math.sqrt(share * (1 - share) / items + (_Z / (2 * items)) ** 2)
    half /= 1 + _Z**2 / items
    return Estimate(share, max(centre - half, 0), min(centre + half, 1))


def paired_difference(gained: float, lost: float, items: float) -> Estimate:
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
