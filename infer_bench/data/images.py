"""A folder of pictures, as cameras and people save them."""

import contextlib
import posixpath
import sys
from pathlib import Path

from PIL import Image

from infer_bench.core.errors import one_line
from infer_bench.data import picture_input
from infer_bench.data.collection import Collection, Unreadable


def image_files(folder: Path, names: list[str]) -> Collection:
    def content(index: int) -> bytes:
        with contextlib.suppress(OSError):  # reading it again, to decode it, names the fault
            return (folder / names[index]).read_bytes()
        return b""

    collection = Collection(names, lambda i: decode(folder / names[i]), content, pictures=True)
    collection.folder = folder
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
    return collection


def decode(file: Path) -> Image.Image:
    try:
        return picture_input.decode(file)
    except Image.UnidentifiedImageError:
        raise Unreadable("not an image") from None
    except Exception as error:  # each decoder has its own exceptions
        raise Unreadable(one_line(error, 120)) from error
