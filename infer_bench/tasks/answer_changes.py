"""How an item's answer differs between two sides, for each task, and which items changed most.

`explain` has both sides' answers. `compare` has what a run keeps: a class, or a tally.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from infer_bench.core.manifest import Output
from infer_bench.core.task import TaskKind
from infer_bench.standalone.task_runner import decoding, masks
from infer_bench.standalone.task_runner.answers import LABEL_THRESHOLD, class_name
from infer_bench.tasks import rank_statistics
from infer_bench.tasks.drift import read_answers
from infer_bench.tasks.precision_recall import precision_by_class
from infer_bench.tasks.tallies import best_labels

KEPT, LOST, GAINED, CHANGED = "kept", "lost", "gained", "changed"
_SAME_OBJECT_IOU, _SAME_PLACE_IOU = 0.5, 0.75
_SAME_SCORE = 0.2
_BORDERLINE = 0.1  # a score that crosses the threshold by a step under this is not a lost box
_NOTABLE = 0.01  # a change in one item's score


@dataclass(frozen=True)
class Difference:
    amount: float  # how far it moved. If labels judge it, the loss, which is negative for a gain
    text: str = ""
    answers: tuple[str, str] | None = None  # before and after, if they differ and are short
    label: str | None = None
    # By fate and class: how many boxes, pixels or labels. A changed box has the reference's class.
    counts: Counter[tuple[str, int]] = field(default_factory=Counter)

    @property
    def changed(self) -> bool:
        return bool(self.amount or self.answers)


SAME = Difference(0)


def most_changed(by_item: Mapping[int, Difference]) -> list[tuple[int, Difference]]:
    """The items that changed: the largest amount first, and last those that have none."""
    changed = [(index, each) for index, each in by_item.items() if each.changed]
    return sorted(changed, key=lambda pair: (not pair[1].amount, -pair[1].amount))


@dataclass(frozen=True)
class BoxPair:
    """Two rows of x1, y1, x2, y2, score and class. A side that has no such box is None."""

    expected: np.ndarray | None
    actual: np.ndarray | None

    @property
    def box(self) -> np.ndarray:
        box = self.actual if self.expected is None else self.expected
        assert box is not None
        return box

    @property
    def fate(self) -> str:
        if self.expected is None or self.actual is None:
            return GAINED if self.expected is None else LOST
        same_score = abs(self.expected[4] - self.actual[4]) < _SAME_SCORE
        same_place = _iou(self.expected, self.actual) >= _SAME_PLACE_IOU
        return KEPT if same_score and same_place and self.expected[5] == self.actual[5] else CHANGED

    @property
    def amount(self) -> float:
        """The score that one side has and the other lacks, at that place and of that class."""
        if self.expected is None or self.actual is None:
            return float(self.box[4])
        low, high = sorted((self.expected[4], self.actual[4]))
        shared = _iou(self.expected, self.actual) if self.expected[5] == self.actual[5] else 0
        return float(high - low * shared)


def pair_boxes(expected: np.ndarray, actual: np.ndarray, threshold: float) -> list[BoxPair]:
    """Each box over the threshold, with its partner if it has one. The most changed is first."""
    expected, actual = (rows[rows[:, 4] > threshold - _BORDERLINE] for rows in (expected, actual))
    candidates = []
    for n, box in enumerate(expected):
        ious = decoding.overlaps(box, actual)
        for m in np.flatnonzero(ious >= _SAME_OBJECT_IOU).tolist():
            low, high = sorted((box[4], actual[m, 4]))
            same_class = box[5] == actual[m, 5]
            borderline = same_class and high > threshold and high - low < _BORDERLINE
            if low > threshold or borderline:
                candidates.append((same_class, low > threshold, ious[m], n, m))
    partners: dict[int, int] = {}
    for *_, n, m in sorted(candidates, reverse=True):
        if n not in partners and m not in partners.values():
            partners[n] = m
    pairs = [BoxPair(expected[n], actual[m]) for n, m in partners.items()]
    for box in np.delete(expected, list(partners), 0):
        if box[4] > threshold:
            pairs.append(BoxPair(box, None))
    for box in np.delete(actual, list(partners.values()), 0):
        if box[4] > threshold:
            pairs.append(BoxPair(None, box))
    return sorted(pairs, key=lambda pair: (pair.fate == KEPT, -pair.amount))


def of_classes(
    output: Output, expected: np.ndarray, actual: np.ndarray, names: Sequence[str]
) -> Difference:
    """The amount is the margin by which the first side preferred its class. A tie is no change."""
    (wanted,), (got,), (agreed,), (margin,) = read_answers(output, expected, actual, 1)
    answers = class_name(names, int(wanted)), class_name(names, int(got))
    return SAME if agreed else Difference(float(margin), answers=answers)


def of_boxes(pairs: Sequence[BoxPair], names: Sequence[str]) -> Difference:
    counts = Counter((pair.fate, int(pair.box[5])) for pair in pairs)
    amount = sum(pair.amount for pair in pairs if pair.fate != KEPT)
    return Difference(amount, "; ".join(_by_fate(counts, names)), counts=counts)


def of_masks(expected: np.ndarray, actual: np.ndarray, names: Sequence[str]) -> Difference:
    seen = expected != masks.UNSEEN
    before, after = expected[seen].astype("i8"), actual[seen].astype("i8")
    base = int(after.max(initial=0)) + 1
    codes, pixels = np.unique(before * base + after, return_counts=True)
    counts: Counter[tuple[str, int]] = Counter()
    moves: Counter[str] = Counter()
    for code, count in zip(codes.tolist(), pixels.tolist(), strict=True):
        was, became = divmod(code, base)
        if was == became:
            counts[KEPT, was] += count
        else:
            counts[LOST, was] += count
            counts[GAINED, became] += count
            moves[f"{class_name(names, was)} -> {class_name(names, became)}"] += count
    text = ", ".join(f"{move} {count / len(before):.1%}" for move, count in moves.most_common(3))
    return Difference(moves.total() / max(len(before), 1), text, counts=counts)


def of_labels(expected: np.ndarray, actual: np.ndarray, names: Sequence[str]) -> Difference:
    """Both arrays hold each label's probability."""
    before, after = expected > LABEL_THRESHOLD, actual > LABEL_THRESHOLD
    fates = {KEPT: before & after, LOST: before & ~after, GAINED: after & ~before}
    counts = Counter((fate, n) for fate in fates for n in np.flatnonzero(fates[fate]).tolist())
    amount = float(np.abs(expected - actual)[before != after].sum())
    return Difference(amount, "; ".join(_by_fate(counts, names)), counts=counts)


