"""Labels that are more than a class: what they have in common, and how their files are found."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags

from infer_bench.core.errors import UsageError
from infer_bench.core.task import TaskKind
from infer_bench.data import picture_input

_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


@dataclass(frozen=True)
class Annotations:
    """`read` gives an item's target, or None if it has no labels.

    Detection: rows of x1, y1, x2, y2 in shares of the upright picture, class, and 1 for a crowd.
    Segmentation: each pixel's class. Multi-label: the item's classes.
    """

    kind: TaskKind
    read: Callable[[int], np.ndarray | None]
    classes: tuple[str, ...] = ()
    class_ids: tuple[int, ...] = ()  # COCO's category ids


def pair_files(
    pictures: Sequence[Path],
    folder: Path,
    files: Iterable[str],
    stem_of: Callable[[str], str] = str,
    mirrored_only: bool = False,
) -> list[Path | None]:
    """Each picture's file in `folder`, by name. val/1.jpg takes val/1.txt, not train/1.txt."""
    by_stem: dict[str, dict[Path, Path]] = defaultdict(dict)
    for name in files:
        file = folder.absolute() / name
        stem = PurePosixPath(name).stem
        by_stem[stem][file.parent] = folder / name
        by_stem[stem_of(stem)].setdefault(file.parent, folder / name)

    def candidates(picture: Path) -> dict[Path, Path]:
        return by_stem.get(picture.stem) or by_stem.get(stem_of(picture.stem), {})

    matches: dict[Path, Counter[Path]] = defaultdict(Counter)
    for picture in pictures:
        matches[picture.parent].update(candidates(picture).keys())
    ranks = {
        own: {other: (_likeness(own.absolute(), other), count) for other, count in found.items()}
        for own, found in matches.items()
    }
    mirrored = mirrored_only or any(rank[0] for each in ranks.values() for rank in each.values())
    chosen = {}
    for own, found in ranks.items():
        best = [other for other, rank in found.items() if rank == max(found.values())]
        if not best or (mirrored and not found[best[0]][0]):
            continue
        if len(best) > 1:
            raise UsageError(
                f"both {best[0]} and {best[1]} have labels for the pictures in {own}. "
                "Give the right one as --labels"
            )
        chosen[own] = best[0]
    return [candidates(p).get(chosen[p.parent]) if p.parent in chosen else None for p in pictures]


def turn_needed(picture: Path, width: float, height: float, labels: str) -> int:
    """The EXIF orientation that turns labels drawn on `width` × `height` upright; 1 if they are.

    Some tools label a photo as it is stored, and some as it is shown. Only their size tells which.
    """
    stored, orientation = None, 1
    with contextlib.suppress(Exception), picture_input.opened(picture) as image:  # named later
        stored, orientation = image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
    if not stored:
        return 1
    shown = stored[::-1] if orientation in _SIDEWAYS else stored
    for size, turn in ((shown, 1), (stored, orientation)):
        # Pictures or labels may have been scaled down, which rounds each side by a pixel.
        if abs(width * size[1] - height * size[0]) <= max(width + height, sum(size)):
            return turn
    raise UsageError(
        f"{labels} is for a picture of {width:g}x{height:g}, but {picture} is "
        f"{shown[0]}x{shown[1]}. Give the pictures that were labelled"
    )


def _likeness(pictures: Path, labels: Path) -> int:
    """How many folders the two paths have in common after they part, as in a/x/val and a/y/val."""
    if pictures == labels:
        return len(pictures.parts)
    pairs = zip(reversed(pictures.parts), reversed(labels.parts), strict=False)
    same = [ours == theirs for ours, theirs in pairs]
    if pictures.parent == labels.parent and pictures.name.lower() == "images":  # as Roboflow has it
        return 1
    return same.index(False) if False in same else len(same)
