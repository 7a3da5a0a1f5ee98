"""The evaluated items that two sides have in common by content, and those that changed."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from infer_bench.core.items import Items, unpack, unpack_names
from infer_bench.core.records import ModelRecord
from infer_bench.core.row import known
from infer_bench.core.task import TaskKind
from infer_bench.data.classes import ClassNames
from infer_bench.standalone.task_runner.answers import class_name
from infer_bench.tasks.answer_changes import Difference, most_changed

WORSE, BETTER, OTHER = "worse", "better", "other"
_UNKNOWN = -2  # a class that the base lacks


@dataclass(frozen=True)
class ItemCounts:
    base: int
    new: int
    shared: int
    relabelled: int  # shared items whose labels differ
    repeated: int  # shared items that are copies of an earlier one
    labelled: int  # shared items that have the same labels on both sides
    labelled_in_base: int

    @property
    def same_items(self) -> bool:
        return self.base == self.new == self.shared and not self.relabelled


@dataclass(frozen=True)
class ChangedItem:
    name: str  # on the new side
    base_name: str
    label: str | None
    base: str
    new: str
    effect: str  # OTHER if both are wrong, or no label says


class SharedItems:
    """Each array has an entry for each shared item, in the base's order."""

    def __init__(self, base: Items, new: Items, by_class: bool) -> None:
        """With `by_class`, a label is a class index, which the two may number differently."""
        self.base_classes, self.new_classes = base.classes, new.classes
        self._renumbered = _by_name(base.classes, new.classes) if by_class else None
        base_keys, new_keys = unpack(base.keys), unpack(new.keys)
        base_labels, new_labels = unpack(base.labels), unpack(new.labels)
        wanted = self.in_base_classes(new_labels)
        self.base, self.new = _match(base_keys, base_labels, new_keys, wanted)
        self.base_labels, self.new_labels = base_labels[self.base], new_labels[self.new]
        relabelled = self.base_labels != wanted[self.new]
        self.labelled = (self.base_labels >= 0) & ~relabelled
        base_names, new_names = unpack_names(base.names), unpack_names(new.names)
        self.base_names = [base_names[n] for n in self.base]
        self.new_names = [new_names[n] for n in self.new]
        distinct = len(np.unique(base_keys[self.base]))
        # Copies of an item rise and fall together, so they say no more than one does.
        self.widening = math.sqrt(len(self.base) / distinct) if distinct else 1.0
        self.counts = ItemCounts(
            base=len(base_keys),
            new=len(new_keys),
            shared=len(self.base),
            relabelled=int(relabelled.sum()),
            repeated=len(self.base) - distinct,
            labelled=int(self.labelled.sum()),
            labelled_in_base=int(np.sum(base_labels >= 0)),
        )

    def in_base_classes(self, classes: np.ndarray) -> np.ndarray:
        """The new side's class indices, as the base numbers them."""
        if self._renumbered is None:
            return classes
        named = (classes >= 0) & (classes < len(self._renumbered))
        return np.where(named, self._renumbered[np.where(named, classes, 0)], classes)

    def changed(self, by_item: Mapping[int, Difference]) -> tuple[ChangedItem, ...]:
        found = []
        for n, each in most_changed(by_item):
            effect = WORSE if each.amount > 0 else BETTER if each.amount else OTHER
            names = self.new_names[n], self.base_names[n]
            found.append(ChangedItem(*names, each.label, *known(each.answers), effect))
        return tuple(found)

    def flips(self, before: np.ndarray, after: np.ndarray) -> dict[int, Difference]:
        """The items whose classes differ, given each side's class for every shared item."""
        was_right, is_right = before == self.base_labels, after == self.new_labels
        losses = self.labelled * (was_right.astype(int) - (is_right & ~was_right))
        base, new = self.base_classes, self.new_classes
        return {
            n: Difference(
                losses[n],
                answers=(class_name(base, before[n]), class_name(new, after[n])),
                label=class_name(base, self.base_labels[n]) if self.labelled[n] else None,
            )
            for n in np.flatnonzero(before != self.in_base_classes(after)).tolist()
        }


def shared_items(base: ModelRecord, new: ModelRecord) -> SharedItems | None:
    """The items in common, or None if there are none or either run kept no items."""
    if not base.items or not new.items:
        return None
    made_up = base.evaluation.synthetic or new.evaluation.synthetic
    if made_up and base.evaluation_hash != new.evaluation_hash:  # their keys are only their seeds
        return None
    by_class = {base.evaluation.kind, new.evaluation.kind} <= {None, TaskKind.CLASSIFICATION}
    found = SharedItems(base.items, new.items, by_class)
    return found if found.counts.shared else None


def _by_name(base: Sequence[str], new: Sequence[str]) -> np.ndarray | None:
    """The base's index for each new class, if most of the names are the same ones."""
    if not all(side and all(side) and len(set(side)) == len(side) for side in (base, new)):
        return None
    listed = ClassNames(base)
    found = [next(iter(listed.find(name)), _UNKNOWN) for name in new]
    taken = set(found) - {_UNKNOWN}
    if len(taken) < min(len(base), len(new)) / 2:
        return None
    # One class that each side spells its own way is the only one left for the other.
    left = set(range(len(base))) - taken
    if len(left) == 1 == found.count(_UNKNOWN):
        found[found.index(_UNKNOWN)] = left.pop()
    # Any other that was renamed keeps its place, if that is free.
    return np.array([n if at == _UNKNOWN and n in left else at for n, at in enumerate(found)])


def _match(
    base_keys: np.ndarray, base_labels: np.ndarray, new_keys: np.ndarray, new_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's positions. An item is paired once, with a copy of the same label if any."""
    partners: dict[int, int] = {}

    def pair_up(base: Sequence[Hashable], new: Sequence[Hashable]) -> None:
        taken, waiting = set(partners.values()), defaultdict[Hashable, deque[int]](deque)
        for position, key in enumerate(new):
            if position not in taken:
                waiting[key].append(position)
        for position, key in enumerate(base):
            if position not in partners and waiting.get(key):
                partners[position] = waiting[key].popleft()

    pair_up(
        list(zip(base_keys.tolist(), base_labels.tolist(), strict=True)),
        list(zip(new_keys.tolist(), new_labels.tolist(), strict=True)),
    )
    pair_up(base_keys.tolist(), new_keys.tolist())
    order = sorted(partners)
    return np.array(order, int), np.array([partners[position] for position in order], int)
