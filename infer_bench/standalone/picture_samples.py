"""The preprocessing of a picture: as the model's makers do it, the fast way, or by the user's code.

Pillow and OpenCV are imported where they are used, since not every model requires them.
"""

import io
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .array_samples import Arrays, normalise
from .own_sizes import sample_shape, shape_text

if TYPE_CHECKING:
    from PIL.Image import Image

OTHER_INPUTS_FILE = "other_inputs.npz"
FAST_INTERPOLATIONS = ("bilinear", "bicubic", "opencv")
_FORMS = "a path, a file's bytes, a PIL image, or an H × W × 3 array of uint8"


def takes_pictures(deployment: dict[str, Any]) -> bool:
    return bool(deployment["preprocess"] or deployment["preprocess_function"])


def main_input(specs: Sequence[Any]) -> Any:
    return next((spec for spec in specs if spec.image_layout), specs[0])


@dataclass(frozen=True)
class Decoded:
    content: "Image | np.ndarray"  # upright, and perhaps at a reduced scale
    size: tuple[int, int]  # of the whole picture
    bgr: bool = False  # of an array

    def as_image(self) -> "Image":
        if not isinstance(self.content, np.ndarray):
            return self.content
        from PIL.Image import frombytes

        order = "BGR" if self.bgr else "RGB"
        return frombytes("RGB", self.size, np.ascontiguousarray(self.content).data, "raw", order)


class Preprocessor:
    """Inputs that a picture does not fill get `others`: the values that the sweep made up."""

    def __init__(
        self,
        deployment: dict[str, Any],
        specs: Sequence[Any],
        others: Arrays,
        own: Callable[["Image"], Arrays] | None,
    ) -> None:
        self._deployment, self._specs, self._others, self._own = deployment, specs, others, own
        self._main, self._how = main_input(specs), SimpleNamespace(**deployment["preprocess"] or {})
        self.fast = None
        if deployment["fast_preprocessing"]:
            from .fast_pictures import FastPreprocessing

            self.fast = FastPreprocessing(self._main, self._how)

    def decode(self, picture: Any, bgr: bool = False, whole: bool = False) -> Decoded:
        """Unless it is wanted `whole`, fast preprocessing reads a large JPEG at a reduced scale."""
        if isinstance(picture, np.ndarray):
            return _frame(picture, bgr)
        from PIL import Image

        from . import picture_input

        needed = self.fast.needed_size if self.fast and not whole else None
        bit_depth = self._deployment["bit_depth"]
        try:
            if isinstance(picture, Image.Image):
                picture_input.check_size(picture.size)
                image = picture_input.as_seen(picture_input.in_8_bits(picture, bit_depth))
                return Decoded(image, image.size)
            if isinstance(picture, bytes | bytearray | memoryview):
                picture = io.BytesIO(picture)
            elif not isinstance(picture, str | os.PathLike) and not hasattr(picture, "read"):
                raise ValueError(f"a picture is {_FORMS}")
            return Decoded(*picture_input.decode_at_least(picture, bit_depth, needed))
        except Image.UnidentifiedImageError:
            raise ValueError("it is not a picture in a known format, such as JPEG or PNG") from None
        except Image.DecompressionBombError:
            raise ValueError(picture_input.TOO_LARGE) from None

    def sample(self, picture: Decoded) -> Arrays:
        if self.fast:
            pixels = np.asarray(picture.content)
            sample = {self._main.name: self.fast.sample(pixels, picture.size, picture.bgr)}
        else:
            sample = self._filled_by(picture.as_image())
        lacking = [spec.name for spec in self._specs if spec.name not in sample]
        if lacking and self._deployment["measured_on_arrays"]:
            raise ValueError(
                f"a picture does not fill {', '.join(lacking)}, which the sweep took from your "
                "data. Give .npz with an array for each input"
            )
        return {name: self._others[name].copy() for name in lacking} | sample

    def made_up_sample(self, pixels: np.ndarray) -> Arrays:
        """A self-test sample, as the sweep's output check made it."""
        return self._others | self._filled_by(_frame(pixels, bgr=False).as_image())

    def _filled_by(self, image: "Image") -> Arrays:
        if self._own:
            return self._own(image.copy())  # the function may resize it in place
        from .picture_input import to_pixels

        pixels = np.ascontiguousarray(to_pixels(image, self._main, self._how))
        return {self._main.name: normalise(pixels, self._main, self._how)}


def own_sample(specs: Sequence[Any], result: Any) -> Arrays:
    """A copy of what the user's function returned."""
    given, sample = result if isinstance(result, dict) else {main_input(specs).name: result}, {}
    for spec in (spec for spec in specs if spec.name in given):
        array = np.asarray(given[spec.name]).astype(spec.dtype)
        shape = sample_shape(array.shape, spec)
        if shape is None or math.prod(shape) != array.size:
            wanted = shape_text(spec) if spec.size_names else tuple(spec.shape)
            raise ValueError(
                f"your --preprocess returned the shape {array.shape}; '{spec.name}' takes {wanted}"
            )
        sample[spec.name] = array.reshape(shape)
    return sample


def _frame(pixels: np.ndarray, bgr: bool) -> Decoded:
    from .picture_input import check_size

    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise ValueError("a picture as an array is H × W × 3 and uint8. Convert it")
    size = pixels.shape[1], pixels.shape[0]
    check_size(size)
    return Decoded(pixels, size, bgr)
