"""Pictures as cameras and people save them, and their way into a model's input."""

import contextlib
import math
import posixpath
import sys
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from infer_bench import limits
from infer_bench.data.collection import Collection, Unreadable, some_of
from infer_bench.data.folders import IMAGE_SUFFIXES, files_of
from infer_bench.errors import one_line
from infer_bench.models.manifest import Input, Preprocess

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS // 2  # Pillow refuses at twice this
# Pillow goes by content, not by name, and hands some other formats to outside programs.
_FORMATS = sorted({Image.registered_extensions().get(s, "JPEG") for s in IMAGE_SUFFIXES})
_LETTERBOX_GREY = 114


def image_folder(path: Path) -> Collection:
    folder, names, outside = files_of(path, IMAGE_SUFFIXES)

    def content(index: int) -> bytes:
        with contextlib.suppress(OSError):  # reading it again, to decode it, names the fault
            return (folder / names[index]).read_bytes()
        return b""

    collection = Collection(names, lambda i: decode(folder / names[i]), content, pictures=True)
    # A wrapper such as `val/` above the class folders is no class.
    wrapper = posixpath.commonpath(list({posixpath.dirname(name) for name in names}))
    start = len(wrapper) + 1 if wrapper else 0
    classes = [
        sys.intern(name[start:].partition("/")[0]) if "/" in name[start:] else None
        for name in names
    ]
    if any(classes):
        collection.labels = classes
    elif wrapper:
        collection.labels = [wrapper.rpartition("/")[2]] * len(names)
    if outside:
        collection.notes.append(
            f"{path}: {len(outside)} links lead out of the folder and were not read "
            f"({some_of(outside)}). Copy those files in"
        )
    return collection


def decode(file: Path) -> Image.Image:
    """The picture as a person sees it: upright, 8-bit RGB, on white where it is transparent."""
    try:
        with Image.open(file, formats=_FORMATS) as opened:
            image = ImageOps.exif_transpose(opened) or opened
            if image.mode.startswith("I"):  # `convert` would clip 16 bits instead of scaling them
                image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype("uint8"))
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return image.convert("RGB")
    except Image.UnidentifiedImageError:
        raise Unreadable("not an image") from None
    except Exception as error:  # each decoder has its own exceptions
        raise Unreadable(one_line(error, 120)) from error


def to_pixels(image: Image.Image, spec: Input, preprocess: Preprocess) -> np.ndarray:
    """8-bit pixels in the size, layout and channel order of one sample."""
    channels_first = spec.image_layout == "chw"
    channels, height, width = spec.shape if channels_first else np.roll(spec.shape, 1).tolist()
    image = image.convert("L" if channels == 1 else "RGB")
    pixels = np.asarray(_resize(image, width, height, preprocess)).reshape(height, width, channels)
    if preprocess.channels == "bgr":
        pixels = pixels[..., ::-1]
    return pixels.transpose(2, 0, 1) if channels_first else pixels


def _resize(image: Image.Image, width: int, height: int, preprocess: Preprocess) -> Image.Image:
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
