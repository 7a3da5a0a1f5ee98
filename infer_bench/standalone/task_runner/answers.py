"""The answer in one item's outputs, for a person or a program: classes, boxes or a mask."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import decoding, masks
from .decoding import Outputs, Size

# These suit a user. Scoring keeps far weaker boxes, for the whole curve of precision and recall.
BOX_THRESHOLD, LABEL_THRESHOLD, KEYPOINT_THRESHOLD = 0.25, 0.5, 0.5
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
_BEST_CLASSES, _SHOWN_VALUES = 3, 4


@dataclass(frozen=True)
class Class:
    index: int
    name: str
    score: float | None = None  # of a mask's class, its share of the pixels

    def __str__(self) -> str:
        return self.name if self.score is None else f"{self.name} ({self.score:.3g})"


@dataclass(frozen=True)
class Box:
    index: int
    name: str
    score: float
    corners: tuple[float, ...]  # x1, y1, x2, y2
    mask: np.ndarray | None = field(default=None, compare=False)  # H × W of the picture, of bool
    keypoints: np.ndarray | None = field(default=None, compare=False)  # rows of x, y, score


@dataclass(frozen=True)
class Answer:
    text: str
    classes: tuple[Class, ...] = ()  # the best first
    boxes: tuple[Box, ...] = ()  # the best first
    # Each pixel's class, or -1 where the model did not see it.
    mask: np.ndarray | None = field(default=None, compare=False)
    cut: bool = False  # the text was longer than the model takes, and part of it was left out
    score: float | None = None  # a model's single number, or the similarity of a pair
    vector: np.ndarray | None = field(default=None, compare=False)  # an embedding
    outputs: Outputs | None = field(default=None, compare=False)  # if the task is not known

    def as_dict(self) -> dict[str, Any]:
        """The fields as JSON's types. A number that is not finite becomes None."""
        return _plain(vars(self))


@dataclass(frozen=True)
class Reading:
    """The way that a deployed model's outputs are read. It is `answer` in deployment.json."""

    # One of boxes, mask, scores, labels, probability, logit, index, number, numbers, embedding and
    # shapes.
    kind: str
    output: str = ""  # of `shapes`, the one that is an embedding, if any
    threshold: float | None = None
    logits: bool = False  # `labels` come before their sigmoid
    head: str = ""  # as in `Task`
    class_count: int = 0
    nms_iou: float | None = None
    max_detections: int = 0
    input_size: Size = ()
    max_per_class: int | None = None
    every_class: bool = False
    exact_scale: bool = False
    has_masks: bool = False
    keypoint_shape: Sequence[int] = ()
    score: str = ""  # of an `index` that is the model's own decision: the output it is on


@dataclass(frozen=True)
class Frame:
    size: Size
    resize: str
    placement: Sequence[float]
    input_size: Size


