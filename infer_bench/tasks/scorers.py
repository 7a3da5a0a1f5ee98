"""One interface to the built-in metrics: add each item's outputs, then ask for the score.

Adding needs only NumPy, and keeps a few kilobytes of an item, so it can run beside any runtime.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.grouping import grouped
from infer_bench.core.items import ClassCount
from infer_bench.core.manifest import Manifest
from infer_bench.core.records import Metric
from infer_bench.core.row import known
from infer_bench.core.task import MASK_MAP, MATCHED, Task, TaskKind, is_function
from infer_bench.data.inputs import Inputs
from infer_bench.data.outputs import append_call, read_calls
from infer_bench.standalone.task_runner import decoding, masks
from infer_bench.standalone.task_runner.answers import BOX_THRESHOLD, Frame, find_boxes, similarity
from infer_bench.standalone.task_runner.decoding import Outputs
from infer_bench.tasks import instances, tallies
from infer_bench.tasks.bootstrap import paired_change
from infer_bench.tasks.detections import Matching
from infer_bench.tasks.heads import reading_of
from infer_bench.tasks.precision_recall import box_tally, objects_found
from infer_bench.workers import user_code
from infer_bench.workers.server import heartbeat

SUMMARIES_FILE = "summaries.npy"
REVISION = 1  # of what the same outputs turn into. The reference's summaries are cached under it
_SIMILARITIES_AT_ONCE = 2**24
_RIGHT_IOU = 0.5  # a class of a mask counts as found from this IoU on


def item_outputs(model: Manifest, call: Sequence[np.ndarray], row: int = 0) -> Outputs:
    named = dict(zip((output.name for output in model.outputs), call, strict=True))
    return decoding.item_outputs(named, row, model.per_item)


class Scorer:
    needs_labels = True  # it leaves out the items that have none

    def __init__(self, task: Task, model: Manifest, inputs: Inputs) -> None:
        self.task, self._model, self._inputs = task, model, inputs
        self._summaries: dict[int, np.ndarray] = {}
        self._tallies: dict[int, np.ndarray] = {}  # of those summaries, as they are needed

    def answer(self, index: int, outputs: Outputs) -> np.ndarray:
        """What one item's outputs say: a vector, or else boxes or a mask on its picture."""
        return outputs[self.task.outputs[0]].ravel()

    def truth(self, index: int) -> np.ndarray:
        """The labels of an item that has some, in the model's classes."""
        return self._inputs.target(index)

    def add(self, start: int, outputs: Sequence[np.ndarray]) -> None:
        """Add one call's outputs, for the items from `start` on. A batch's filler is left out."""
        batch = len(outputs[0]) if self._model.per_item else 1
        for index in range(start, min(start + batch, self._inputs.count)):
            if not self.needs_labels or self._inputs.has_target(index):
                item = item_outputs(self._model, outputs, index - start)
                self._summaries[index] = self._summary_of(index, item)
                self._tallies.pop(index, None)

    @property
    def count(self) -> int:
        return len(self._summaries)

    def score(self) -> float:
        """The metric on the items added so far, or NaN if their labels hold nothing to find."""
        if not (items := self._scored_items()):
            return np.nan
        return self._statistic(items)(np.ones(len(items), int))[known(self.task.metric)]

    def against(self, reference: "Scorer") -> Metric:
        """Both sides' scores on the same items, and the paired interval on their difference."""
        items, name = self._scored_items(), known(self.task.metric)
        ours, theirs = self._statistic(items), reference._statistic(items)
        value, expected = (side(np.ones(len(items), int)) for side in (ours, theirs))
        same = [tallies.alike(self._compared(n), reference._compared(n)) for n in items]
        change = paired_change(
            lambda weights: ours(weights)[name] - theirs(weights)[name],
            len(items),
            1 - float(np.mean(same)),
        )
        low, high = known(change.interval)
        metric = Metric(value[name], expected[name], low, high, name, len(items))
        return replace(metric, map50=value.get("map50"), map50_reference=expected.get("map50"))

    def by_class(self, reference: "Scorer") -> tuple[ClassCount, ...]:
        """The right answers of each class, on both sides. Call `against` first."""
        items: Counter[int] = Counter()
        ours, theirs = items.copy(), items.copy()
        for index, tally in reference._tallies.items():
            labelled, right = self._right_answers(index, tally)
            items.update(np.unique(labelled).tolist())
            theirs.update(right.tolist())
            ours.update(self._right_answers(index, self._tallies[index])[1].tolist())
        return tuple(ClassCount(n, items[n], theirs[n], ours[n]) for n in sorted(items))

    def save(self, file: Path) -> None:
        with file.open("wb") as stream:
            for index, summary in self._summaries.items():
                append_call(stream, [np.array(index), summary])

    def load(self, file: Path) -> "Scorer":
        self._summaries = {int(index): summary for index, summary in read_calls(file, 2)}
        self._tallies = {}
        return self

    def _summary_of(self, index: int, outputs: Outputs) -> np.ndarray:
        """All that the metric needs of an answer."""
        return self.answer(index, outputs).astype("f4")

    def _scored_items(self) -> list[int]:
        return sorted(self._summaries)

    def _compared(self, index: int) -> np.ndarray:
        """What tells whether two sides answer an item alike."""
        return self._summaries[index]

    def _tally(self, index: int) -> np.ndarray:
        return np.atleast_2d(self._summaries[index])

    def _right_answers(self, index: int, tally: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The classes in an item's labels, and the class of each of its right answers."""
        return np.empty(0, int), np.empty(0, int)

    def _statistic(self, items: list[int]) -> tallies.Statistic:
        for index in (index for index in items if index not in self._tallies):
            heartbeat("scoring")
            self._tallies[index] = self._tally(index)
        return tallies.statistic(self.task.kind, [self._tallies[index] for index in items])

    def _in_model_classes(self, classes: np.ndarray) -> np.ndarray:
        table = self.task.label_classes
        return np.array(table)[classes.astype(int)] if table else classes


class DetectionScorer(Scorer):
    def answer(self, index: int, outputs: Outputs) -> np.ndarray:
        """Rows of x1, y1, x2, y2, score and class, the best first."""
        return self._found(index, outputs)[:, :6]

    def truth(self, index: int) -> np.ndarray:
        """Rows of x1, y1, x2, y2, class, and 1 for a crowd, of the classes that the model has."""
        rows = self._all_objects(index)
        return rows[rows[:, 4] >= 0]

    def _all_objects(self, index: int) -> np.ndarray:
        rows = self._inputs.target(index)
        rows[:, 4] = self._in_model_classes(rows[:, 4])
        return rows

    def _found(self, index: int, outputs: Outputs) -> np.ndarray:
        reading, frame = reading_of(self.task), self._frame(index)
        return find_boxes(reading, outputs, frame, self.task.score_threshold, self._own_head)

    def _frame(self, index: int) -> Frame:
        inputs, model = self._inputs, self._model
        size, resize = known(inputs.size(index)), known(model.preprocess).resize
        fed = inputs.input_size(index, known(model.image_input))
        return Frame(size, resize, inputs.placement(index), fed)

    @cached_property
    def _own_head(self) -> Callable[[Outputs], np.ndarray] | None:
        return own_head(known(self.task.head)) if is_function(self.task.head) else None

    def _tally(self, index: int) -> np.ndarray:
        return box_tally(self._summaries[index], self.truth(index))

    def _right_answers(self, index: int, tally: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return objects_found(tally, BOX_THRESHOLD)


class InstanceScorer(DetectionScorer):
    """A scorer of masks or keypoints. In a summary, a box's closeness to each object follows it."""

    def _summary_of(self, index: int, outputs: Outputs) -> np.ndarray:
        found, labelled = self._found(index, outputs), self._inputs.instances(index)
        truth, task = self._all_objects(index), self.task
        if task.instance_metric == MASK_MAP:
            closeness = instances.mask_ious(found, truth, labelled, outputs, self._frame(index))
        else:
            sigmas = task.keypoint_sigmas
            closeness = instances.keypoint_similarities(found, truth, labelled, sigmas)
        return np.hstack([found[:, :6], closeness[:, truth[:, 4] >= 0]]).astype("f4")

    def _tally(self, index: int) -> np.ndarray:
        summary, ignored = self._summaries[index], None
        if self.task.instance_metric != MASK_MAP:
            is_scored = self._all_objects(index)[:, 4] >= 0
            ignored = instances.lack_keypoints(self._inputs.instances(index))[is_scored]
        return box_tally(summary[:, :6], self.truth(index), summary[:, 6:], ignored)


class BoxMatchScorer(DetectionScorer):
    """A scorer without labels, which has a score only `against` the reference."""

    needs_labels = False

    def against(self, reference: Scorer) -> Metric:
        """`items` are the pictures in which the reference finds something."""
        matching, items = Matching(["detections"]), 0
        for index, ours in self._summaries.items():
            heartbeat("matching boxes")
            sides = reference._summaries[index], ours
            wanted, got = (rows[rows[:, 4] > BOX_THRESHOLD] for rows in sides)  # as deployed
            list(matching.add([wanted], [got]))
            items += bool(len(wanted))
        share = 1.0 if matching.share is None else matching.share
        return Metric(share, 1.0, share - 1, share - 1, MATCHED, items)


class SegmentationScorer(Scorer):
    def answer(self, index: int, outputs: Outputs) -> np.ndarray:
        """Each pixel's class, at the size of the item's mask or else of its picture."""
        inputs, output = self._inputs, outputs[self.task.outputs[0]]
        size = inputs.target(index).shape[::-1] if inputs.has_target(index) else inputs.size(index)
        return masks.mask_on_picture(
            output,
            self.task.head or "",
            inputs.input_size(index, known(self._model.image_input)),
            inputs.placement(index),
            known(size),
        )

    def truth(self, index: int) -> np.ndarray:
        """Each pixel's class, and -1 where it is ignored."""
        mask = self._inputs.target(index)
        return np.where(
            mask == self.task.ignore_class, -1, self._in_model_classes(mask.astype(int))
        )

    def _summary_of(self, index: int, outputs: Outputs) -> np.ndarray:
        """Rows of class, intersection and union, in pixels."""
        truth, answer, task = self.truth(index), self.answer(index, outputs), self.task
        counted = (truth >= 0) & (answer != masks.UNSEEN)
        truth, answer = truth[counted], np.minimum(answer[counted], 2**16)
        classes = 1 + max(truth.max(initial=0), answer.max(initial=0))
        wanted, found, shared = (
            np.bincount(each, minlength=classes) for each in (truth, answer, truth[truth == answer])
        )
        union = wanted + found - shared
        present = np.flatnonzero(union)
        table, ignored = task.label_classes, task.ignore_class
        if ignored is not None and ignored < len(table):
            ignored = table[ignored]
        present = present[present != ignored]  # the model may have the ignored class too
        return np.column_stack([present, shared[present], union[present]])

    def _right_answers(self, index: int, tally: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        classes, shared, union = tally.T
        return np.intersect1d(classes, self.truth(index)), classes[shared >= _RIGHT_IOU * union]


class MultiLabelScorer(Scorer):
    def _tally(self, index: int) -> np.ndarray:
        scores = self._summaries[index]
        truth = np.zeros_like(scores)
        truth[self.truth(index)] = 1
        return np.column_stack([scores, truth])

    def _right_answers(self, index: int, tally: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labelled = np.flatnonzero(tally[:, 1])
        return labelled, np.intersect1d(labelled, tallies.best_labels(tally))


class RegressionScorer(Scorer):
    def _summary_of(self, index: int, outputs: Outputs) -> np.ndarray:
        return np.abs(self.answer(index, outputs) - self.truth(index)).mean(keepdims=True)


class OrderScorer(Scorer):
    """A scorer of pairs or of queries. Each group of items is scored as its first."""

    def _scored_items(self) -> list[int]:
        members = grouped(sorted(self._summaries), lambda index: self.truth(index)[0])
        embeds = bool(self._model.embedding_output)
        # A rescue may see only a part of a group.
        whole = (g for g in members if not embeds or (g[1:] and self.truth(g[0])[1]))
        self._groups = {group[0]: group for group in whole}
        return [*self._groups]

    def against(self, reference: Scorer) -> Metric:
        reference._scored_items()
        return super().against(reference)

    def _compared(self, index: int) -> np.ndarray:
        return self._tallies[index][:, 0]

    def _tally(self, index: int) -> np.ndarray:
        group = self._groups[index]
        answers = [self._summaries[each] for each in group]
        if self._model.embedding_output:
            scores = [similarity(answers[0], each, self._model.similarity) for each in answers[1:]]
        else:  # of two classes, the second is the relevant one
            scores = [each[-1] - each[:-1].sum() for each in answers]
        return np.column_stack([scores, [self.truth(each)[2] for each in group[-len(scores) :]]])


class EmbeddingScorer(Scorer):
    """A scorer without labels, which has a score only `against` the reference."""

    needs_labels = False

    def against(self, reference: Scorer) -> Metric:
        items = sorted(self._summaries)
        ours, theirs = (_unit_rows([s._summaries[n] for n in items]) for s in (self, reference))
        losses = np.einsum("ij,ij->i", ours, theirs, dtype="f8").clip(-1, 1) - 1
        losses[np.abs(ours - theirs).max(1) < 1e-6] = 0  # rounding, or zeros on both sides
        self._tallies = dict(zip(items, losses.astype("f4").reshape(-1, 1, 1), strict=True))
        change = paired_change(
            lambda weights: float(np.average(losses, weights=weights)),
            len(items),
            float(np.mean(losses < 0)),
        )
        low, high = known(change.interval)
        agreement = _same_neighbours(ours, theirs) if len(items) > 2 else None
        metric = Metric(1 + change.value, 1.0, low, min(high, 0), self.task.metric, len(items))
        return replace(metric, same_neighbours=agreement)


_SCORERS: dict[TaskKind, Callable[[Task, Manifest, Inputs], Scorer]] = {
    TaskKind.DETECTION: DetectionScorer,
    TaskKind.SEGMENTATION: SegmentationScorer,
    TaskKind.MULTI_LABEL: MultiLabelScorer,
    TaskKind.EMBEDDING: EmbeddingScorer,
    TaskKind.REGRESSION: RegressionScorer,
    TaskKind.SIMILARITY: OrderScorer,
    TaskKind.RANKING: OrderScorer,
}


def scorer_for(task: Task, model: Manifest, inputs: Inputs) -> Scorer:
    """Plain classification has no scorer, since `drift.Comparison` counts its answers."""
    if task.instance_metric:
        return InstanceScorer(task, model, inputs)
    return (BoxMatchScorer if task.matches_boxes else _SCORERS[task.kind])(task, model, inputs)


def score_saved(task: Task, model: Manifest, inputs: Path, reference: Path, actual: Path) -> Metric:
    stored = Inputs(inputs, model.inputs)
    ours, theirs = (scorer_for(task, model, stored).load(file) for file in (actual, reference))
    metric = ours.against(theirs)
    by_item = tallies.packed(ours._tallies, stored.count)
    return replace(metric, by_item=by_item, by_class=ours.by_class(theirs))


def own_head(function: str) -> Callable[[Outputs], np.ndarray]:
    own = user_code.load(function)

    def head(outputs: Outputs) -> np.ndarray:
        try:
            rows = np.asarray(own(outputs), "f8")
            if rows.size and (rows.ndim != 2 or rows.shape[1] != 6):
                raise ValueError(f"it returned the shape {rows.shape}")
        except Exception as error:
            raise UsageError(
                f"--head {function} failed ({type(error).__name__}: {one_line(error, 200)}). It "
                "gets one item's outputs by name, and returns rows of x1, y1, x2, y2, score, class"
            ) from error
        return rows.reshape(-1, 6)

    return head


def _unit_rows(rows: Sequence[np.ndarray]) -> np.ndarray:
    table = np.nan_to_num(np.stack(rows))
    return table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-30)


def _same_neighbours(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The share of items whose nearest other item is the reference's, or one as near."""
    agreed, queries = 0, max(_SIMILARITIES_AT_ONCE // len(ours), 1)
    for start in range(0, len(ours), queries):
        got, wanted = (side[start : start + queries] @ side.T for side in (ours, theirs))
        heartbeat(f"{start}/{len(ours)} neighbours")
        rows = np.arange(len(got))
        got[rows, start + rows] = wanted[rows, start + rows] = -np.inf
        agreed += int(np.sum(wanted[rows, got.argmax(1)] >= wanted.max(1) - 1e-6))
    return agreed / len(ours)
