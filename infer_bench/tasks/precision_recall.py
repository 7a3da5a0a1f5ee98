"""Average precision that can be recomputed quickly with a weight on each item, for resampling."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np

IOU_THRESHOLDS = 10  # COCO's: 0.5 to 0.95
_RECALLS = np.linspace(0, 1, 101)
_MISS, _HIT, _IGNORED = 0, 1, 2
_DIGITS = 3 ** np.arange(IOU_THRESHOLDS)
_OBJECT = -1


def match(
    found: np.ndarray, truth: np.ndarray, closeness: np.ndarray | None, ignored: np.ndarray
) -> np.ndarray:
    """What pycocotools makes of each box of one picture, at each IoU threshold.

    Rows of `found` end in score and class, and rows of `truth` in class and whether it is a crowd.
    `closeness` of each box to each object takes the place of their IoU.
    """
    from pycocotools import mask
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    outcomes = np.full((len(found), IOU_THRESHOLDS), _MISS, np.int8)
    if not len(found) or not len(truth):
        return outcomes
    ious = closeness
    if ious is None:
        ious = mask.iou(_corner_and_size(found), _corner_and_size(truth), truth[:, 5].astype("u1"))
    # Most boxes are near no object of their class. They can only miss, and matching is slow.
    near = np.flatnonzero(((ious >= 0.5) & (found[:, 5:] == truth[:, 4])).any(1))
    if not len(near):
        return outcomes
    scores, labels = found[near, 4], found[near, 5]
    classes = np.unique(labels).astype(int).tolist()

    def as_coco(columns: dict[str, np.ndarray]) -> COCO:
        coco, rows = COCO(), np.column_stack([*columns.values()]).tolist()
        annotations = [
            {"id": position + 1, "image_id": 1, **dict(zip(columns, row, strict=True))}
            for position, row in enumerate(rows)
        ]
        categories = [{"id": each} for each in classes]
        coco.dataset = {"images": [{"id": 1}], "categories": categories, "annotations": annotations}
        coco.createIndex()
        return coco

    def ious_of(picture: int, label: int) -> np.ndarray:
        ranked = np.argsort(-scores, kind="stable")
        return ious[np.ix_(near[ranked][labels[ranked] == label], truth[:, 4] == label)]

    with contextlib.redirect_stdout(io.StringIO()):
        areas = np.where(ignored, -1, 1)  # it ignores an object whose area is out of range
        sides = (
            as_coco({"category_id": truth[:, 4], "iscrowd": truth[:, 5], "area": areas}),
            as_coco({"category_id": labels, "score": scores, "area": np.ones(len(near))}),
        )
        evaluation = COCOeval(*sides, "bbox")
        settings, evaluation.computeIoU = evaluation.params, ious_of
        settings.catIds, settings.maxDets = classes, [len(found)]
        settings.areaRng = settings.areaRng[:1]  # objects of all sizes
        evaluation.evaluate()
    for result in evaluation.evalImgs:
        hits = np.where(result["dtMatches"] > 0, _HIT, _MISS)
        outcomes[near[np.array(result["dtIds"]) - 1]] = np.where(
            result["dtIgnore"], _IGNORED, hits
        ).T
    return outcomes


def box_tally(
    found: np.ndarray,
    truth: np.ndarray,
    closeness: np.ndarray | None = None,
    ignored: np.ndarray | None = None,
) -> np.ndarray:
    """Rows of class, score and outcome, for each box of one picture and then each object.

    A box's outcome has a digit in base 3 for each IoU threshold. An object's is -1.
    """
    ignored = (truth[:, 5] != 0) | (False if ignored is None else ignored)
    outcomes = match(found, truth, closeness, ignored)
    boxes = np.column_stack([found[:, 5], found[:, 4], outcomes @ _DIGITS])
    classes = truth[~ignored, 4]
    objects = np.column_stack([classes, np.zeros(len(classes)), np.full(len(classes), _OBJECT)])
    return np.vstack([boxes, objects]).astype(found.dtype)


def objects_found(tally: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The class of each object of one picture, and of each that a box over `threshold` hits."""
    boxes = tally[(tally[:, 2] != _OBJECT) & (tally[:, 1] > threshold)]
    return _objects(tally), boxes[_outcomes(boxes)[:, 0] == _HIT, 0].astype(int)


def precision_by_class(tally: np.ndarray) -> dict[int, float]:
    """The area under each class's curves for one picture, averaged over the IoU thresholds."""
    boxes = tally[tally[:, 2] != _OBJECT]
    boxes = boxes[np.argsort(-boxes[:, 1], kind="stable")]
    areas = {}
    for label, objects in zip(*np.unique(_objects(tally), return_counts=True), strict=True):
        outcomes = _outcomes(boxes[boxes[:, 0] == label])
        hits = outcomes == _HIT
        precision = hits.cumsum(0) / np.maximum((outcomes != _IGNORED).cumsum(0), 1)
        best_ahead = np.maximum.accumulate(precision[::-1])[::-1]
        areas[int(label)] = float(best_ahead[hits].sum() / objects / IOU_THRESHOLDS)
    return areas