class Reader:
    def __init__(
        self,
        reading: Reading,
        names: Sequence[str],
        own_head: Callable[[Outputs], np.ndarray] | None = None,
    ) -> None:
        self._reading, self._names, self._own_head = reading, names, own_head

    def read(self, outputs: Outputs, frame: Frame | None, threshold: float | None) -> Answer:
        """Without a `frame`, boxes and masks are in the input's pixels."""
        reading = self._reading
        if reading.kind == "shapes":
            text = ", ".join(f"{name} {list(a.shape)}" for name, a in outputs.items())
            vector = outputs[reading.output].flatten() if reading.output else None
            return Answer(text, vector=vector, outputs=outputs)
        if threshold is None:
            threshold = reading.threshold or 0.0
        if reading.kind in ("boxes", "mask"):
            frame = frame or Frame(
                reading.input_size, "stretch", (0, 0, *reading.input_size), reading.input_size
            )
            if reading.kind == "boxes":
                return self._boxes(outputs, frame, threshold)
            return self._mask(outputs[reading.output], frame)
        values = outputs[reading.output].ravel()
        if reading.kind == "number":
            return Answer(f"{reading.output} {values[0]:.4g}", score=float(values[0]))
        if reading.kind == "numbers":
            named = [self._class(n, value) for n, value in enumerate(values.tolist())]
            return Answer(", ".join(map(str, named)), tuple(named), outputs=outputs)
        if reading.kind == "embedding":
            first = " ".join(f"{value:.3g}" for value in values[:_SHOWN_VALUES])
            return Answer(f"{reading.output} [{len(values)}] {first} ...", vector=values.copy())
        classes = self._classes(values, threshold)
        text = ", ".join(map(str, classes)) or f"no class scores over {threshold:g}"
        score = float(values[0]) if reading.kind in ("probability", "logit") else None
        if reading.score:
            score = float(outputs[reading.score].ravel()[0])
            text += f" ({reading.score} {score:.3g})"
        return Answer(text, tuple(classes), score=score)

    def _classes(self, values: np.ndarray, threshold: float) -> list[Class]:
        kind = self._reading.kind
        if kind == "index":
            return [self._class(int(values[0]), None)]
        if kind == "scores":
            return [self._class(n, float(values[n])) for n in _best(values, _BEST_CLASSES)]
        scores = probabilities(values, self._reading.logits or kind == "logit")
        if kind == "labels":
            return [
                self._class(n, float(scores[n])) for n in _ranked(scores) if scores[n] > threshold
            ]
        score = float(scores[0])
        return [self._class(1, score) if score > threshold else self._class(0, 1 - score)]

    def _boxes(self, outputs: Outputs, frame: Frame, threshold: float) -> Answer:
        rows = find_boxes(self._reading, outputs, frame, threshold, self._own_head)
        corners = np.minimum(np.maximum(rows[:, :4], 0), (*frame.size, *frame.size)).tolist()
        boxes = [
            Box(int(index), self._name(int(index)), score, tuple(own))
            for own, (score, index) in zip(corners, rows[:, 4:6].tolist(), strict=True)
        ]
        if self._reading.keypoint_shape:
            points = rows[:, 6:].reshape(len(rows), self._reading.keypoint_shape[0], 3)
            points[..., :2] = points[..., :2].clip(0, frame.size)
            boxes = [replace(box, keypoints=points[n]) for n, box in enumerate(boxes)]
        if self._reading.has_masks:
            found = zip(boxes, (_whole_mask(row, outputs, frame) for row in rows), strict=True)
            boxes = [replace(box, mask=mask) for box, mask in found if mask is not None]
        return Answer(_listed(boxes, threshold), boxes=tuple(boxes))

    def _mask(self, output: np.ndarray, frame: Frame) -> Answer:
        form, size = self._reading.head, frame.input_size
        mask = masks.mask_on_picture(output, form, size, frame.placement, frame.size)
        present, shares = _shares(mask)
        classes = [self._class(int(present[n]), float(shares[n])) for n in _ranked(shares)]
        unseen = sum(each.score or 0 for each in classes if each.index == masks.UNSEEN)
        classes = [each for each in classes if each.index != masks.UNSEEN]
        parts = [f"{each.name} {each.score:.1%}" for each in classes]
        if unseen:
            parts.append(f"cropped away {unseen:.1%}")
        return Answer(", ".join(parts), tuple(classes), mask=mask)

    def _class(self, index: int, score: float | None) -> Class:
        return Class(index, self._name(index), score)

    def _name(self, index: int) -> str:
        if self._reading.kind == "scores" and not self._names:
            return str(index)
        return class_name(self._names, index)


def find_boxes(
    reading: Reading,
    outputs: Outputs,
    frame: Frame,
    threshold: float,
    own_head: Callable[[Outputs], np.ndarray] | None,
) -> np.ndarray:
    """The boxes on the picture, the best first. Keypoints follow them as x, y and score."""
    size, classes, shape = frame.input_size, reading.class_count, reading.keypoint_shape
    if own_head:
        copies = {name: array.copy() for name, array in outputs.items()}
        rows = np.asarray(own_head(copies), "f8").reshape(-1, 6)
    elif reading.head == "yolov8":
        numbers = math.prod(shape) if shape else 0
        rows = decoding.yolov8(outputs, size, classes, threshold, numbers, reading.every_class)
    else:
        rows = decoding.HEADS[reading.head](outputs, size, classes, threshold)
    rows = decoding.select(
        rows, threshold, reading.nms_iou, reading.max_detections, reading.max_per_class
    )
    way_back = "stretch" if reading.exact_scale else frame.resize, size, frame.placement, frame.size
    rows[:, :4] = decoding.on_picture(rows[:, :4], *way_back)
    if not shape:
        return rows if reading.has_masks else rows[:, :6]
    points = np.ones((len(rows), shape[0], 3))
    points[..., : shape[1]] = rows[:, 6:].reshape(len(rows), *shape)
    points[..., :2] = decoding.on_picture(points[..., :2], *way_back)
    return np.hstack([rows[:, :6], points.reshape(len(rows), 3 * shape[0])])


