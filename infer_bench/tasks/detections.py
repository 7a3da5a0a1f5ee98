"""Pairs the rows of outputs that come in no fixed order or number, such as boxes after NMS."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

_SCORE_TOLERANCE = 0.2  # for columns within 0 to 1
_BOX_TOLERANCE = 0.25  # of the box's width or height
_OTHER_TOLERANCE = 0.1  # of the largest value in the same output
_EXACT = 0.5  # for classes and indices
_DOUBTFUL_SCORE, _DOUBTFUL_ROWS = 0.55, 2
_NUMBERS_AT_ONCE = 2**18
_WIDE = 32  # more columns than this are a mask, or a score for each class

_Pair = tuple[np.ndarray, np.ndarray]


class Matching:
    """A count of the rows that both sides found, weighted by squared score.

    Rows near the detector's threshold come and go with any rounding, and so count for little.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._matched = self._missed = 0.0
        self._doubtful_rows, self._doubtful = 0, 0.0

    @property
    def share(self) -> float | None:
        # Where little is detected, one or two doubtful rows would decide the whole check.
        forgiven = self._doubtful_rows <= _DOUBTFUL_ROWS
        total = self._matched + self._missed + (0 if forgiven else self._doubtful)
        return self._matched / total if total else None

    def add(
        self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each output's position and paired rows. Boxes, scores and labels pair as one."""
        pairs = _without_batch_axis(list(zip(expected, actual, strict=True)))
        tables = [_as_rows(*pair) for pair in pairs]
        groups: dict[tuple[int, int], list[int]] = {}
        for position, (wanted, got) in enumerate(tables):
            groups.setdefault((len(wanted), len(got)), []).append(position)
        for members in groups.values():
            is_count = all(expected[n].size == 1 == actual[n].size for n in members)
            if is_count and len(groups) > 1:
                continue  # the number of detections, which the other outputs show
            rows, partners = self._pair([tables[n] for n in members], members)
            for n in members:
                yield n, tables[n][0][rows], tables[n][1][partners]

    def _pair(self, tables: list[_Pair], members: list[int]) -> tuple[list[int], list[int]]:
        count = len(tables[0][0])
        parts = [np.nan_to_num(np.vstack(table).astype("f8")) for table in tables]
        both = np.hstack(parts)
        if not both.size:
            return [], []
        tolerance = np.hstack(
            [_tolerances(p, t[0].dtype.kind != "f") for p, t in zip(parts, tables, strict=True)]
        )
        names = [self._names[n] for n, p in zip(members, parts, strict=True) for _ in p.T]
        scores = _scores(both, count, tolerance, names)
        rows, partners, free, best = [], [], np.ones(len(both), bool), scores.max()
        order = np.argsort(-scores[:count], kind="stable")
        ends = np.cumsum([part.shape[1] for part in parts])[:-1]
        for row, apart in zip(order, _distances(both, count, order, tolerance, ends), strict=True):
            if not free[count:].any():
                break
            apart[~free[count:]] = np.inf
            if apart[partner := int(apart.argmin())] <= 1:
                free[row] = free[count + partner] = False
                if scores[row] >= 0.1 * best:  # the rest may be padding
                    rows.append(int(row))
                    partners.append(partner)
        doubtful = free & (scores < _DOUBTFUL_SCORE) & (scores > 0)
        self._matched += float(np.sum(scores[~free] ** 2))
        self._missed += float(np.sum(scores[free & ~doubtful] ** 2))
        self._doubtful += float(np.sum(scores[doubtful] ** 2))
        self._doubtful_rows += int(doubtful.sum())
        return rows, partners


def _distances(
    both: np.ndarray, count: int, order: np.ndarray, tolerance: np.ndarray, ends: np.ndarray
) -> Iterator[np.ndarray]:
    """For each row in `order`, how many tolerances each row of the other side is away."""
    step, others = max(_NUMBERS_AT_ONCE // both.size, 1), both[count:].T[:, None].copy()
    for rows in (order[start : start + step] for start in range(0, len(order), step)):
        distance = np.abs(others - both[rows].T[..., None]) / tolerance[rows].T[..., None]
        # A mask's pixels are many, and a few at its edge always flip.
        pieces = (d.mean(0) if len(d) > _WIDE else d.max(0) for d in np.split(distance, ends))
        yield from np.max([*pieces], 0)


def _without_batch_axis(pairs: list[_Pair]) -> list[_Pair]:
    """Boxes of 1 x N x 4 show that scores of 1 x N are N rows, and not one."""
    shapes = [array.shape for pair in pairs for array in pair]
    deep = [shape for shape in shapes if len(shape) > 2]
    one_box = (1, 4) in shapes and all(shape[1] != 4 for shape in deep)  # beside its mask
    if deep and not one_box and all(shape[:1] == (1,) for shape in shapes):
        return _without_batch_axis([(a[0], b[0]) for a, b in pairs])
    return pairs


def _as_rows(wanted: np.ndarray, got: np.ndarray) -> _Pair:
    wanted, got = np.atleast_1d(wanted, got)
    differing = [n for n in range(wanted.ndim) if wanted.shape[n] != got.shape[n]]
    axis = differing[0] if differing else 0
    wanted, got = (np.moveaxis(side, axis, 0) for side in (wanted, got))
    width = int(np.prod(wanted.shape[1:]))
    return wanted.reshape(len(wanted), width), got.reshape(len(got), width)


def _tolerances(rows: np.ndarray, integers: bool) -> np.ndarray:
    peak, whole = np.abs(rows).max(0), (rows == np.round(rows)).all(0)
    spread = np.where(peak <= 1, _SCORE_TOLERANCE, _OTHER_TOLERANCE * peak.max())
    tolerance = np.tile(np.where(whole & (len(peak) <= _WIDE), _EXACT, spread), (len(rows), 1))
    if len(peak) == 4:
        box = slice(0, 4)
    elif 4 < len(peak) <= _WIDE and peak.max() >= 16 and not (integers and len(peak) > 6):
        # The box is the run of four columns that are largest. A class may be large too, but whole.
        size = np.where(whole & ~whole[peak > 1].all(), 0, peak) - 1e9 * ((peak <= 1) & ~whole)
        first = int(np.convolve(size, np.ones(4), "valid").argmax())
        box = slice(first, first + 4)
    else:
        return tolerance
    sides = rows[:, box][:, 2:] - rows[:, box][:, :2]
    if (sides < 0).any():  # not corners, but a position and a size
        sides = np.abs(rows[:, box][:, 2:])
    least = max(0.01 * peak[box].max(), 1 if whole[box].all() else 1e-6)
    tolerance[:, box] = np.maximum(_BOX_TOLERANCE * np.tile(sides, 2), least)
    return tolerance


def _scores(both: np.ndarray, count: int, tolerance: np.ndarray, names: list[str]) -> np.ndarray:
    """Each row's score, or 1 if no column looks like one. The first `count` are one side's."""

    def likeness(column: int) -> tuple[bool, bool, int]:
        descending = all((np.diff(side) <= 0).all() for side in np.split(both[:, column], [count]))
        return bool(re.search("score|conf", names[column], re.IGNORECASE)), descending, column

    unit = np.flatnonzero((tolerance[0] == _SCORE_TOLERANCE) & (both.min(0) >= 0)).tolist()
    if not unit:
        return np.ones(len(both))
    best = max(unit, key=likeness)
    alike = [column for column in unit if names[column] == names[best]]
    return both[:, alike].max(1) if len(alike) > 7 else both[:, best]  # one for each class
