"""The decoding of a model's outputs into boxes or a mask on the picture.

Outputs are one item's, by name, without the batch axis. Sizes are (width, height). Boxes are rows
of x1, y1, x2, y2, score and class. A placement is where the whole picture lies on the model's
input, as (left, top, width, height) in the input's pixels: `picture_input.placement` gives it.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

Outputs = Mapping[str, np.ndarray]
Size = Sequence[int]
Head = Callable[[Outputs, Size, int], np.ndarray]  # outputs, the input's size, how many classes

UNSEEN = -1  # in a mask: cropped away before the model saw it
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
_MOST_CANDIDATES = 30_000  # before NMS, as in Ultralytics
_FRACTIONS_UP_TO = 2  # coordinates that all stay under this are shares of the input's size


def item_outputs(outputs: Outputs, position: int, per_item: bool) -> dict[str, np.ndarray]:
    """One item's part of a call. Outputs that are not `per_item` must come from a batch of one."""
    arrays = outputs.values()
    has_batch_axis = all(a.shape[:1] == (1,) for a in arrays) and any(a.ndim > 2 for a in arrays)
    if per_item or has_batch_axis:
        return {name: array[position] for name, array in outputs.items()}
    return dict(outputs)


def yolov5(outputs: Outputs, size: Size, classes: int) -> np.ndarray:
    """Decode rows of centre, size, objectness and class scores."""
    table = main_table(outputs)
    scores = table[:, 4:5] * table[:, 5 : 5 + classes]
    return _best_class(_corners(_in_pixels(table[:, :4], size)), scores)


def yolov8(outputs: Outputs, size: Size, classes: int) -> np.ndarray:
    """Decode columns of centre, size and class scores."""
    table = main_table(outputs)
    if len(table) == 4 + classes + mask_coefficients(outputs):
        table = table.T
    return _best_class(_corners(_in_pixels(table[:, :4], size)), table[:, 4 : 4 + classes])


def yolox(outputs: Outputs, size: Size, classes: int) -> np.ndarray:
    """Decode yolov5's rows, with centres as offsets from grid cells, and sizes as logarithms."""
    table = main_table(outputs)
    cells = grid(size, len(table))
    if cells is None:
        raise ValueError(f"{len(table)} rows are not the cells of YOLOX's grids")
    centres = (table[:, :2] + cells[:, :2]) * cells[:, 2:]
    sides = np.exp(np.minimum(table[:, 2:4], 20)) * cells[:, 2:]
    scores = table[:, 4:5] * table[:, 5 : 5 + classes]
    return _best_class(_corners(np.hstack([centres, sides])), scores)


def detr(outputs: Outputs, size: Size, classes: int) -> np.ndarray:
    """Decode logits, and boxes given as centre and size in shares of the input."""
    logits, shares = logits_and_boxes(outputs)
    if logits.shape[1] > classes:  # the last stands for no object
        odds = np.exp(logits - logits.max(1, keepdims=True))
        scores = (odds / odds.sum(1, keepdims=True))[:, :classes]
    else:
        scores = 0.5 + 0.5 * np.tanh(logits / 2)  # a sigmoid that cannot overflow
    return _best_class(_corners(shares * np.tile(size, 2)), scores)


def boxes(outputs: Outputs, size: Size, classes: int) -> np.ndarray:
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


HEADS: dict[str, Head] = {head.__name__: head for head in (yolov5, yolov8, yolox, detr, boxes)}


def select(rows: np.ndarray, threshold: float, nms_iou: float | None, most: int) -> np.ndarray:
    """The best boxes over the threshold. Each suppresses weaker ones of its class that overlap."""
    rows = rows[(rows[:, 4] > threshold) & np.isfinite(rows).all(1)]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")[:_MOST_CANDIDATES]]
    if nms_iou is None:
        return rows[:most]
    kept: list[int] = []
    free = np.ones(len(rows), bool)
    while len(kept) < most and free.any():
        best = int(free.argmax())
        kept.append(best)
        free[best] = False
        rivals = np.flatnonzero(free & (rows[:, 5] == rows[best, 5]))
        free[rivals[overlaps(rows[best], rows[rivals]) > nms_iou]] = False
    return rows[kept]


def overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    sides = np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1)
    union = (box[2:4] - box[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1) - shared
    return shared / np.maximum(union, 1e-12)


def boxes_on_picture(
    rows: np.ndarray, resize: str, size: Size, placement: Sequence[float], picture: Size
) -> np.ndarray:
    """Convert from the input's pixels to the picture's. A box may reach past its edge."""
    scales = np.divide(placement[2:], picture)
    if resize.startswith("letterbox"):  # the YOLOs' own code undoes the scale before rounding
        scales[:] = np.divide(size, picture).min()
    corners = (rows[:, :4] - np.tile(placement[:2], 2)) / np.tile(scales, 2)
    return np.hstack([corners, rows[:, 4:]])


def mask_on_picture(
    output: np.ndarray, form: str, size: Size, placement: Sequence[float], picture: Size
) -> np.ndarray:
    """The class of each pixel. Scores are interpolated first, and indices are not.

    `form` is chw or hwc for class scores, index, or probability or logit for one class.
    """
    planes = np.moveaxis(output, -1, 0) if form == "hwc" else output
    if form not in ("chw", "hwc"):
        planes = output.squeeze()[None]
    # Where each of the picture's pixels lies on the input, from 0 to 1.
    across, down = (
        (placement[n] + (np.arange(picture[n]) + 0.5) * placement[n + 2] / picture[n]) / size[n]
        for n in (0, 1)
    )
    if form == "index":
        height, width = planes.shape[1:]
        rows, columns = (down * height).clip(0, height - 1), (across * width).clip(0, width - 1)
        mask = planes[0][np.ix_(rows.astype(int), columns.astype(int))].astype("i4").clip(0)
    else:
        best = _bilinear(planes[0], down, across)
        mask = np.zeros(best.shape, "i4")
        if form in ("probability", "logit"):
            mask[best > (0.5 if form == "probability" else 0)] = 1
        for index in range(1, len(planes)):  # one at a time, since all at once can take gigabytes
            scores = _bilinear(planes[index], down, across)
            np.putmask(mask, scores > best, index)
            np.maximum(best, scores, out=best)
    mask[(down < 0) | (down > 1)] = UNSEEN
    mask[:, (across < 0) | (across > 1)] = UNSEEN
    return mask


def main_table(outputs: Outputs) -> np.ndarray:
    tables = [array for array in outputs.values() if array.ndim == 2]
    if not tables or min(max(tables, key=np.size).shape) < 1:
        raise ValueError("no output is a table of boxes")
    return max(tables, key=np.size).astype("f4", copy=False)


def mask_coefficients(outputs: Outputs) -> int:
    """The count of numbers after the class scores, in a YOLO that also gives instance masks."""
    prototypes = [array for array in outputs.values() if array.ndim == 3]
    return len(prototypes[0]) if len(outputs) == 2 and prototypes else 0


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
    for strides in _STRIDES:
        shapes = [(-(-size[1] // stride), -(-size[0] // stride)) for stride in strides]
        if sum(rows * columns for rows, columns in shapes) == count:
            levels = [
                np.stack([*np.indices(shape)[::-1], np.full(shape, stride)], -1).reshape(-1, 3)
                for shape, stride in zip(shapes, strides, strict=True)
            ]
            return np.vstack(levels)
    return None


def _in_pixels(coordinates: np.ndarray, size: Size) -> np.ndarray:
    are_shares = coordinates.max(initial=0) <= _FRACTIONS_UP_TO
    return coordinates * np.tile(size, 2) if are_shares else coordinates


def _corners(centred: np.ndarray) -> np.ndarray:
    centres, halves = centred[:, :2], centred[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


def _best_class(corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.column_stack([corners, scores.max(1), scores.argmax(1)]).astype("f8")


def _bilinear(plane: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    values = plane.astype("f4").clip(-1e30, 1e30)  # a masked class is -inf, and 0 × inf is NaN
    for axis, places in ((1, across), (0, down)):
        count = values.shape[axis]
        at = (places * count - 0.5).clip(0, count - 1)
        low = at.astype(int)
        weight = np.expand_dims((at - low).astype("f4"), 1 - axis)
        first, second = values.take(low, axis), values.take(np.minimum(low + 1, count - 1), axis)
        values = first + (second - first) * weight
    return values