def similarity(first: np.ndarray, second: np.ndarray, kind: str) -> float:
    """How alike two embeddings are. `kind` is one of SIMILARITIES."""
    first, second = first.ravel().astype("f8"), second.ravel().astype("f8")
    if kind in ("euclidean", "manhattan"):
        return -float(np.linalg.norm(first - second, 2 if kind == "euclidean" else 1))
    norms = np.linalg.norm(first) * np.linalg.norm(second) if kind == "cosine" else 1
    return float(first @ second / (norms or 1))


def class_name(names: Sequence[str], index: int) -> str:
    name = names[index] if 0 <= index < len(names) else ""
    return name or f"class {index}"


def are_logits(scores: np.ndarray) -> bool:
    """Judge by many items' scores, since one item's logits may happen to lie within 0 to 1."""
    return bool(scores.min() < -1e-3 or scores.max() > 1 + 1e-3)


def probabilities(scores: np.ndarray, logits: bool) -> np.ndarray:
    if scores.dtype.kind in "iu":  # a quantised sigmoid fills its type's range
        limits = np.iinfo(scores.dtype)
        return (scores.astype("f8") - limits.min) / (limits.max - limits.min)
    return decoding.sigmoid(scores.astype("f8")) if logits else scores.astype("f8")


def _whole_mask(row: np.ndarray, outputs: Outputs, frame: Frame) -> np.ndarray | None:
    """A box whose mask is empty has found no object."""
    window, inside = masks.mask_in_box(row, outputs, frame.input_size, frame.placement, frame.size)
    mask = np.zeros(frame.size[::-1], bool)
    mask[window] = inside
    return mask if inside.any() else None


def _ranked(scores: np.ndarray) -> list[int]:
    return np.argsort(-scores.astype("f8"), kind="stable").tolist()


def _best(scores: np.ndarray, count: int) -> list[int]:
    """As the start of `_ranked`, without sorting them all."""
    left, best = np.fmax(scores, -sys.float_info.max, dtype="f8"), []
    for _ in range(min(count, len(left))):
        best.append(int(left.argmax()))
        left[best[-1]] = -np.inf
    return best


def _shares(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in a mask, and each one's share. Runs of a value are far fewer than pixels."""
    pixels = mask.ravel()
    starts = np.append(0, np.flatnonzero(pixels[1:] != pixels[:-1]) + 1)
    present, places = np.unique(pixels[starts], return_inverse=True)
    return present, np.bincount(places, np.diff(starts, append=len(pixels))) / len(pixels)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        is_sound = value.dtype.kind != "f" or np.isfinite(value).all()
        return value.tolist() if is_sound else _plain(value.tolist())
    if isinstance(value, Box):
        mask = value.mask
        value = {name: each for name, each in vars(value).items() if each is not None}
        if mask is not None:  # a list of each box's pixels would take megabytes
            value["mask"] = {"size": mask.shape, "counts": masks.run_lengths(mask)}
    elif isinstance(value, Class):
        value = vars(value)
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, tuple | list):
        return [*map(_plain, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _listed(boxes: Sequence[Box], threshold: float) -> str:
    if not boxes:
        return f"no box scores over {threshold:g}"
    width = max(len(box.name) for box in boxes)
    lines = [f"{len(boxes)} {'box' if len(boxes) == 1 else 'boxes'} (class, score, x1 y1 x2 y2)"]
    for box in boxes:
        corners = "{:4.0f} {:4.0f} {:4.0f} {:4.0f}".format(*box.corners)
        line = f"  {box.name:{width}}  {box.score:.2f}  {corners}"
        if box.mask is not None:
            line += f"  a mask of {np.count_nonzero(box.mask):,} pixels"
        if box.keypoints is not None:
            seen = np.count_nonzero(box.keypoints[:, 2] > KEYPOINT_THRESHOLD)
            line += f"  {seen} of {len(box.keypoints)} keypoints"
        lines.append(line)
    return "\n".join(lines)
