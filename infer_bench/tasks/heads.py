"""Finds the built-in head that fits a detector's outputs, and what its columns stand for."""

from collections.abc import Sequence

import numpy as np

from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.task import HEADS, Task
from infer_bench.standalone.task_runner import decoding
from infer_bench.standalone.task_runner.answers import Reading
from infer_bench.standalone.task_runner.decoding import Outputs, Size

_MOST_FINAL_BOXES = 1000
_FOLLOWING = 0.5  # a correlation


def guess(items: Sequence[Outputs], size: Size, classes: int) -> str:
    """Guess the head from a few items' outputs. `classes` is how many the labels name, or 0."""
    outputs = items[0]
    tables = [array for array in outputs.values() if array.ndim == 2]
    head = None
    if len(tables) >= 2 and any(table.shape[1] == 4 for table in tables):
        logits, shares = decoding.logits_and_boxes(outputs)
        if len(logits) == len(shares) and _within_unit(shares) and not _within_unit(logits):
            head = "detr"
    elif len(tables) == 1:
        head = _of_one_table(items, tables[0].shape, size, classes)
    if not head:
        raise UsageError(
            f"its outputs ({shapes_of(outputs)}) do not settle how boxes are read from them. "
            f"Give --head: {', '.join(HEADS)} or module:function"
        )
    return head


def reading_of(task: Task) -> Reading:
    return Reading(
        "boxes",
        head=task.head or "",
        class_count=len(task.classes),
        nms_iou=task.nms_iou,
        max_detections=task.max_detections,
        max_per_class=task.max_per_class,
        every_class=task.every_class,
        exact_scale=task.exact_scale,
        has_masks=task.has_masks,
        keypoint_shape=task.keypoint_shape,
    )


def has_masks(head: str, outputs: Outputs) -> bool:
    count = decoding.mask_coefficients(outputs)
    if head == "yolov10":
        return 0 < count == decoding.main_table(outputs).shape[1] - 6
    return count > 0 and head in ("yolov5", "yolov8")


def keypoint_shape(head: str, items: Sequence[Outputs], size: Size) -> tuple[int, ...]:
    """Keypoints show in a raw head as columns that follow the box's centre, as no score does."""
    tables = [array for each in items for array in each.values() if array.ndim == 2]
    if head != "yolov8" or len(items[0]) > 1 or len({each.shape for each in tables}) != 1:
        return ()
    if decoding.grid(size, tables[0].shape[1]) is None:
        return ()
    table = np.hstack(tables).astype("f8")
    with np.errstate(all="ignore"):
        follows = (np.corrcoef(table)[0] > _FOLLOWING) & (np.median(table, 1) > 1)
    across = 5 + np.flatnonzero(follows[5:])
    for numbers in (3, 2):
        if len(across) and np.array_equal(across, np.arange(across[0], len(table), numbers)):
            return (len(across), numbers) if across[-1] + numbers == len(table) else ()
    return ()


def class_count(
    head: str, items: Sequence[Outputs], size: Size, classes: int, keypoint_numbers: int = 0
) -> int | None:
    """Return None if the head gives class numbers, and not a score for each class."""
    try:
        count = _class_count(head, items, size, classes, keypoint_numbers)
        if count is not None and count < 1:
            raise ValueError("there is no column for class scores")
        for outputs in items:
            decoding.HEADS[head](outputs, size, count or 0, 0)
    except (ValueError, IndexError) as error:
        raise UsageError(
            f"--head {head} does not fit the outputs ({shapes_of(items[0])}): {one_line(error)}. "
            "Give another head, or your own as module:function"
        ) from error
    return count


def shapes_of(outputs: Outputs) -> str:
    return ", ".join(f"{name} {'x'.join(map(str, a.shape)) or 1}" for name, a in outputs.items())


def _of_one_table(
    items: Sequence[Outputs], shape: tuple[int, ...], size: Size, classes: int
) -> str | None:
    rows, columns = shape
    extra = decoding.mask_coefficients(items[0])
    beside = [a for a in items[0].values() if a.shape == (rows,)]
    if columns == 4 and len(beside) >= 2:
        # TensorFlow's detectors give shares of the input, with y before x.
        corners = np.vstack([a for each in items for a in each.values() if a.ndim == 2])
        return "boxes" if corners.max(initial=0) > 2 else None
    if columns == 5 and len(beside) == 1:
        return "boxes"
    if rows > 4 and decoding.grid(size, columns) is not None:
        return "yolov8"
    table = np.vstack([a for each in items for a in each.values() if a.shape[1:] == (columns,)])
    on_grid = decoding.grid(size, rows) is not None
    if on_grid and columns > 5 and table[:, :4].min() < -0.1 and table[:, 2:4].max() < 10:
        return "yolox"
    if columns > 5 and rows % 3 == 0 and decoding.grid(size, rows // 3) is not None:
        return "yolov5"
    if columns == 6 and not on_grid and rows <= _MOST_FINAL_BOXES and _are_final(table):
        return "boxes"
    if columns == 6 and _within_unit(table[:, 2:5]) and _are_classes(table[:, 5]) and not on_grid:
        return "rtdetr"
    if extra and columns == 6 + extra and not on_grid and _are_final(table):
        return "yolov10"
    if classes and rows == 4 + classes + extra < columns:
        return "yolov8"
    if classes and rows > columns > 6:  # six columns could be final boxes too
        return {4: "yolov8", 5: "yolov5"}.get(columns - classes - extra)
    return None


def _class_count(
    head: str, items: Sequence[Outputs], size: Size, classes: int, keypoint_numbers: int
) -> int | None:
    outputs = items[0]
    if head in ("boxes", "yolov10", "rtdetr"):
        return None
    if head == "detr-sigmoid":  # a last column may be spare
        columns = decoding.logits_and_boxes(outputs)[0].shape[1]
        return classes if classes == columns - 1 else columns
    if head == "detr":
        logits = np.vstack([decoding.logits_and_boxes(each)[0] for each in items])
        columns = logits.shape[1]
        if classes in (columns, columns - 1):
            return classes
        mostly_no_object = np.mean(logits.argmax(1) == columns - 1) > 0.5
        return columns - 1 if mostly_no_object else columns
    shape, extra = decoding.main_table(outputs).shape, decoding.mask_coefficients(outputs)
    extra += keypoint_numbers
    if head != "yolov8":
        if shape[0] > 4 and decoding.grid(size, shape[1]) is not None:
            raise ValueError("the boxes lie along the last axis, as yolov8's do")
        return shape[1] - 5 - extra
    return classes if 4 + classes + extra in shape else min(shape) - 4 - extra


def _are_final(table: np.ndarray) -> bool:
    ordered = (table[:, 2:4] >= table[:, :2]).all()
    return bool(ordered and _within_unit(table[:, 4]) and _are_classes(table[:, 5]))


def _are_classes(values: np.ndarray) -> bool:
    return bool((values % 1 == 0).all())


def _within_unit(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())
