"""What the readers of boxes and of masks share: the frame of a picture's labels."""

import contextlib
import re
from pathlib import Path

import numpy as np
from PIL import ExifTags

from infer_bench.core.errors import UsageError
from infer_bench.standalone import picture_input

SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
CORNERS = "x1, y1, x2, y2"
CORNER = "left, top, width, height"
CENTRE = "centre x, centre y, width, height"
_SLACK = 0.02  # of the picture, for rounding
_SUSPECT_SHARE = 0.03  # from this share of boxes outside, and two at least, another form is tried


def shown_size(picture: Path) -> tuple[int, int]:
    """The upright size. Any size will do for an unreadable picture, since it is left out."""
    stored, orientation = _stored_size_and_orientation(picture)
    width, height = stored or (1, 1)
    return (height, width) if orientation in SIDEWAYS else (width, height)


def turn_needed(picture: Path, width: float, height: float, labels: str) -> int:
    """The EXIF orientation that turns labels drawn on `width` × `height` upright; 1 if they are.

    Some tools label a photo as it is stored, and some as it is shown. Only their size tells which.
    """
    stored, orientation = _stored_size_and_orientation(picture)
    if not stored:
        return 1
    shown = stored[::-1] if orientation in SIDEWAYS else stored
    for size, turn in ((shown, 1), (stored, orientation)):
        # Pictures or labels may have been scaled down, which rounds each side by a pixel.
        if abs(width * size[1] - height * size[0]) <= max(width + height, sum(size)):
            return turn
    raise UsageError(
        f"{labels} is for a picture of {width:g}x{height:g}, but {picture} is "
        f"{shown[0]}x{shown[1]}. Give the pictures that were labelled"
    )


def upright_mask(mask: np.ndarray, turn: int) -> np.ndarray:
    if turn in SIDEWAYS:
        mask = mask.T
    if turn in (6, 7):
        mask = mask[:, ::-1]
    return mask[::-1] if turn in (7, 8) else mask


def reach_out(corners: np.ndarray) -> np.ndarray:
    """Whether each box, in shares of its picture, reaches past an edge."""
    return np.asarray(((corners < -_SLACK) | (corners > 1 + _SLACK)).any(1))


def other_form(corners: np.ndarray, read_as: str) -> str | None:
    """A form in which all boxes would fit their pictures, if several do not as they were read."""
    if reach_out(corners).sum() < max(2, _SUSPECT_SHARE * len(corners)):
        return None
    size = corners[:, 2:] - corners[:, :2]
    start = corners[:, :2] + (size / 2 if read_as == CENTRE else 0)
    readings = {
        CORNERS: (start, size),
        CORNER: (start, start + size),
        CENTRE: (start - size / 2, start + size / 2),
    }
    for form, (low, high) in readings.items():
        if (low <= high).all() and not reach_out(np.hstack([low, high])).any():
            return form
    return None


def tidy_name(name: str) -> str:
    return " ".join(re.sub(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f]", " ", name).split())


def _stored_size_and_orientation(picture: Path) -> tuple[tuple[int, int] | None, int]:
    with contextlib.suppress(Exception), picture_input.opened(picture) as image:  # named later
        return image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
    return None, 1