def of_embeddings(expected: np.ndarray, actual: np.ndarray) -> Difference:
    expected, actual = expected.astype("f8"), actual.astype("f8")
    if np.allclose(expected, actual, 1e-5, 1e-8):
        return SAME
    cosine = expected @ actual / max(np.linalg.norm(expected) * np.linalg.norm(actual), 1e-30)
    return Difference(max(1 - float(cosine), 0), f"cosine {cosine:.4f}")


def of_tallies(
    kind: TaskKind, before: np.ndarray, after: np.ndarray, names: Sequence[str]
) -> Difference:
    """The loss in one item's own score. `tallies.py` says what a tally's rows are."""
    if kind == TaskKind.DETECTION:
        old, new = precision_by_class(before), precision_by_class(after)
        return _class_that_moved_most("AP", old, new, dict.fromkeys(old, 1.0), names)
    if kind == TaskKind.SEGMENTATION:
        old, new = ({c: shared / union for c, shared, union in t.tolist()} for t in (before, after))
        # By area, or a class of a few pixels would always be the one.
        areas = {label: shared for label, shared, _ in before.tolist()}
        for label, shared, _ in after.tolist():
            areas[label] = max(areas.get(label, 0), shared)
        return _class_that_moved_most("IoU", old, new, areas, names)
    if kind == TaskKind.MULTI_LABEL:
        return _of_best_labels(before, after, names)
    if kind == TaskKind.SIMILARITY:  # no single pair's score is better or worse
        return SAME
    if kind == TaskKind.RANKING:
        was, now = (rank_statistics.ndcg(*tally.T) for tally in (before, after))
        scores = f"nDCG {was:.2f}", f"nDCG {now:.2f}"
        return Difference(was - now, answers=scores) if abs(was - now) >= _NOTABLE else SAME
    was, now = before.item(), after.item()
    if kind == TaskKind.EMBEDDING:
        cosines = f"cosine {1 + was:.3f}", f"cosine {1 + now:.3f}"
        return Difference(was - now, answers=cosines) if abs(was - now) >= _NOTABLE else SAME
    if math.isclose(was, now, rel_tol=_NOTABLE):
        return SAME
    return Difference(now - was, answers=(f"off by {was:.3g}", f"off by {now:.3g}"))


def _class_that_moved_most(
    score: str,
    old: dict[int, float],
    new: dict[int, float],
    weights: dict[int, float],
    names: Sequence[str],
) -> Difference:
    total = sum(weights.values()) or 1
    losses = {c: (old.get(c, 0) - new.get(c, 0)) * weights[c] / total for c in weights}
    label = max(losses, key=lambda each: abs(losses[each]), default=None)
    if label is None or not abs(losses[label]) >= _NOTABLE:
        return SAME
    was, now = (f"{score} {side.get(label, 0):.2f}" for side in (old, new))
    return Difference(losses[label], answers=(was, now), label=class_name(names, label))


def _of_best_labels(before: np.ndarray, after: np.ndarray, names: Sequence[str]) -> Difference:
    truth = set(np.flatnonzero(before[:, 1]).tolist())
    old, new = (set(best_labels(tally).tolist()) for tally in (before, after))
    if old == new:
        return SAME
    label, was, now = (
        ", ".join(class_name(names, n) for n in sorted(each)) for each in (truth, old, new)
    )
    loss = (len(old & truth) - len(new & truth)) / len(truth)
    return Difference(loss, answers=(was, now), label=label)


def _by_fate(counts: Counter[tuple[str, int]], names: Sequence[str]) -> Iterator[str]:
    for fate in (LOST, GAINED, CHANGED):
        parts = [
            class_name(names, index) + (f" x{count}" if count > 1 else "")
            for (its_fate, index), count in counts.most_common()
            if its_fate == fate
        ]
        if parts:
            yield f"{fate} {', '.join(parts)}"


def _iou(first: np.ndarray, second: np.ndarray) -> float:
    return float(decoding.overlaps(first, second[None])[0])
