"""The change in accuracy between two cells whose answers were kept, paired item by item."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from infer_bench.commands.compare import accuracy_change
from infer_bench.commands.compare.accuracy_change import NO_CHANGE, AccuracyChange, paired_shares
from infer_bench.commands.compare.shared_items import SharedItems
from infer_bench.core.figures import Estimate
from infer_bench.core.items import unpack
from infer_bench.core.records import Check, ModelRecord
from infer_bench.core.row import Row, known
from infer_bench.core.task import BY_ORDER, TaskKind
from infer_bench.tasks import bootstrap, tallies
from infer_bench.tasks.answer_changes import Difference, of_tallies


@dataclass(frozen=True)
class Checked:
    row: Row
    model: ModelRecord
    check: Check


class PairedAnswers:
    def __init__(self, base: Checked, new: Checked, items: SharedItems) -> None:
        self._base, self._new, self._items = base, new, items
        self._same_data = base.model.evaluation_hash == new.model.evaluation_hash

    @cached_property
    def same_outputs(self) -> bool:
        if self._same_data and accuracy_change.same_outputs(self._base.row, self._new.row):
            return True
        return np.array_equal(*known(self._stored("checksums")))

    def change(self, comparisons: int) -> AccuracyChange:
        widening = accuracy_change.widening_for(comparisons) * self._items.widening
        # What the items cannot settle, such as agreement in detections, still comes from counts.
        found = AccuracyChange()
        if self._same_data:
            found = accuracy_change.accuracy_change(self._base.row, self._new.row, comparisons)
        found = replace(found, same_outputs=self.same_outputs, items=self._items.counts)
        found = replace(found, same_reference=self._base.model.hash == self._new.model.hash)
        if self.same_outputs and found.agreement and not found.agreement.value:
            found = replace(found, agreement=NO_CHANGE)
        if classes := self._stored("classes"):
            found = replace(
                found,
                top1=self._top1(*classes, widening),
                agreement=self._of_shares(*known(self._stored("agreed")), widening),
                changed=self._items.changed(self._items.flips(*classes)),
            )
        scored = self._base.row.metric is not None and self._new.row.metric is not None
        if scored and accuracy_change.scored_alike(self._base.row, self._new.row):
            metric, changed = self._metric(widening)
            found = replace(found, metric=metric or found.metric)
            if changed is not None:
                found = replace(found, changed=self._items.changed(changed))
        return found

    def _stored(self, field: str) -> tuple[np.ndarray, np.ndarray] | None:
        """One field of each side's answers on the shared items, or None if a side lacks it."""
        base, new = (getattr(side.check.drift.by_item, field) for side in (self._base, self._new))
        if base is None or new is None:
            return None
        return unpack(base)[self._items.base], unpack(new)[self._items.new]

    def _top1(self, before: np.ndarray, after: np.ndarray, widening: float) -> Estimate | None:
        items = self._items
        if not items.counts.labelled or self._base.row.top1 is None or self._new.row.top1 is None:
            return None
        was_right, is_right = before == items.base_labels, after == items.new_labels
        return self._of_shares(was_right[items.labelled], is_right[items.labelled], widening)

    def _of_shares(self, before: np.ndarray, after: np.ndarray, widening: float) -> Estimate:
        gained, lost = float(np.mean(after & ~before)), float(np.mean(before & ~after))
        if self.same_outputs and not gained and not lost:
            return NO_CHANGE
        return paired_shares(gained, lost, len(before), widening)

    def _metric(self, widening: float) -> tuple[Estimate | None, dict[int, Difference] | None]:
        base, new = known(self._base.check.metric), known(self._new.check.metric)
        if base.by_item and new.by_item:
            before, after = tallies.unpacked(base.by_item), tallies.unpacked(new.by_item)
            return self._of_tallies(before, after, widening)
        if not self._items.counts.same_items:
            return None, None
        change, count = new.value - base.value, self._items.counts.shared
        if self.same_outputs:
            return Estimate(change, change, change), None
        if not base.resampled or not new.resampled:
            return None, None
        both = zip(unpack(base.resampled).tolist(), unpack(new.resampled).tolist(), strict=False)
        changes, scale = (b - a for a, b in both), max(abs(base.value), abs(new.value), 1)
        return bootstrap.with_interval(change, changes, count, 1, scale).widened(widening), None

    def _of_tallies(
        self, before: dict[int, np.ndarray], after: dict[int, np.ndarray], widening: float
    ) -> tuple[Estimate | None, dict[int, Difference] | None]:
        items, task = self._items, known(self._new.model.task)
        is_embedding = task.kind == TaskKind.EMBEDDING
        if is_embedding and not (self.same_outputs or self._same_reference):
            return None, None  # each cosine is to a reference of its own
        if known(self._base.model.task).kind != task.kind:
            return None, None
        pairs = {
            n: (before[items.base[n]], after[items.new[n]])
            for n in range(items.counts.shared)
            if is_embedding or items.labelled[n]
            if items.base[n] in before and items.new[n] in after  # a group is kept with its first
        }
        if task.kind in BY_ORDER:  # a query's texts must be the same, too
            pairs = {n: (a, b) for n, (a, b) in pairs.items() if sorted(a[:, 1]) == sorted(b[:, 1])}
        if not pairs:
            return None, None
        theirs, ours = (tallies.statistic(task.kind, s) for s in zip(*pairs.values(), strict=True))

        def change_on(weights: np.ndarray) -> float:
            return ours(weights)[known(task.metric)] - theirs(weights)[known(task.metric)]

        change = change_on(np.ones(len(pairs), int))
        if math.isnan(change):  # the shared items hold nothing to find
            return None, None
        alike = np.array_equal if task.kind != TaskKind.DETECTION else tallies.alike
        apart = {n: pair for n, pair in pairs.items() if not alike(*pair)}
        differing = 0 if self.same_outputs and abs(change) < 1e-6 else len(apart) / len(pairs)
        changed = {n: of_tallies(task.kind, *pair, items.base_classes) for n, pair in apart.items()}
        return bootstrap.paired_change(change_on, len(pairs), differing).widened(widening), changed

    @property
    def _same_reference(self) -> bool:
        base, new = self._base.model, self._new.model
        return base.hash == new.hash and base.manifest.preprocess == new.manifest.preprocess
