"""What the readers of boxes and of masks share: the frame of a picture's labels."""

import contextlib
import re
from pathlib import Path

from PIL import ExifTags

from infer_bench.core.errors import UsageError
from infer_bench.standalone import picture_input

SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


def shown_size(picture: Path) -> tuple[int, int]:
    """Of the upright picture. Any size will do for one that cannot be read, as it is left out."""
    stored, orientation = _header(picture)
    width, height = stored or (1, 1)
    return (height, width) if orientation in SIDEWAYS else (width, height)


def turn_needed(picture: Path, width: float, height: float, labels: str) -> int:
    """The EXIF orientation that turns labels drawn on `width` × `height` upright; 1 if they are.

    Some tools label a photo as it is stored, and some as it is shown. Only their size tells which.
    """
    stored, orientation = _header(picture)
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


def tidy_name(name: str) -> str:
    """A class's name, without odd spaces or control characters."""
    return " ".join(re.sub(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f]", " ", name).split())


def _header(picture: Path) -> tuple[tuple[int, int] | None, int]:
    """Its size as it is stored, and its EXIF orientation."""
    with contextlib.suppress(Exception), picture_input.opened(picture) as image:  # named later
        return image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
    return None, 1
