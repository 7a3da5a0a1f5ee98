"""The decoding of a model's outputs into boxes on the picture.

Outputs are one item's, by name, without the batch axis. Sizes are (width, height). Boxes are rows
of x1, y1, x2, y2, score and class, and then any numbers of their masks or keypoints. A placement is
where the whole picture lies on the model's input, as (left, top, width, height) in the input's
pixels: `picture_input.placement` gives it.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Outputs = Mapping[str, np.ndarray]
Size = Sequence[int]
# Outputs, the input's size, how many classes, and a score up to which boxes may be left out.
Head = Callable[[Outputs, Size, int, float], np.ndarray]

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
_MOST_CANDIDATES = 30_000  # before NMS, as in Ultralytics
_AT_ONCE = 128  # boxes whose overlaps are worked out together
_FRACTIONS_UP_TO = 2  # coordinates that all stay under this are shares of the input's size


def item_outputs(outputs: Outputs, position: int, per_item: bool) -> dict[str, np.ndarray]:
    """One item's part of a call. Outputs that are not `per_item` must come from a batch of one."""
    arrays = outputs.values()
    has_batch_axis = all(a.shape[:1] == (1,) for a in arrays) and any(a.ndim > 2 for a in arrays)
    if per_item or has_batch_axis:
        return {name: array[position] for name, array in outputs.items()}
    return dict(outputs)


def yolov5(outputs: Outputs, size: Size, classes: int, threshold: float) -> np.ndarray:
    """Decode rows of centre, size, objectness and class scores."""
    table = main_table(outputs)
    kept, scores = _with_objects(table, classes, threshold)
    rows = _best_class(_corners(_in_pixels(table[:, :4], size, kept)), scores)
    return np.hstack([rows, table[kept, 5 + classes :]])


def yolov8(
    outputs: Outputs,
    size: Size,
    classes: int,
    threshold: float,
    keypoint_numbers: int = 0,
    every_class: bool = False,
) -> np.ndarray:
    """Decode columns of centre, size and class scores."""
    table = main_table(outputs)
    if len(table) == 4 + classes + mask_coefficients(outputs) + keypoint_numbers:
        table = table.T
    scores = table[:, 4 : 4 + classes]
    kept = np.flatnonzero(scores.max(1) >= threshold)
    if every_class:
        places, found = np.nonzero(scores[kept] >= threshold)
        kept = kept[places]
    else:
        found = scores[kept].argmax(1)
    corners = _corners(_in_pixels(table[:, :4], size, kept))
    return np.column_stack([corners, scores[kept, found], found, table[kept, 4 + classes :]])


def yolov10(outputs: Outputs, size: Size, classes: int, threshold: float) -> np.ndarray:
    """Decode rows that are boxes already."""
    table = main_table(outputs)
    if table.shape[1] < 6:
        raise ValueError("its rows are too short for corners, a score and a class")
    return table[table[:, 4] >= threshold].astype("f8")


def yolox(outputs: Outputs, size: Size, classes: int, threshold: float) -> np.ndarray:
    """Decode yolov5's rows, with centres as offsets from grid cells, and sizes as logarithms."""
    table = main_table(outputs)
    cells = grid(size, len(table))
    if cells is None:
        raise ValueError(f"{len(table)} rows are not the cells of YOLOX's grids")
    kept, scores = _with_objects(table, classes, threshold)
    table, cells = table[kept, :4], cells[kept]
    centres = (table[:, :2] + cells[:, :2]) * cells[:, 2:]
    sides = np.exp(np.minimum(table[:, 2:4], 20)) * cells[:, 2:]
    return _best_class(_corners(np.concatenate([centres, sides], 1)), scores)


def detr(outputs: Outputs, size: Size, classes: int, threshold: float) -> np.ndarray:
    """Decode logits, and boxes given as centre and size in shares of the input."""
    logits, shares = logits_and_boxes(outputs)
    if logits.shape[1] > classes:  # the last stands for no object
        odds = np.exp(logits - logits.max(1, keepdims=True))
        scores = (odds / odds.sum(1, keepdims=True))[:, :classes]
    else:
        scores = sigmoid(logits)
    return _best_class(_corners(shares * np.tile(size, 2)), scores)


