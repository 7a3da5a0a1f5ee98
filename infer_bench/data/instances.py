"""What labels say of each object beside its box: its outline, or its keypoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from infer_bench.core.errors import require
from infer_bench.core.task import POSE_MAP
from infer_bench.data.label_files import upright_mask
from infer_bench.standalone.task_runner.masks import run_lengths

Size = tuple[int, int]
AREA_IN_A_BOX = 0.53  # the share that an object is taken to fill, where labels give no area
# COCO's, in thousandths: the nose, then pairs of eyes, ears, shoulders and so on to the ankles.
_PERSON_SIGMAS = (26, *np.repeat([25, 35, 79, 72, 62, 107, 87, 89], 2).tolist())


@dataclass(frozen=True)
class Wanted:
    """What the model's answers could be scored on."""

    metric: str | None = None  # one of INSTANCE_METRICS
    keypoints: int = 0  # of each object, if its files say


@dataclass(frozen=True)
class Outline:
    segmentation: Any  # as in COCO: a list of polygons, or run lengths
    drawn_on: Size | None = None  # if None, the points are shares of the upright picture
    turn: int = 1  # the EXIF orientation that puts it upright


@dataclass(frozen=True)
class Instances:
    """`read` gives an entry for each of an item's boxes.

    That is an `Outline`, or else its area and each keypoint's x, y and visibility, in shares of
    the upright picture.
    """

    metric: str
    read: Callable[[int], list[Any]]
    sigmas: tuple[float, ...] = ()

    def as_stored(self, index: int, size: Size) -> np.ndarray:
        """Keypoints in pixels, or rows of an object's number and one of its mask's run lengths."""
        objects = self.read(index)
        if self.metric == POSE_MAP:
            scales = np.array([size[0] * size[1], *(*size, 1) * len(self.sigmas)])
            return np.reshape(objects, (-1, len(scales))) * scales
        runs = [run_lengths(_mask(outline, size)) for outline in objects]
        numbers = np.repeat(np.arange(len(runs)), [len(each) for each in runs])
        return np.column_stack([numbers, np.concatenate([[], *runs])]).astype("i4")


def usual_sigmas(keypoints: int) -> tuple[float, ...]:
    """COCO's for a person, and Ultralytics' for anything else."""
    if keypoints == len(_PERSON_SIGMAS):
        return tuple(sigma / 1000 for sigma in _PERSON_SIGMAS)
    return (1 / keypoints,) * keypoints


def _mask(outline: Outline, size: Size) -> np.ndarray:
    tools = require("pycocotools.mask", "Masks need it: pip install pycocotools")
    given, (width, height) = outline.segmentation, outline.drawn_on or size
    if isinstance(given, list):
        polygons = given if outline.drawn_on else [_in_pixels(each, size) for each in given]
        encoded = tools.merge(tools.frPyObjects(polygons, height, width))
    else:
        is_packed = isinstance(given["counts"], str)
        encoded = given if is_packed else tools.frPyObjects(given, *given["size"])
    mask = upright_mask(tools.decode(encoded) > 0, outline.turn)
    if mask.shape == size[::-1]:
        return mask
    places = ((np.arange(n) + 0.5) * side / n for n, side in zip(size[::-1], mask.shape))  # noqa: B905
    return mask[np.ix_(*(each.astype(int) for each in places))]


def _in_pixels(polygon: Sequence[float], size: Size) -> list[float]:
    return (np.reshape(polygon, (-1, 2)) * size).ravel().tolist()
