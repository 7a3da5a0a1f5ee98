"""Why a cell may not be chosen, and how much more measuring would settle a doubt."""

import math
from collections.abc import Callable
from dataclasses import dataclass

_HOPELESS = 10**7  # items or blocks


@dataclass(frozen=True)
class Miss:
    reason: str
    distance: float  # how far the estimate is past the limit, as a share of it; inf if unmeasured
    unsure: bool = False  # the interval straddles the limit
    unscored: bool = False  # nothing says what the change in its outputs costs


def how_many_more(settled: Callable[[int], bool], count: int, what: str) -> str:
    """How many it would take, if the estimate stayed where it is."""
    while not settled(count) and count < _HOPELESS:
        count = math.ceil(count * 1.1)
    if count >= _HOPELESS:
        return "no amount of data would tell, so near the limit"
    step = 10 ** max(len(str(count)) - 2, 0)
    return f"about {math.ceil(count / step) * step:,} {what} would tell"
