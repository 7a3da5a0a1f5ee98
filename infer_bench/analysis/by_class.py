"""Right answers class by class, since a rare class can be lost within any budget on the total."""

import numpy as np

from infer_bench.core.findings import LostClass
from infer_bench.core.items import ClassCount, unpack
from infer_bench.core.records import Check, ModelRecord
from infer_bench.core.row import known
from infer_bench.standalone.text_runner.cells import fold
from infer_bench.tasks.proportions import proportion

_FEWEST_ITEMS = 10
_MOST_LOST = 0.5  # of a class's right answers


def reference_classes(check: Check) -> np.ndarray | None:
    by_item = check.drift.by_item
    return unpack(by_item.reference_classes) if by_item and by_item.reference_classes else None


def counts(model: ModelRecord, check: Check, expected: np.ndarray | None) -> list[ClassCount]:
    """The counts by class, where labels and answers were stored. `expected` is the reference's."""
    by_item, answers = check.drift.by_item, check.drift.answers
    if not answers or not answers.labelled:
        return list(check.metric.by_class) if check.metric else []
    if expected is None or not model.items or not by_item or not by_item.classes:
        return []
    labels = unpack(model.items.labels)
    classes, places, items = np.unique(labels, return_inverse=True, return_counts=True)
    right = (np.bincount(places, side == labels) for side in (expected, unpack(by_item.classes)))
    table = np.column_stack([classes, items, *right]).astype(int)
    return [ClassCount(*row) for row in table[classes >= 0].tolist()]


def most_lost(model: ModelRecord, found: list[ClassCount], calibrated: bool) -> LostClass | None:
    """The class that is shown to lose most, if that is over `_MOST_LOST`."""

    def least_lost(count: ClassCount) -> float:
        share = 1 - count.right / count.reference_right
        return known(proportion(share, min(count.reference_right, count.items)).low)

    losing = [c for c in found if c.items >= _FEWEST_ITEMS and c.right < c.reference_right]
    worst = max(losing, key=least_lost, default=None)
    if not worst or (lost := least_lost(worst)) <= _MOST_LOST:
        return None
    name = model.task.class_name(worst.index) if model.task else f"class {worst.index}"
    lacking = calibrated and _calibration_lacks(model, name)
    distance = lost / _MOST_LOST - 1
    return LostClass(name, worst.reference_right, worst.right, lost, lacking, distance=distance)


def _calibration_lacks(model: ModelRecord, name: str) -> bool:
    """The answer is no unless the two sets of labels are known to name their classes alike."""
    seen = model.calibration.labels_seen if model.calibration else None
    named, seen_folded = {*map(fold, model.evaluation.classes)}, {*map(fold, seen or ())}
    return bool(seen_folded & named) and fold(name) in named - seen_folded