def detr_sigmoid(outputs: Outputs, size: Size, classes: int, threshold: float) -> np.ndarray:
    """Decode detr's outputs where each class has its own sigmoid, so a box may have several."""
    logits, shares = logits_and_boxes(outputs)
    logits = logits[:, :classes]
    best = np.argsort(-logits, axis=None, kind="stable")[: len(logits)]
    queries, found = np.divmod(best, logits.shape[1])
    corners = _corners(shares[queries] * np.tile(size, 2))
    return np.column_stack([corners, sigmoid(logits[queries, found]), found])


def rtdetr(outputs: Outputs, size: Size, classes: int, threshold: float) -> np.ndarray:
    """Decode rows of centre and size in shares, then score and class or else each class's score."""
    table = main_table(outputs).astype("f8")
    corners = _corners(table[:, :4] * np.tile(size, 2))
    if table.shape[1] == 6 and not (table[:, 5] % 1).any():
        return np.hstack([corners, table[:, 4:]])
    return _best_class(corners, table[:, 4:])


def boxes(outputs: Outputs, size: Size, classes: int, threshold: float) -> np.ndarray:
    """Decode corners, scores and classes, given in one table or in separate outputs."""
    tables = [array for array in outputs.values() if array.ndim == 2]
    table = next((each for each in tables if each.shape[1] in (4, 5, 6)), None)
    if table is None:
        raise ValueError("no output has rows of 4, 5 or 6 numbers")
    beside = {n: a for n, a in outputs.items() if a is not table and a.shape[:1] == (len(table),)}
    corners = _in_pixels(table[:, :4].astype("f8"), size)
    columns = {name: array for name, array in beside.items() if array.size == len(table)}
    if table.shape[1] == 4 and len(beside) == 1 and next(iter(beside.values())).ndim == 2:
        return _best_class(corners, next(iter(beside.values())))

    def holds_classes(name: str) -> tuple[bool, bool]:
        named = any(word in name.lower() for word in ("label", "class"))
        return "score" not in name.lower() and named, columns[name].dtype.kind in "iu"

    rest = [*table[:, 4:].T, *(columns[n].ravel() for n in sorted(columns, key=holds_classes))]
    if not rest:
        raise ValueError("no output has a score for each box")
    found = rest[1] if table.shape[1] == 6 else rest[-1]
    return np.column_stack([corners, rest[0], found if len(rest) > 1 else np.zeros(len(table))])


_HEADS: tuple[Head, ...] = (yolov5, yolov8, yolov10, yolox, detr, detr_sigmoid, rtdetr, boxes)
HEADS = {head.__name__.replace("_", "-"): head for head in _HEADS}


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)  # this form cannot overflow


def select(
    rows: np.ndarray,
    threshold: float,
    nms_iou: float | None,
    most: int,
    most_per_class: int | None = None,
) -> np.ndarray:
    """The best boxes over the threshold. Each suppresses weaker ones of its class that overlap."""
    rows = rows[(rows[:, 4] > threshold) & np.isfinite(rows).all(1)]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")[:_MOST_CANDIDATES]]
    if nms_iou is None:
        return _first_of_each_class(rows, most_per_class)[:most]
    kept = rows[:0]
    for start in range(0, len(rows), _AT_ONCE):
        if len(kept) >= most:
            break
        some = rows[start : start + _AT_ONCE]
        if most_per_class and len(kept) >= most_per_class:  # a full class needs no more overlaps
            classes, counts = np.unique(kept[:, 5], return_counts=True)
            some = some[~np.isin(some[:, 5], classes[counts >= most_per_class])]
        if start:
            some = some[~_suppresses(kept, some, nms_iou).any(0)]
        survives = [True] * len(some)
        for better, weaker in np.argwhere(_suppresses(some, some, nms_iou)).tolist():
            if better < weaker and survives[better]:
                survives[weaker] = False
        kept = np.concatenate([kept, some[np.array(survives, bool)]])
        kept = _first_of_each_class(kept, most_per_class)
    return kept[:most]


def _first_of_each_class(rows: np.ndarray, most: int | None) -> np.ndarray:
    if not most or len(rows) <= most:
        return rows
    order = np.argsort(rows[:, 5], kind="stable")
    classes = rows[order, 5]
    ranks = np.arange(len(rows)) - np.searchsorted(classes, classes)
    return rows[np.sort(order[ranks < most])]