class BoxCurves:
    """COCO's precision at 101 recalls. A curve is one class at one IoU threshold."""

    def __init__(self, tallies: Sequence[np.ndarray]) -> None:
        found = [tally[tally[:, 2] != _OBJECT] for tally in tallies]
        boxes, objects = np.vstack(found), [*map(_objects, tallies)]
        self._object_items = item_of_each_row(objects)
        self._object_classes = np.concatenate(objects)
        self._classes = self._object_classes.max(initial=-1) + 1
        classes, scores, outcomes = boxes[:, 0], boxes[:, 1], _outcomes(boxes)
        ranked = np.lexsort((-scores, classes))
        ranked = ranked[np.isin(classes[ranked], self._object_classes)]
        outcomes, classes = outcomes[ranked], classes[ranked].astype(int)
        self._items = item_of_each_row(found)[ranked]

        # Precision peaks at hits, so only those are kept, in order of curve and then of rank.
        thresholds, self._hits = np.nonzero(outcomes.T == _HIT)
        self._hit_classes = classes[self._hits]
        self._curves = thresholds * self._classes + self._hit_classes
        self._first_hit = np.searchsorted(self._curves, self._curves)
        self._first_box = np.searchsorted(classes, self._hit_classes)
        ignored = np.flatnonzero(outcomes.T == _IGNORED)
        self._ignored = ignored % max(len(ranked), 1)
        self._ignored_from, self._ignored_to = (
            np.searchsorted(ignored, thresholds * len(ranked) + boxes)
            for boxes in (self._first_box, self._hits)
        )

    def average_precisions(self, weights: np.ndarray) -> np.ndarray:
        """The mean over the classes that have objects, for each IoU threshold."""
        objects = np.bincount(self._object_classes, weights[self._object_items], self._classes)
        if not objects.any():
            return np.full(IOU_THRESHOLDS, np.nan)
        counts = weights[self._items]
        boxes, hits, ignored = (
            _running_sum(each) for each in (counts, counts[self._hits], counts[self._ignored])
        )
        right = hits[1:] - hits[self._first_hit]
        claimed = boxes[self._hits + 1] - boxes[self._first_box]
        claimed -= ignored[self._ignored_to] - ignored[self._ignored_from]
        # Each curve lies below the one before, so that one running maximum serves them all.
        lowered = right / np.maximum(claimed, 1) - 2 * self._curves
        precision = np.maximum.accumulate(lowered[::-1])[::-1] + 2 * self._curves
        recall = right / np.maximum(objects, 1)[self._hit_classes]
        reached = np.searchsorted(_RECALLS, recall, "right")
        is_first = self._first_hit == np.arange(len(reached))
        steps = np.where(is_first, reached, np.diff(reached, prepend=0))
        areas = np.bincount(self._curves, precision * steps, IOU_THRESHOLDS * self._classes)
        return areas.reshape(IOU_THRESHOLDS, -1)[:, objects > 0].mean(1) / len(_RECALLS)


class LabelCurves:
    """The average precision of each class of a multi-label classifier, as scikit-learn has it."""

    def __init__(self, scores: np.ndarray, truth: np.ndarray) -> None:
        """Both arrays have a row for each item and a column for each class."""
        self._ranked = np.argsort(-scores.T, axis=1, kind="stable")
        self._truth = np.take_along_axis(truth.T, self._ranked, 1)
        self._classes, ranks = np.nonzero(self._truth)
        self._items = self._ranked[self._classes, ranks]
        # Items with the same score are taken or left together.
        descending = np.take_along_axis(-scores.T, self._ranked, 1)
        ends = np.array([np.searchsorted(each, each, "right") - 1 for each in descending])
        self._ends = ends[self._classes, ranks]

    def mean_average_precision(self, weights: np.ndarray) -> float:
        counts, at = weights[self._ranked], (self._classes, self._ends)
        precision = (counts * self._truth).cumsum(1)[at] / np.maximum(counts.cumsum(1)[at], 1)
        positives = np.bincount(self._classes, weights[self._items])
        areas = np.bincount(self._classes, weights[self._items] * precision)
        present = positives > 0
        return float(np.mean(areas[present] / positives[present])) if present.any() else np.nan


def _objects(tally: np.ndarray) -> np.ndarray:
    return tally[tally[:, 2] == _OBJECT, 0].astype(int)


def _outcomes(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:].astype(int) // _DIGITS % 3).astype(np.int8)


def _corner_and_size(rows: np.ndarray) -> np.ndarray:
    corners = rows[:, :4].astype("f8")
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def item_of_each_row(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def _running_sum(values: np.ndarray) -> np.ndarray:
    """The sums start with 0, so that `values[a:b].sum()` is the difference of two of them."""
    return np.concatenate([[0], values.cumsum()])
