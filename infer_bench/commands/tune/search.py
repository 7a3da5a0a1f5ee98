"""Which settings to time next, and how those timed so far stand. It runs nothing itself."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

# Settings seldom make up more than this, once an engine has been tried at both ends of its range.
_WORTH_TUNING, _MOST_FAMILIES = 1.35, 3
_CLOSE, _MOST_IN_A_PLAYOFF = 0.15, 4  # both shrink as blocks add up


@dataclass(frozen=True)
class Point:
    family: int  # an engine on a device at a precision
    batch: int
    threads: int
    concurrency: int
    options: tuple[tuple[str, str], ...] = ()  # those that are not at their default


@dataclass(frozen=True)
class Space:
    """One family's settings. Numbers are in rising order."""

    usual: Point
    batches: Sequence[int]
    threads: Sequence[int]
    concurrencies: Sequence[int]
    options: Mapping[str, Sequence[str]]  # the values other than the default
    on_cpu: bool

    def points(self) -> Iterator[Point]:
        options = sorted(self.options.items())
        choices = ([None, *((key, value) for value in values)] for key, values in options)
        axes = (self.batches, self.threads, self.concurrencies, itertools.product(*choices))
        for batch, threads, at_once, chosen in itertools.product(*axes):
            point = Point(self.usual.family, batch, threads, at_once, tuple(filter(None, chosen)))
            if self._makes_sense(point):
                yield point

    def far_end(self, objective: str) -> Point:
        """The settings at which a family may be fast although it is slow at its usual ones."""
        usual = self.usual
        if objective == "latency":
            return replace(usual, threads=self.threads[0])
        if not self.on_cpu:
            return replace(usual, batch=self.batches[-1])
        busiest = (replace(usual, concurrency=count) for count in reversed(self.concurrencies))
        return next(filter(self._makes_sense, busiest), usual)

    def neighbours(self, point: Point) -> list[Point]:
        found = [replace(point, batch=n) for n in _adjacent(self.batches, point.batch)]
        found += [replace(point, threads=n) for n in _adjacent(self.threads, point.threads)]
        counts = _adjacent(self.concurrencies, point.concurrency)
        found += [replace(point, concurrency=n) for n in counts]
        for key, values in sorted(self.options.items()):
            rest = [pair for pair in point.options if pair[0] != key]
            changes = [rest, *([*rest, (key, value)] for value in values)]
            found += [replace(point, options=tuple(sorted(each))) for each in changes]
        return [each for each in found if each != point and self._makes_sense(each)]

    def _makes_sense(self, point: Point) -> bool:
        """Requests beyond a CPU's threads only wait."""
        return not self.on_cpu or point.concurrency <= max(point.threads, self.concurrencies[0])


class Standings:
    """Costs are comparable only within a race, so races are linked through the points in both."""

    def __init__(self) -> None:
        self._races: list[dict[Point, float]] = []
        self.scores: dict[Point, float] = {}  # logarithms of cost, up to a constant

    def add(self, rounds: Mapping[Point, Sequence[float]]) -> None:
        """Add a race. `rounds` has the logarithm of each point's cost, round by round."""
        if not rounds:
            return
        levels = [statistics.fmean(costs) for costs in zip(*rounds.values(), strict=True)]
        self._races.append(
            {p: float(np.median(np.subtract(costs, levels))) for p, costs in rounds.items()}
        )
        points = list(dict.fromkeys(point for race in self._races for point in race))
        results = [(n, p, cost) for n, race in enumerate(self._races) for p, cost in race.items()]
        design = np.zeros((len(results), len(points) + len(self._races)))
        for line, (race, point, _) in enumerate(results):
            design[line, [points.index(point), len(points) + race]] = 1
        fitted = np.linalg.lstsq(design, np.array([cost for *_, cost in results]), rcond=None)[0]
        self.scores = dict(zip(points, fitted.tolist(), strict=False))

    def ranked(self, points: Sequence[Point]) -> list[Point]:
        return sorted((p for p in points if p in self.scores), key=self.scores.__getitem__)

    def worth_tuning(self, points: Sequence[Point]) -> list[Point]:
        """The best point of each family that is near the lead."""
        ranked = self.ranked(points)
        best: dict[int, Point] = {}
        for point in self._within(ranked, math.log(_WORTH_TUNING)):
            best.setdefault(point.family, point)
        return list(best.values())[:_MOST_FAMILIES]

    def too_close_to_call(self, points: Sequence[Point], blocks: int) -> list[Point]:
        most = max(_MOST_IN_A_PLAYOFF - blocks // 2, 2)
        return self._within(self.ranked(points), _CLOSE / math.sqrt(blocks))[:most]

    def _within(self, ranked: list[Point], gap: float) -> list[Point]:
        return [point for point in ranked if self.scores[point] - self.scores[ranked[0]] <= gap]


def _adjacent(values: Sequence[int], value: int) -> list[int]:
    place = values.index(value)
    return [*values[max(place - 1, 0) : place], *values[place + 1 : place + 2]]
