"""A folder of pictures, as cameras and people save them."""

import contextlib
import posixpath
import sys
from pathlib import Path

from PIL import Image

from infer_bench.core.errors import one_line
from infer_bench.data.collection import PICTURES, Collection, Unreadable
from infer_bench.data.folders import shared_prefix, split_named
from infer_bench.standalone import picture_input

_SAMPLED = 50


def image_files(folder: Path, names: list[str]) -> Collection:
    def content(index: int) -> bytes:
        with contextlib.suppress(OSError):  # reading it again, to decode it, names the fault
            return (folder / names[index]).read_bytes()
        return b""

    collection = Collection(names, lambda i: decode(folder / names[i]), content, PICTURES)
    collection.folder = folder
    # A wrapper such as `val/` above the class folders is no class.
    prefix = shared_prefix(names)
    start, wrapper = len(prefix), posixpath.basename(prefix.rstrip("/"))
    classes = [
        sys.intern(name[start:].partition("/")[0]) if "/" in name[start:] else None
        for name in names
    ]
    if any(classes):
        collection.labels = classes
    elif wrapper and not split_named(wrapper):
        collection.labels = [wrapper] * len(names)
    return collection


def use_bit_depth(collection: Collection, bits: int | None) -> None:
    """Read 16-bit pictures at this depth, and note it if a sample of them has another."""
    folder, names = collection.folder, collection.names
    assert folder
    collection.read = lambda index: decode(folder / names[index], bits)
    highest = []
    for name in names[:: len(names) // _SAMPLED + 1]:
        with contextlib.suppress(Exception):  # it is named when it is read
            if (values := picture_input.deep_values(folder / name)) is not None:
                highest.append(int(values.max()))
    used = max(highest, default=0).bit_length()
    likely = max(used + used % 2, 8)
    if bits and not highest:
        collection.notes.append("--bit-depth changes nothing, since no picture has 16 bits")
    elif highest and (used > bits if bits else likely < 16):
        collection.guesses["bit-depth"] = f"the bit depth ({bits or 16})"
        fault = "are clipped to white" if bits else "are read as nearly black"
        collection.notes.append(
            f"the 16-bit pictures hold {likely}-bit values (up to {max(highest)}), and so {fault}. "
            f"Give --bit-depth {likely}"
        )


def decode(file: Path, bit_depth: int | None = None) -> Image.Image:
    try:
        return picture_input.decode(file, bit_depth)
    except Image.UnidentifiedImageError:
        raise Unreadable("not an image") from None
    except Exception as error:  # each decoder has its own exceptions
        raise Unreadable(one_line(error, 120)) from error
