"""The decoding of a model's outputs into masks on the picture, in the terms of `decoding`."""

from collections.abc import Sequence

import numpy as np

from .decoding import Outputs, Size, prototypes_in

UNSEEN = -1  # in a mask: cropped away before the model saw it
_SCORES_AT_ONCE = 2**16  # of a mask, so that they stay in the CPU's cache


def mask_on_picture(
    output: np.ndarray, form: str, size: Size, placement: Sequence[float], picture: Size
) -> np.ndarray:
    """The class of each pixel. Scores are interpolated first, and indices are not.

    `form` is chw or hwc for class scores, index, or probability or logit for one class.
    """
    planes = np.moveaxis(output, -1, 0) if form == "hwc" else output
    if form not in ("chw", "hwc"):
        planes = output.squeeze()[None]
    across, down = _places(size, placement, picture)
    if form == "index":
        height, width = planes.shape[1:]
        rows, columns = (down * height).clip(0, height - 1), (across * width).clip(0, width - 1)
        mask = planes[0][np.ix_(rows.astype(int), columns.astype(int))].astype("i4").clip(0)
    else:
        if form in ("probability", "logit"):  # one number stands for two classes
            level = np.full(planes.shape, 0.5 if form == "probability" else 0, "f4")
            planes = np.concatenate([level, planes])
        mask = _best_interpolated(planes, down, across)
    mask[(down < 0) | (down > 1)] = UNSEEN
    mask[:, (across < 0) | (across > 1)] = UNSEEN
    return mask


def mask_in_box(
    row: np.ndarray, outputs: Outputs, size: Size, placement: Sequence[float], picture: Size
) -> tuple[tuple[slice, slice], np.ndarray]:
    """The rows and columns of the picture that a box covers, and its mask there.

    The box is on the picture, and is followed by its weight for each of the prototype masks.
    """
    x1, y1, x2, y2 = np.ceil(row[:4]).clip(0, np.tile(picture, 2)).astype(int).tolist()
    window, prototypes = (slice(y1, y2), slice(x1, x2)), prototypes_in(outputs)
    if x1 >= x2 or y1 >= y2:
        return window, np.zeros((max(y2 - y1, 0), max(x2 - x1, 0)), bool)
    across, down = _places(size, placement, picture)
    top, bottom, lower = _neighbours(down[y1:y2], prototypes.shape[1])
    left, right, further = _neighbours(across[x1:x2], prototypes.shape[2])
    near = prototypes[:, top[0] : bottom[-1] + 1, left[0] : right[-1] + 1]
    logits = np.einsum("n,nyx->yx", row[6:].astype("f4"), near)
    logits = _between(logits[:, left - left[0]], logits[:, right - left[0]], further.T)
    return window, _between(logits[top - top[0]], logits[bottom - top[0]], lower) > 0


def _places(size: Size, placement: Sequence[float], picture: Size) -> list[np.ndarray]:
    """Where each of the picture's columns, and each of its rows, lies on the input, from 0 to 1."""
    return [
        (placement[n] + (np.arange(picture[n]) + 0.5) * placement[n + 2] / picture[n]) / size[n]
        for n in (0, 1)
    ]


def _best_interpolated(planes: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The best class at each place, by scores that are interpolated linearly.

    A class that is best at four neighbouring points is best between them. So only places near a
    border between classes are interpolated.
    """
    planes = planes.astype("f4").clip(-1e30, 1e30)  # a masked class is -inf, and 0 × inf is NaN
    (top, bottom, lower), (left, right, further) = map(
        _neighbours, (down, across), planes.shape[1:]
    )
    best = np.pad(planes.argmax(0).astype("i4"), (0, 1), "edge")
    own, others = best[:-1, :-1], (best[1:, :-1], best[:-1, 1:], best[1:, 1:])
    at_a_border = np.any([each != own for each in others], 0)
    mask = own[:, left][top]
    places = np.flatnonzero(at_a_border[:, left][top])
    by_point = np.ascontiguousarray(np.moveaxis(planes, 0, -1))
    step = max(_SCORES_AT_ONCE // len(planes), 1)
    for start in range(0, len(places), step):
        y, x = np.divmod(places[start : start + step], len(across))
        first, second = (
            _between(by_point[row, left[x]], by_point[row, right[x]], further[x])
            for row in (top[y], bottom[y])
        )
        mask[y, x] = _between(first, second, lower[y]).argmax(1)
    return mask


def _neighbours(places: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points before and after each place, of `count` points, and the weight of the second."""
    at = (places * count - 0.5).clip(0, count - 1)
    low = at.astype(int)
    return low, np.minimum(low + 1, count - 1), (at - low).astype("f4")[:, None]


def _between(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return first + (second - first) * weight


def run_lengths(mask: np.ndarray) -> np.ndarray:
    """COCO's form of a mask: the lengths of its runs, column by column, with False first."""
    pixels = mask.ravel("F")
    return np.diff(np.flatnonzero(np.diff(pixels, prepend=False)), prepend=0, append=len(pixels))
