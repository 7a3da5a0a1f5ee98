"""Segmentation masks: reading them, and telling them from the photos that they lie beside."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.task import TaskKind
from infer_bench.data.collection import Annotations
from infer_bench.data.file_pairs import loose
from infer_bench.data.label_files import turn_needed, upright_mask
from infer_bench.standalone import picture_input

SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".gif")  # those that keep values exactly
_WORD = r"masks?|labels?|seg|segm|segmentations?|gt|ground.?truths?|ann|annotations?|trimaps?"
_MASK_FOLDER = re.compile(rf"(.*[ _-])?({_WORD})([ _-].*|class.*|object.*|fine|coarse)?", re.I)
# The second group is Cityscapes' pair of endings.
_ENDING = re.compile(rf"[ _.-](({_WORD})|(gt(Fine|Coarse)_labelTrainIds|leftImg8bit))$", re.I)
_FLAT = 0.8  # in a mask, at least this share of the pixels equal the one beside them


def picture_stem(stem: str) -> str:
    return _ENDING.sub("", re.sub(r"\.(jpe?g|png)$", "", stem, flags=re.I))


def masks(pictures: Sequence[Path], files: Sequence[Path | None]) -> Annotations:
    def read(index: int) -> np.ndarray | None:
        file = files[index]
        if not file:
            return None
        mask = _classes(file)
        turn = turn_needed(pictures[index], mask.shape[1], mask.shape[0], f"the mask {file}")
        return np.ascontiguousarray(upright_mask(mask, turn))

    return Annotations(TaskKind.SEGMENTATION, read)


def among(folder: Path, names: Sequence[str]) -> set[str]:
    """The files that are named as the masks of others are, and look like masks."""
    groups: dict[tuple[str, str], list[PurePosixPath]] = defaultdict(list)
    paths = [PurePosixPath(name) for name in names if name.lower().endswith(SUFFIXES)]
    if not paths:
        return set()
    lossy = {
        loose(name.rpartition(".")[0]) for name in names if not name.lower().endswith(SUFFIXES)
    }
    for path in paths:
        parts = path.parts[:-1]
        depth = next((n for n, part in enumerate(parts) if _MASK_FOLDER.fullmatch(part)), None)
        if depth is not None:
            groups["/".join(parts[: depth + 1]), ""].append(path)
        elif (ending := _ENDING.search(path.stem)) and ending[2]:
            groups[str(path.parent), ending[0]].append(path)
        elif loose(str(path.with_suffix(""))) in lossy:
            groups[str(path.parent), path.suffix].append(path)
    looking = [group for group in groups.values() if all(_is_flat(folder / p) for p in group[:3])]
    suspects = {str(path) for group in looking for path in group}
    photos = {loose(picture_stem(PurePosixPath(n).stem)) for n in names if n not in suspects}
    return {
        str(path)
        for group in looking
        if any(loose(picture_stem(path.stem)) in photos for path in group)
        for path in group
    }


def _is_flat(file: Path) -> bool:
    with contextlib.suppress(Exception), picture_input.opened(file) as image:  # named when read
        pixels = np.asarray(image)
        return bool(np.mean(pixels[:, 1:] == pixels[:, :-1]) >= _FLAT)
    return False


def _classes(file: Path) -> np.ndarray:
    try:
        with picture_input.opened(file) as image:
            values = np.asarray(image)  # of a palette picture, the indices
    except Exception as error:  # each decoder has its own exceptions
        raise UsageError(f"the mask {file} cannot be read ({one_line(error, 120)})") from error
    if values.ndim == 3:
        colours = values[..., :3] if values.shape[2] > 2 else values[..., :1]
        if (colours != colours[..., :1]).any():
            raise UsageError(
                f"the mask {file} is in RGB colours, which do not say their class. Save it as a "
                "grey or palette PNG whose values are the classes"
            )
        values = values[..., 0]
    if values.dtype.kind == "f" or values.min() < 0 or values.max() >= 2**16:
        raise UsageError(f"the mask {file} must hold whole numbers from 0 to 65535")
    return values.astype("u1" if values.max() < 256 else "u2")
