"""The items that two cells answer differently, in the words of their task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from infer_bench.commands.compare.shared_items import SharedItems
from infer_bench.core.task import TaskKind
from infer_bench.standalone.task_runner.answers import class_name
from infer_bench.tasks.precision_recall import precision_by_class

WORSE, BETTER, OTHER = "worse", "better", "other"
_NOTABLE = 0.01  # a change in one item's score


@dataclass(frozen=True)
class ChangedItem:
    name: str  # on the new side
    base_name: str
    label: str | None
    base: str
    new: str
    effect: str  # OTHER if both are wrong, or no label says


@dataclass(frozen=True)
class _Move:
    change: float
    label: str | None
    base: str
    new: str


def of_classes(items: SharedItems, before: np.ndarray, after: np.ndarray) -> list[ChangedItem]:
    """`before` and `after` are each side's answers on the shared items. The worse come first."""
    found = []
    for n in np.flatnonzero(before != items.in_base_classes(after)):
        label, effect = None, OTHER
        if items.labelled[n]:
            label = class_name(items.base_classes, items.base_labels[n])
            if before[n] == items.base_labels[n]:
                effect = WORSE
            elif after[n] == items.new_labels[n]:
                effect = BETTER
        base, new = (
            class_name(items.base_classes, before[n]),
            class_name(items.new_classes, after[n]),
        )
        found.append(ChangedItem(items.new_names[n], items.base_names[n], label, base, new, effect))
    return sorted(found, key=lambda item: (WORSE, BETTER, OTHER).index(item.effect))


def of_tallies(
    items: SharedItems, kind: TaskKind, pairs: dict[int, tuple[np.ndarray, np.ndarray]]
) -> list[ChangedItem]:
    """`pairs` are both sides' tallies, by shared item. The largest loss comes first."""
    moves = [
        (n, move)
        for n, (before, after) in pairs.items()
        for move in _MOVES[kind](before, after, items.base_classes)
    ]
    return [
        ChangedItem(
            items.new_names[n],
            items.base_names[n],
            move.label,
            move.base,
            move.new,
            WORSE if move.change < 0 else BETTER if move.change else OTHER,
        )
        for n, move in sorted(moves, key=lambda each: each[1].change)
    ]


def _boxes(before: np.ndarray, after: np.ndarray, classes: Sequence[str]) -> Iterator[_Move]:
    old, new = precision_by_class(before), precision_by_class(after)
    yield from _class_that_moved_most("AP", old, new, dict.fromkeys(old, 1.0), classes)


def _masks(before: np.ndarray, after: np.ndarray, classes: Sequence[str]) -> Iterator[_Move]:
    old, new = ({c: shared / union for c, shared, union in t.tolist()} for t in (before, after))
    # By area, or a class of a few pixels would always be the one.
    areas = {label: shared for label, shared, _ in before.tolist()}
    for label, shared, _ in after.tolist():
        areas[label] = max(areas.get(label, 0), shared)
    yield from _class_that_moved_most("IoU", old, new, areas, classes)


def _class_that_moved_most(
    score: str,
    old: dict[int, float],
    new: dict[int, float],
    weights: dict[int, float],
    classes: Sequence[str],
) -> Iterator[_Move]:
    total = sum(weights.values()) or 1
    changes = {c: (new.get(c, 0) - old.get(c, 0)) * weights[c] / total for c in weights}
    label = max(changes, key=lambda each: abs(changes[each]), default=None)
    if label is not None and abs(changes[label]) >= _NOTABLE:
        sides = (f"{score} {side.get(label, 0):.2f}" for side in (old, new))
        yield _Move(changes[label], class_name(classes, label), *sides)


def _labels(before: np.ndarray, after: np.ndarray, classes: Sequence[str]) -> Iterator[_Move]:
    """Its best classes, as many as it has labels, which needs no threshold."""
    truth = set(np.flatnonzero(before[:, 1]).tolist())
    old, new = (
        set(np.argsort(-tally[:, 0], kind="stable")[: len(truth)].tolist())
        for tally in (before, after)
    )
    if old != new:
        label, base, now = (
            ", ".join(class_name(classes, n) for n in sorted(each)) for each in (truth, old, new)
        )
        yield _Move((len(new & truth) - len(old & truth)) / len(truth), label, base, now)


def _embedding(before: np.ndarray, after: np.ndarray, classes: Sequence[str]) -> Iterator[_Move]:
    old, new = 1 + before.item(), 1 + after.item()
    if abs(new - old) >= _NOTABLE:
        yield _Move(new - old, None, f"cosine {old:.3f}", f"cosine {new:.3f}")


def _error(before: np.ndarray, after: np.ndarray, classes: Sequence[str]) -> Iterator[_Move]:
    old, new = before.item(), after.item()
    if not math.isclose(old, new, rel_tol=_NOTABLE):
        yield _Move(old - new, None, f"off by {old:.3g}", f"off by {new:.3g}")


_MOVES = {
    TaskKind.DETECTION: _boxes,
    TaskKind.SEGMENTATION: _masks,
    TaskKind.MULTI_LABEL: _labels,
    TaskKind.EMBEDDING: _embedding,
    TaskKind.REGRESSION: _error,
}
