"""Fast preprocessing, with OpenCV. Its pixels are close to those of `picture_input.to_pixels`.

A sweep scores it on the user's data, and it ships only if it keeps the budget on accuracy.
"""

import functools
import math
from typing import Any

import cv2
import numpy as np

from .array_samples import normalise
from .own_sizes import picture_size_in
from .picture_input import Size, padding_colour, placement

_METHODS = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC, "opencv": cv2.INTER_LINEAR}
# OpenCV reads the same few pixels however far it shrinks, so beyond this ratio it would alias.
_MOST_SHRINKING = 2.5
_MOST_WASTED = 4  # a picture is resized whole if that makes at most this many inputs' pixels
_EVERY_OTHER_ROW_FROM = 4  # at this ratio, reading the memory takes most of the time


class FastPreprocessing:
    def __init__(self, spec: Any, preprocess: Any) -> None:
        self._spec, self._how, self._size = spec, preprocess, picture_size_in(spec.shape, spec)
        self._channels_first = spec.image_layout == "chw"
        channels = spec.shape[0 if self._channels_first else 2]
        colour = np.array(padding_colour(preprocess, channels), "u1")
        blank = np.full(spec.shape, colour[:, None, None] if self._channels_first else colour)
        self._blank = normalise(blank, spec, preprocess)
        scale, mean, std = preprocess.scale / 255, preprocess.mean, preprocess.std
        if spec.dtype == "uint8":
            scale, mean, std = 1, 0, 1
        self._gains = np.broadcast_to(np.divide(scale, std), channels).tolist()
        self._offsets = np.broadcast_to(-np.divide(mean, std), channels).tolist()
        self._resizing = functools.lru_cache(16)(self._plan)  # a camera's frames share one

    def needed_size(self, size: Size) -> Size:
        """The size to which a whole picture is resized. A JPEG need not be decoded any larger."""
        return placement(size, self._size, self._how)[2:]

    def sample(self, pixels: np.ndarray, size: Size, bgr: bool) -> np.ndarray:
        """`pixels` are H × W × 3 bytes of a picture of `size`, perhaps at a reduced scale."""
        resizing = self._resizing(size, pixels.shape[1::-1])
        resized = resizing.apply(pixels)
        is_filled = resized.shape[1::-1] == self._size
        sample = np.empty_like(self._blank) if is_filled else self._blank.copy()
        planes = (sample if self._channels_first else sample.transpose(2, 0, 1))[resizing.target]
        in_place = self._channels_first and self._spec.dtype == "float32"
        for n, source in enumerate(self._channels(resized, bgr)):
            target, gain, offset = planes[n] if in_place else None, self._gains[n], self._offsets[n]
            values = cv2.addWeighted(source, gain, source, 0, offset, target, cv2.CV_32F)
            if values is not target:
                planes[n] = values
        return sample

    def _plan(self, size: Size, decoded: Size) -> "_Resizing":
        place = placement(size, self._size, self._how)
        return _Resizing(_extent(size, decoded), place, self._size, self._how.interpolation)

    def _channels(self, pixels: np.ndarray, bgr: bool) -> Any:
        if len(self._gains) == 1:
            return [cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY if bgr else cv2.COLOR_RGB2GRAY)]
        channels = cv2.split(pixels)
        return channels if bgr == (self._how.channels == "bgr") else channels[::-1]


class _Resizing:
    """The way from a picture to the part of it that the model sees. Pairs are (across, down)."""

    def __init__(
        self, extent: np.ndarray, place: tuple[int, ...], size: Size, interpolation: str
    ) -> None:
        corner, whole = np.array(place[:2]), np.array(place[2:])
        start, stop = np.maximum(corner, 0), np.minimum(corner + whole, size)
        self.target = (..., *_window(start, stop))  # on the model's input
        self._size, self._method = tuple((stop - start).tolist()), _METHODS[interpolation]
        ratio = extent / whole
        self._factors = None
        may_alias = interpolation == "opencv"  # as it does for the model's makers
        is_mild = may_alias or ratio.max() < _MOST_SHRINKING
        if is_mild and whole.prod() <= _MOST_WASTED * math.prod(self._size):
            self._factors, self._crop = (1 / ratio).tolist(), _window(start - corner, stop - corner)
        else:
            self._plan_reduction((start - corner) * ratio, ratio, np.ceil(extent))

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        if self._factors:
            across, down = self._factors
            return cv2.resize(pixels, None, None, across, down, self._method)[self._crop]
        pixels = pixels[self._crop]
        for kept, halved in self._halvings:
            pixels = cv2.resize(pixels[kept], halved)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, self._matrix, self._size, None, flags, cv2.BORDER_REPLICATE)

    def _plan_reduction(self, origin: np.ndarray, ratio: np.ndarray, decoded: np.ndarray) -> None:
        """Crop, then average pairs of pixels, which OpenCV does quickest, and interpolate the rest.

        `origin` is where the part that is seen begins, in the pixels that are left at each step.
        """
        margin = np.maximum(ratio, 1)
        first = np.maximum(origin - margin, 0).astype(int)
        last = np.minimum(np.ceil(origin + ratio * self._size + margin), decoded).astype(int)
        rows, columns = _window(first, last)
        origin, sides = origin - first, last - first
        if ratio[1] >= _EVERY_OTHER_ROW_FROM:
            rows = slice(rows.start, rows.stop, 2)
            origin[1], ratio[1], sides[1] = (origin[1] + 0.5) / 2, ratio[1] / 2, (sides[1] + 1) // 2
        self._crop, self._halvings = (rows, columns), []
        while ratio.max() >= _MOST_SHRINKING:
            by = np.where(ratio >= 2, 2, 1)
            origin, ratio, sides = origin / by, ratio / by, sides // by
            self._halvings.append((_window((0, 0), sides * by), tuple(sides.tolist())))
        self._matrix = np.column_stack([np.diag(ratio), origin + ratio / 2 - 0.5])


def _extent(size: Size, decoded: Size) -> np.ndarray:
    """The picture's size in decoded pixels. A reduced JPEG's last row and column may be partial."""
    longest = int(np.argmax(size))
    return np.divide(size, 2 ** round(math.log2(size[longest] / decoded[longest])))


def _window(start: Any, stop: Any) -> tuple[slice, slice]:
    return slice(int(start[1]), int(stop[1])), slice(int(start[0]), int(stop[0]))