def _suppresses(rows: np.ndarray, others: np.ndarray, nms_iou: float) -> np.ndarray:
    return (rows[:, 5:6] == others[:, 5]) & (overlaps(rows.T[..., None], others) > nms_iou)


def overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The IoU of a box with each of the others. Each of its coordinates may be a column of many."""
    (x1, y1, x2, y2), (left, top, right, bottom) = box[:4], others.T[:4]
    shared = np.maximum(np.minimum(x2, right) - np.maximum(x1, left), 0)
    shared *= np.maximum(np.minimum(y2, bottom) - np.maximum(y1, top), 0)
    union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared
    return shared / np.maximum(union, 1e-12)


def on_picture(
    points: np.ndarray, resize: str, size: Size, placement: Sequence[float], picture: Size
) -> np.ndarray:
    """Convert x, y pairs from the input's pixels to the picture's. They may lie past its edge."""
    left, top, across, down = placement
    wide, high = across / picture[0], down / picture[1]
    if resize.startswith("letterbox"):  # most YOLOs' own code undoes the scale before rounding
        wide = high = min(size[0] / picture[0], size[1] / picture[1])
    return ((points.reshape(-1, 2) - (left, top)) / (wide, high)).reshape(points.shape)


def main_table(outputs: Outputs) -> np.ndarray:
    tables = (array for array in outputs.values() if array.ndim == 2)
    table = max(tables, key=lambda each: each.size, default=None)
    if table is None or not table.size:
        raise ValueError("no output is a table of boxes")
    return table.astype("f4", copy=False)


def mask_coefficients(outputs: Outputs) -> int:
    """The count of numbers after the class scores, in a YOLO that also gives instance masks."""
    return len(prototypes_in(outputs)) if len(outputs) == 2 else 0


def prototypes_in(outputs: Outputs) -> np.ndarray:
    return next((array for array in outputs.values() if array.ndim == 3), np.empty(0))


def logits_and_boxes(outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
    tables = {name: array.astype("f8") for name, array in outputs.items() if array.ndim == 2}
    fours = [name for name, table in tables.items() if table.shape[1] == 4]
    if not fours or len(tables) < 2:
        raise ValueError("it needs an output of boxes, and one of logits")
    # With three or four classes, the logits are four wide too.
    name = max(
        fours, key=lambda n: ("box" in n.lower(), 0 <= tables[n].min() <= tables[n].max() <= 1)
    )
    shares = tables.pop(name)
    return tables[max(tables, key=lambda n: "logit" in n.lower())], shares


def grid(size: Size, count: int) -> np.ndarray | None:
    """Column, row and stride of each cell, if the usual grids on this input have `count` cells."""
    return _grid(tuple(size), count)


@functools.lru_cache(maxsize=8)
def _grid(size: Size, count: int) -> np.ndarray | None:
    for strides in _STRIDES:
        shapes = [(-(-size[1] // stride), -(-size[0] // stride)) for stride in strides]
        if sum(rows * columns for rows, columns in shapes) == count:
            levels = [
                np.stack([*np.indices(shape)[::-1], np.full(shape, stride)], -1).reshape(-1, 3)
                for shape, stride in zip(shapes, strides, strict=True)
            ]
            return np.vstack(levels)
    return None


def _with_objects(
    table: np.ndarray, classes: int, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that may pass, and their scores. No score is above its row's objectness."""
    kept = (table[:, 4] >= threshold).nonzero()[0]
    return kept, table[kept, 4:5] * table[kept, 5 : 5 + classes]


def _in_pixels(coordinates: np.ndarray, size: Size, kept: Any = slice(None)) -> np.ndarray:
    """Convert the `kept` rows. All rows decide whether they are shares of the input's size."""
    own = coordinates[kept]
    are_shares = all(each.max(initial=0) <= _FRACTIONS_UP_TO for each in (own, coordinates))
    return own * np.tile(size, 2) if are_shares else own


def _corners(centred: np.ndarray) -> np.ndarray:
    centres, halves = centred[:, :2], centred[:, 2:] / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def _best_class(corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    rows = np.empty((len(corners), 6))
    rows[:, :4], rows[:, 4], rows[:, 5] = corners, scores.max(1), scores.argmax(1)
    return rows
