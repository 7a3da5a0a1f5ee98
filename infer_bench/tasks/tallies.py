"""Built-in metrics from tallies: for each item, a small table of how its answer met its labels.

Tallies need neither the labels nor the outputs again, so a run keeps them. Their rows are:

- detection: class, score and outcome of each box and object; see `precision_recall.box_tally`
- segmentation: class, intersection and union, in pixels
- multi-label: for each class, its score, and 1 if the item has it
- embedding: one row, with the cosine to the reference's embedding, less 1
- regression: one row, with the mean absolute error of the item's values
- similarity and ranking: score and grade of each text in a group. Its first item has them all
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from infer_bench.core.items import ItemTallies, pack, unpack
from infer_bench.core.task import INSTANCE_METRICS, TaskKind
from infer_bench.tasks import rank_statistics
from infer_bench.tasks.precision_recall import BoxCurves, LabelCurves, item_of_each_row

# By metric, the score of some items when each counts as often as its weight says.
Statistic = Callable[[np.ndarray], dict[str, float]]
Tallies = Sequence[np.ndarray]
_MOST_KEPT = 2**23  # numbers, for one cell


def statistic(kind: TaskKind, tallies: Tallies) -> Statistic:
    if kind == TaskKind.DETECTION:
        return _of_boxes(tallies)
    if kind == TaskKind.SEGMENTATION:
        return _of_masks(tallies)
    if kind == TaskKind.MULTI_LABEL:
        return _of_labels(tallies)
    if kind == TaskKind.SIMILARITY:
        correlation = rank_statistics.spearman(*np.vstack(tallies).T)
        return lambda weights: {"spearman": correlation(weights)}
    if kind == TaskKind.RANKING:
        by_query = [rank_statistics.ndcg(*tally.T) for tally in tallies]
        return lambda weights: {"ndcg": float(np.average(by_query, weights=weights))}
    values = np.vstack(tallies).ravel().astype("f8")
    if kind == TaskKind.EMBEDDING:
        return lambda weights: {"cosine": 1 + float(np.average(values, weights=weights))}
    return lambda weights: {"mae": float(np.average(values, weights=weights))}


def alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether they are equal but for FP32's rounding, which may swap two boxes of one score."""
    if ours.shape != theirs.shape:
        return False
    if ours.ndim > 1:
        ours, theirs = np.sort(ours, 0), np.sort(theirs, 0)
    return np.allclose(ours, theirs, 1e-4, 1e-3 if ours.ndim > 1 else 1e-5)


def best_labels(tally: np.ndarray) -> np.ndarray:
    """An item's answer is its best classes, as many as it has labels, which needs no threshold."""
    return np.argsort(-tally[:, 0], kind="stable")[: np.count_nonzero(tally[:, 1])]


def packed(tallies: Mapping[int, np.ndarray], items: int) -> ItemTallies | None:
    """Pack the tallies, which are by item, or return None if they are too large for a run."""
    if not tallies or sum(tally.size for tally in tallies.values()) > _MOST_KEPT:
        return None
    lengths = np.array([len(tallies[n]) if n in tallies else -1 for n in range(items)], "i4")
    return ItemTallies(pack(np.vstack([tallies[n] for n in sorted(tallies)])), pack(lengths))


def unpacked(stored: ItemTallies) -> dict[int, np.ndarray]:
    lengths = unpack(stored.lengths)
    scored = np.flatnonzero(lengths >= 0)
    parts = np.split(unpack(stored.rows), lengths[scored].cumsum()[:-1])
    return dict(zip(scored.tolist(), parts, strict=True))


def _of_boxes(tallies: Tallies) -> Statistic:
    curves = BoxCurves(tallies)

    def scores(weights: np.ndarray) -> dict[str, float]:
        by_threshold = curves.average_precisions(weights)
        means = dict.fromkeys(("map", *INSTANCE_METRICS), float(by_threshold.mean()))
        return means | {"map50": float(by_threshold[0])}

    return scores


def _of_masks(tallies: Tallies) -> Statistic:
    owners = item_of_each_row(tallies)
    classes, shared, union = np.vstack(tallies).T

    def scores(weights: np.ndarray) -> dict[str, float]:
        above, below = (np.bincount(classes, weights[owners] * n) for n in (shared, union))
        ious = above[below > 0] / below[below > 0]
        return {"miou": float(ious.mean()) if len(ious) else np.nan}

    return scores


def _of_labels(tallies: Tallies) -> Statistic:
    table = np.stack(tallies)
    curves = LabelCurves(table[..., 0], table[..., 1] > 0)
    return lambda weights: {"map": curves.mean_average_precision(weights)}
