"""From a picture file to a model's pixels. `--deploy` copies this file, so it stands alone."""

import contextlib
import math
from typing import Any

import numpy as np
from PIL import Image, ImageOps

with contextlib.suppress(ImportError):  # only HEIC files need it
    import pillow_heif

    pillow_heif.register_heif_opener()

Image.MAX_IMAGE_PIXELS = 150_000_000  # Pillow refuses at twice this
# Pillow goes by content, not by name, and hands some other formats to outside programs.
_SUFFIXES = ".avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .pgm .png .ppm .tif .tiff .webp"
_FORMATS = sorted({Image.registered_extensions().get(s, "JPEG") for s in _SUFFIXES.split()})
_LETTERBOX_GREY = 114


def decode(file: Any) -> Image.Image:
    """The picture as a person sees it: upright, 8-bit RGB, on white where it is transparent."""
    with Image.open(file, formats=_FORMATS) as opened:
        image = ImageOps.exif_transpose(opened) or opened
        if image.mode.startswith("I"):  # `convert` would clip 16 bits instead of scaling them
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype("uint8"))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")


def to_pixels(image: Image.Image, spec: Any, preprocess: Any) -> np.ndarray:
    """8-bit pixels in the size, layout and channel order of one sample."""
    channels_first = spec.image_layout == "chw"
    channels, height, width = spec.shape if channels_first else np.roll(spec.shape, 1).tolist()
    image = image.convert("L" if channels == 1 else "RGB")
    pixels = np.asarray(_resize(image, width, height, preprocess)).reshape(height, width, channels)
    if preprocess.channels == "bgr":
        pixels = pixels[..., ::-1]
    return pixels.transpose(2, 0, 1) if channels_first else pixels


def _resize(image: Image.Image, width: int, height: int, preprocess: Any) -> Image.Image:
    method = Image.Resampling[preprocess.interpolation.upper()]
    if preprocess.resize == "stretch":
        return image.resize((width, height), method)
    if preprocess.resize == "letterbox":
        scale = min(width / image.width, height / image.height)
        fitted = image.resize((_scaled(image.width, scale), _scaled(image.height, scale)), method)
        canvas = Image.new(image.mode, (width, height), (_LETTERBOX_GREY,) * len(image.mode))
        canvas.paste(fitted, ((width - fitted.width) // 2, (height - fitted.height) // 2))
        return canvas
    # Rounded as torchvision and timm round, so that the pixels are theirs.
    outer_width, outer_height = (math.floor(n / preprocess.crop + 1e-6) for n in (width, height))
    scale = max(outer_width / image.width, outer_height / image.height)
    size = (int(image.width * scale + 1e-6), int(image.height * scale + 1e-6))
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    box = (left, top, left + width, top + height)
    if size[0] * size[1] > 100 * width * height:  # a thin strip would be huge if resized whole
        x0, y0, x1, y1 = (edge / scale for edge in box)
        return image.resize((width, height), method, (x0, y0, x1, y1))
    return image.resize(size, method).crop(box)


def _scaled(side: int, scale: float) -> int:
    return max(1, round(side * scale))
