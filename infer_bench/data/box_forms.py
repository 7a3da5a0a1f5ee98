"""Whether four numbers were written in another form than their format has."""

import numpy as np

CORNERS = "x1, y1, x2, y2"
CORNER = "left, top, width, height"
CENTRE = "centre x, centre y, width, height"
_SLACK = 0.02  # of the picture, for rounding
_TELLING_SHARE = 0.03  # of the boxes, and two at least


def reach_out(corners: np.ndarray) -> np.ndarray:
    """Whether each box, in shares of its picture, reaches past an edge."""
    return np.asarray(((corners < -_SLACK) | (corners > 1 + _SLACK)).any(1))


def other_form(corners: np.ndarray, read_as: str) -> str | None:
    """One in which all boxes would fit their pictures, where several do not as they were read."""
    if reach_out(corners).sum() < max(2, _TELLING_SHARE * len(corners)):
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
