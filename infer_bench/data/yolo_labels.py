"""Label files in Ultralytics' form: a line for each object, with its box, outline or keypoints."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from infer_bench.config.size_limits import read_user_text
from infer_bench.core.errors import UsageError
from infer_bench.core.task import MASK_MAP, POSE_MAP, TaskKind
from infer_bench.data.collection import Annotations
from infer_bench.data.instances import AREA_IN_A_BOX, Instances, Outline, Wanted, usual_sigmas
from infer_bench.data.label_files import CENTRE, other_form

_OVERHANG = 0.05  # how far past the picture's edge tools let a point lie
MOST_CLASSES = 100_000
_SAMPLED = 500  # label files, which show the form of the boxes
_FORM = "Write `class x y width height`, or a class and a polygon's points, with spaces between"


@dataclass(frozen=True)
class Keypoints:
    count: int
    sigmas: tuple[float, ...]


@dataclass(frozen=True)
class _Object:
    box: list[float]
    polygon: list[float]
    keypoints: list[float]  # x, y and visibility of each


def boxes(
    files: Sequence[Path | None],
    classes: tuple[str, ...],
    keypoints: Keypoints | None,
    wanted: Wanted,
    for_training: bool,
) -> Annotations:
    """A picture with no file has no objects. A fault `for_training` is raised only on reading."""
    count = keypoints.count if keypoints else wanted.keypoints

    def objects(index: int, metric: str | None = None) -> list[_Object]:
        file, found = files[index], {}
        for number, line in enumerate((read_user_text(file) if file else "").splitlines(), 1):
            if words := line.partition("#")[0].split():
                try:
                    each = _object(words, len(classes), count, bool(keypoints), metric)
                except ValueError as error:
                    raise UsageError(f"{file}, line {number}: {error}") from None
                found[repr(each)] = each  # as in Ultralytics, a repeated row counts once
        return [*found.values()]

    def read(index: int) -> np.ndarray:
        return np.array([each.box for each in objects(index)], "f8").reshape(-1, 6)

    def outlines(index: int) -> list[Outline]:
        return [Outline([each.polygon]) for each in objects(index, MASK_MAP)]

    def points(index: int) -> list[list[float]]:
        return [[_area(each.box), *each.keypoints] for each in objects(index, POSE_MAP)]

    sample: list[_Object] = []
    for index in range(0, len(files), len(files) // _SAMPLED + 1):
        with contextlib.suppress(*[UsageError] if for_training else []):
            sample += objects(index)
    form = other_form(np.reshape([each.box[:4] for each in sample], (-1, 4)), CENTRE)
    if form and for_training:
        return Annotations()
    if form:
        folder = next(file.parent for file in files if file)
        raise UsageError(
            f"{folder}: its boxes reach out of their pictures, but would fit as {form}. "
            f"Write each as a class and {CENTRE}"
        )
    instances = None
    if wanted.metric == MASK_MAP and any(each.polygon for each in sample):
        instances = Instances(MASK_MAP, outlines)
    elif wanted.metric == POSE_MAP and any(each.keypoints for each in sample):
        sigmas = keypoints.sigmas if keypoints else usual_sigmas(count)
        instances = Instances(POSE_MAP, points, sigmas)
    return Annotations(TaskKind.DETECTION, read, classes, instances=instances)


def _object(
    words: list[str], classes: int, keypoints: int, is_pose: bool, metric: str | None
) -> _Object:
    """With `is_pose`, only keypoints follow a box. The object must have what `metric` needs."""
    per_point = next((n for n in (3, 2) if keypoints and len(words) == 5 + n * keypoints), 0)
    label, *values = map(_number, words)
    box = _box(label, values[:4] if per_point or is_pose else values, words[0], classes)
    points = (
        [values[n : n + per_point] for n in range(4, len(values), per_point)] if per_point else []
    )
    if per_point == 2:  # a point that is not labelled is negative
        points = [[x, y, float(x >= 0 and y >= 0)] for x, y in points]
    polygon = [] if per_point or is_pose or len(values) == 4 else values
    if metric == MASK_MAP and not polygon:
        raise ValueError("it is a box among outlines. Give it a polygon, or give --metric map")
    if metric == POSE_MAP and not per_point:
        raise ValueError(
            f"it has {len(words)} numbers, and a box with {keypoints} keypoints has "
            f"{5 + 2 * keypoints} or {5 + 3 * keypoints}. Mend it, or give --metric map"
        )
    if metric == POSE_MAP:
        _check_shares([each for x, y, visibility in points if visibility > 0 for each in (x, y)])
    return _Object(box, polygon, [each for point in points for each in point])


def _area(box: list[float]) -> float:
    return AREA_IN_A_BOX * (box[2] - box[0]) * (box[3] - box[1])


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise ValueError(f"'{word[:40]}' is not a number. {_FORM}") from None


def _check_shares(values: list[float]) -> None:
    for value in values:
        if math.isnan(value) or not -_OVERHANG <= value <= 1 + _OVERHANG:
            raise ValueError(
                f"{value:g} is not between 0 and 1. Divide pixels by the picture's width and height"
            )


def _box(label: float, values: list[float], written_class: str, classes: int) -> list[float]:
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"it has {1 + len(values)} numbers. {_FORM}")
    if not label.is_integer() or not 0 <= label < (classes or MOST_CLASSES):
        last = f" to {classes - 1}, as `names` has them" if classes else ""
        raise ValueError(
            f"there is no class {written_class}. Classes are whole numbers from 0{last}"
        )
    _check_shares(values)
    if len(values) > 4:
        across, down = values[::2], values[1::2]
        return [min(across), min(down), max(across), max(down), label, 0]
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError(f"a box cannot have a negative size. {_FORM}")
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, 0]
