"""A figure with its 95% interval."""

from dataclasses import dataclass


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

    def rate(self, amount: float) -> "Estimate":
        low, high = (amount / end if end else None for end in (self.high, self.low))
        return Estimate(amount / self.value, low, high)

    def reaching(self, value: float) -> "Estimate":
        """An estimate of `value`, with this interval widened to hold it."""
        if not self.interval:
            return Estimate(value)
        low, high = self.interval
        return Estimate(value, min(low, value), max(high, value))
