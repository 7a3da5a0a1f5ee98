"""Fast preprocessing, with OpenCV. Its pixels are close to those of `picture_input.to_pixels`.

A sweep scores it on the user's data, and it ships only if it keeps the budget on accuracy.
"""

from typing import Any

import cv2
import numpy as np

from .array_samples import normalise
from .picture_input import LETTERBOX_GREY, input_size, placement

_METHODS = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
# OpenCV reads the same few pixels however far it shrinks, so beyond this ratio it would alias.
_MOST_SHRINKING = 2.5
_MOST_WASTED = 4  # a picture is resized whole if that makes at most this many inputs' pixels
Size = tuple[int, int]


class FastPreprocessing:
    def __init__(self, spec: Any, preprocess: Any) -> None:
        self._spec, self._how, self._size = spec, preprocess, input_size(spec)
        self._method = _METHODS[preprocess.interpolation]
        self._blank = normalise(np.full(spec.shape, LETTERBOX_GREY, "u1"), spec, preprocess)
        channels = len(self._planes(self._blank))
        scale, mean, std = preprocess.scale / 255, preprocess.mean, preprocess.std
        if spec.dtype == "uint8":
            scale, mean, std = 1, 0, 1
        self._gains = np.broadcast_to(np.divide(scale, std), channels).astype("f4")
        self._offsets = np.broadcast_to(np.divide(mean, std), channels).astype("f4")

    def needed_size(self, size: Size) -> Size:
        """The size to which a whole picture is resized. A JPEG need not be decoded any larger."""
        return placement(size, self._size, self._how)[2:]

    def sample(self, pixels: np.ndarray, size: Size, bgr: bool) -> np.ndarray:
        """`pixels` are H × W × 3 bytes of a picture of `size`, which may be reduced already."""
        left, top, across, down = placement(size, self._size, self._how)
        columns = slice(max(left, 0), min(left + across, self._size[0]))
        rows = slice(max(top, 0), min(top + down, self._size[1]))
        seen = _moved(rows, -top), _moved(columns, -left)
        resized = _resized_part(pixels, (across, down), seen, self._method)
        is_filled = resized.shape[1::-1] == self._size
        sample = np.empty_like(self._blank) if is_filled else self._blank.copy()
        sources, planes = self._channels(resized, bgr), self._planes(sample)[:, rows, columns]
        for n, source in enumerate(sources):
            np.multiply(source, self._gains[n], out=planes[n], casting="unsafe")
            if self._offsets[n]:
                planes[n] -= self._offsets[n]
        return sample

    def _channels(self, pixels: np.ndarray, bgr: bool) -> list[np.ndarray]:
        if len(self._gains) == 1:
            return [cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if bgr else cv2.COLOR_RGB2GRAY)]
        channels = list(cv2.split(pixels))
        return channels if bgr == (self._how.channels == "bgr") else channels[::-1]

    def _planes(self, sample: np.ndarray) -> np.ndarray:
        return sample if self._spec.image_layout == "chw" else sample.transpose(2, 0, 1)


def _resized_part(
    pixels: np.ndarray, whole: Size, part: tuple[slice, slice], method: int
) -> np.ndarray:
    """The rows and columns in `part` of the picture, were it resized to the size `whole`."""
    rows, columns = part
    size = columns.stop - columns.start, rows.stop - rows.start
    across, down = pixels.shape[1] / whole[0], pixels.shape[0] / whole[1]
    is_cheap = whole[0] * whole[1] <= _MOST_WASTED * size[0] * size[1]
    if is_cheap and max(across, down) < _MOST_SHRINKING:
        # A crop falls between pixels, which shows in a picture that is barely shrunk.
        return cv2.resize(pixels, whole, interpolation=method)[part]
    cropped = pixels[_source(rows, down), _source(columns, across)]
    return cv2.resize(_reduced(cropped, size), size, interpolation=method)


def _reduced(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Average pairs of pixels, which OpenCV does quickest, until little shrinking is left."""
    if len(pixels) >= 4 * size[1]:  # reading memory takes most of the time
        pixels = pixels[::2]
    while True:
        sides = list(zip(pixels.shape[1::-1], size, strict=True))
        if all(has < _MOST_SHRINKING * wanted for has, wanted in sides):
            return pixels
        halved = [(has + 1) // 2 if has >= 2 * wanted else has for has, wanted in sides]
        pixels = cv2.resize(pixels, halved)


def _source(span: slice, ratio: float) -> slice:
    """The source's pixels under a span. A long one gets a length that halves evenly."""
    start, length = span.start * ratio, (span.stop - span.start) * ratio
    spare = length % 4 if span.start and length > 400 else 0
    first = int(start + spare / 2)
    return slice(first, first + max(round(length - spare), 1))


def _moved(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)
