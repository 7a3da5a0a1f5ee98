"""A figure with its 95% interval, and its text, with no more digits than the interval supports."""

import math
from collections.abc import Callable
from dataclasses import dataclass

_MOST_EXTRA = 4  # decimals, to tell a figure from a limit
_FEWEST_DIGITS = 2  # however wide the interval: 34.3 as "30" would read as another figure


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    def times(self, factor: float) -> "Estimate":
        low, high = (None if end is None else factor * end for end in (self.low, self.high))
        return Estimate(factor * self.value, low, high)

    def widened(self, factor: float) -> "Estimate":
        """The estimate with each end of its interval so many times as far from the value."""
        ends = (self.value + factor * (end - self.value) for end in self.interval or ())
        return Estimate(self.value, *ends)

    def rate(self, amount: float) -> "Estimate":
        low, high = (amount / end if end else None for end in (self.high, self.low))
        return Estimate(amount / self.value, low, high)

    def reaching(self, value: float) -> "Estimate":
        """An estimate of `value`, with this interval widened to hold it."""
        if not self.interval:
            return Estimate(value)
        low, high = self.interval
        return Estimate(value, min(low, value), max(high, value))


def amount(found: Estimate, unit: str = "", to: str = " to ", limit: float | None = None) -> str:
    """Write a time or a rate, as in `4.4 ms (4.1 to 5.1)`."""
    return _joined(_positive_parts(found, _decimals(found.value, 3), limit), unit, to)


def ratio(found: Estimate, unit: str = "×", to: str = " to ") -> str:
    """Write a ratio, as in `1.94× (1.88 to 2.01)`."""
    return _joined(ratio_parts(found), unit, to)


def ratio_parts(found: Estimate) -> list[str]:
    """The estimate, then the ends of its interval if it has one."""
    return _positive_parts(found, min(_decimals(found.value, 3), 2))


def alone(found: Estimate) -> str:
    """Write a time or a rate without its interval."""
    return _positive_parts(found, _decimals(found.value, 3))[0]


def change(
    found: Estimate, decimals: int, unit: str = "", to: str = " to ", limit: float | None = None
) -> str:
    """Write new minus old, so that a loss is negative, as in `-3.8 pt (-5.9 to -1.9)`."""
    if half := _half_width(found):
        decimals = min(decimals, _decimals(half, 2))

    def text(value: float, wanted: int) -> str:
        return fixed(value, max(wanted, min(_decimals(value, _FEWEST_DIGITS), 0)), "+")

    return _joined(_parts(found, decimals, limit, text), unit, to)


def share(found: Estimate, decimals: int, unit: str = "", limit: float | None = None) -> str:
    """Write a score that was counted on the user's items, as in `91.8% (89.9 to 93.4)`."""
    return _joined(_parts(found, decimals, limit, fixed), unit, " to ")


def fixed(value: float, decimals: int, sign: str = "") -> str:
    """Negative `decimals` round to tens and so on. Zero has no sign."""
    rounded = round(value, decimals) + 0.0
    return f"{rounded:{sign if rounded else ''}.{max(decimals, 0)}f}"


def _positive_parts(found: Estimate, decimals: int, limit: float | None = None) -> list[str]:
    if doubt := min(_half_width(found), found.value):
        # The doubt keeps two digits if it begins with 1 or 2, and otherwise one.
        decimals = min(decimals, _decimals(doubt / 3, 2) - 1)

    def text(value: float, wanted: int) -> str:
        fewest = _decimals(max(value, found.value), _FEWEST_DIGITS)
        return fixed(value, max(wanted, fewest, _decimals(value, 1)))

    return _parts(found, decimals, limit, text)


def _parts(
    found: Estimate, decimals: int, limit: float | None, text: Callable[[float, int], str]
) -> list[str]:
    """Use more digits where rounding would move a figure onto or over the `limit`."""
    values = [found.value, *(found.interval or ())]

    def side(value: float) -> int:
        if limit is None or math.isclose(value, limit):
            return 0
        return 1 if value > limit else -1

    for extra in range(_MOST_EXTRA + 1):
        texts = [text(value, decimals + extra) for value in values]
        if [*map(side, map(float, texts))] == [*map(side, values)]:
            break
    return texts


def _joined(parts: list[str], unit: str, to: str) -> str:
    value, *ends = parts
    return f"{value}{unit} ({to.join(ends)})" if ends else value + unit


def _half_width(found: Estimate) -> float:
    low, high = found.interval or (0, 0)
    return (high - low) / 2


def _decimals(value: float, digits: int) -> int:
    """The number of decimals that shows this many significant digits."""
    return digits - 1 - math.floor(math.log10(abs(value))) if value else 0
