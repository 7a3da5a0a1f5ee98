"""How close each found object is to each labelled one, by its mask or its keypoints.

Both are COCO's measures. They are written in NumPy, so that they run beside any runtime.
"""

from collections.abc import Sequence

import numpy as np

from infer_bench.standalone.task_runner.answers import Frame
from infer_bench.standalone.task_runner.decoding import Outputs
from infer_bench.standalone.task_runner.masks import mask_in_box


def mask_ious(
    found: np.ndarray, truth: np.ndarray, runs: np.ndarray, outputs: Outputs, frame: Frame
) -> np.ndarray:
    """A row for each box, and a column for each object. `runs` are as `Instances` stores them."""
    ious = np.zeros((len(found), len(truth)))
    for label in np.intersect1d(found[:, 5], truth[:, 4]):
        objects = np.flatnonzero(truth[:, 4] == label)
        drawn = [_cropped(runs[runs[:, 0] == each, 1], frame) for each in objects]
        for box in np.flatnonzero(found[:, 5] == label):
            window, own = mask_in_box(
                found[box], outputs, frame.input_size, frame.placement, frame.size
            )
            area, corner = np.count_nonzero(own), np.array([part.start for part in window])
            for each, (start, mask, labelled_area) in zip(objects, drawn, strict=True):
                shared = _shared(own, corner, mask, start)
                union = area if truth[each, 5] else area + labelled_area - shared  # of a crowd
                ious[box, each] = shared / (union or 1)
    return ious


def _cropped(lengths: np.ndarray, frame: Frame) -> tuple[np.ndarray, np.ndarray, int]:
    """The top left corner of an object's extent, its mask there, and its area."""
    mask = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(frame.size).T
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        return np.zeros(2, int), mask[:0, :0], 0
    inside = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
    return np.array([rows[0], columns[0]]), inside, int(lengths[1::2].sum())


def _shared(first: np.ndarray, at: np.ndarray, second: np.ndarray, its_at: np.ndarray) -> int:
    start, stop = np.maximum(at, its_at), np.minimum(at + first.shape, its_at + second.shape)
    if (stop <= start).any():
        return 0
    one = first[tuple(map(slice, start - at, stop - at))]
    return int(np.count_nonzero(one & second[tuple(map(slice, start - its_at, stop - its_at))]))


def keypoint_similarities(
    found: np.ndarray, truth: np.ndarray, labelled: np.ndarray, sigmas: Sequence[float]
) -> np.ndarray:
    """The object keypoint similarity (OKS), with a row for each box and a column an object."""
    points = found[:, 6:].reshape(len(found), len(sigmas), 3)[..., :2]
    similarities = np.zeros((len(found), len(truth)))
    for each, (box, row) in enumerate(zip(truth[:, :4], labelled, strict=True)):
        area, wanted = row[0], row[1:].reshape(-1, 3)
        counted, offsets = wanted[:, 2] > 0, points - wanted[:, :2]
        if not counted.any():  # it counts for nothing, and nor does an answer near its box
            sides = box[2:] - box[:2]
            counted, offsets = ~counted, points - points.clip(box[:2] - sides, box[2:] + sides)
        errors = (offsets**2).sum(2) / (8 * np.square(sigmas) * (area + np.spacing(1)))
        similarities[:, each] = np.exp(-errors[:, counted]).mean(1)
    return similarities


def lack_keypoints(labelled: np.ndarray) -> np.ndarray:
    return np.asarray(~(labelled[:, 3::3] > 0).any(1))
