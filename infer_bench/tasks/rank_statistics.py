"""Spearman's correlation and nDCG@10, with ties treated as SciPy and scikit-learn treat them."""

from collections.abc import Callable

import numpy as np

_RANKS = 10


def spearman(scores: np.ndarray, grades: np.ndarray) -> Callable[[np.ndarray], float]:
    """The correlation, as a function of how often each pair counts. A constant side gives 0."""
    levels = [np.unique(side, return_inverse=True)[1] for side in (scores, grades)]

    def correlation(weights: np.ndarray) -> float:
        first, second = (_centred_ranks(side, weights) for side in levels)
        spread = np.sqrt((weights @ first**2) * (weights @ second**2))
        return float(weights @ (first * second) / spread) if spread else 0.0

    return correlation


def ndcg(scores: np.ndarray, grades: np.ndarray) -> float:
    """Of one query. A text gains its grade, and texts with equal scores share their places."""
    discounts = np.where(
        np.arange(len(grades)) < _RANKS, 1 / np.log2(np.arange(len(grades)) + 2), 0
    )
    _, levels, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    gains = np.repeat(np.bincount(levels, grades) / counts, counts)
    ideal = np.sort(grades)[::-1] @ discounts
    return float(gains @ discounts / ideal) if ideal else 0.0


def _centred_ranks(levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counts = np.bincount(levels, weights)
    return (counts.cumsum() - counts / 2)[levels] - weights.sum() / 2
