"""Pairs the rows of outputs that come in no fixed order or number, such as boxes after NMS."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

_SCORE_TOLERANCE = 0.2  # for columns within 0 to 1
_COORDINATE_TOLERANCE = 0.1  # of the largest value in the same output


class Matching:
    """Counts rows that both sides found, weighted by squared score.

    Rows near the detector's threshold come and go with any rounding, and so count for little.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._matched = self._total = 0.0

    @property
    def share(self) -> float | None:
        return self._matched / self._total if self._total else None

    def add(
        self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each output's position and paired rows. Boxes, scores and labels pair as one."""
        tables = [_as_rows(wanted, got) for wanted, got in zip(expected, actual, strict=True)]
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

    def _pair(
        self, tables: list[tuple[np.ndarray, np.ndarray]], members: list[int]
    ) -> tuple[list[int], list[int]]:
        wanted, got = (
            np.nan_to_num(np.hstack(side).astype("f8")) for side in zip(*tables, strict=True)
        )
        tolerance = np.concatenate([_tolerances(np.vstack(table)) for table in tables])
        names = [self._names[n] for n, t in zip(members, tables, strict=True) for _ in t[0].T]
        score = _score_column(wanted if len(wanted) else got, tolerance, names)
        weights = [np.ones(len(t)) if score is None else t[:, score] ** 2 for t in (wanted, got)]
        self._total += float(weights[0].sum() + weights[1].sum())
        rows, partners, free = [], [], np.ones(len(got), bool)
        for row in np.argsort(-weights[0], kind="stable") if len(got) else []:
            distance = np.abs(got - wanted[row]) / tolerance
            # A mask's pixels are many, and a few at its edge always flip.
            apart = distance.max(1) if distance.shape[1] <= 32 else distance.mean(1)
            apart[~free] = np.inf
            if apart[partner := int(apart.argmin())] <= 1:
                free[partner] = False
                rows.append(int(row))
                partners.append(partner)
                self._matched += float(weights[0][row] + weights[1][partner])
        return rows, partners


def _as_rows(wanted: np.ndarray, got: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    wanted, got = np.atleast_1d(wanted, got)
    while wanted.ndim > 2 and len(wanted) == len(got) == 1:
        wanted, got = wanted[0], got[0]
    differing = [n for n in range(wanted.ndim) if wanted.shape[n] != got.shape[n]]
    axis = differing[0] if differing else 0
    wanted, got = (np.moveaxis(side, axis, 0) for side in (wanted, got))
    width = int(np.prod(wanted.shape[1:]))
    return wanted.reshape(len(wanted), width), got.reshape(len(got), width)


def _tolerances(rows: np.ndarray) -> np.ndarray:
    sizes = np.abs(np.nan_to_num(rows.astype("f8")))
    peak = sizes.max(0, initial=0)
    whole = (sizes == np.round(sizes)).all(0)
    is_class = whole & (whole.sum() <= 2)  # four whole numbers are a box in pixels
    spread = np.where(peak <= 1, _SCORE_TOLERANCE, _COORDINATE_TOLERANCE * peak.max(initial=0))
    return np.where(is_class, 0.5, spread)


def _score_column(rows: np.ndarray, tolerance: np.ndarray, names: list[str]) -> int | None:
    def likeness(column: int) -> tuple[bool, bool, int]:
        descending = bool((np.diff(rows[:, column]) <= 0).all())
        return bool(re.search("score|conf", names[column], re.IGNORECASE)), descending, column

    unit = np.flatnonzero(tolerance == _SCORE_TOLERANCE).tolist()
    return max(unit, key=likeness, default=None)
