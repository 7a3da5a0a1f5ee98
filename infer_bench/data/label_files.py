"""What the readers of boxes and of masks share: finding a picture's labels, and their frame."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from PIL import ExifTags

from infer_bench.core.errors import UsageError
from infer_bench.data import picture_input

SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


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


def _likeness(pictures: Path, labels: Path) -> int:
    """How many folders the two paths have in common after they part, as in a/x/val and a/y/val."""
    if pictures == labels:
        return len(pictures.parts)
    pairs = zip(reversed(pictures.parts), reversed(labels.parts), strict=False)
    same = [ours == theirs for ours, theirs in pairs]
    if pictures.parent == labels.parent and pictures.name.lower() == "images":  # as Roboflow has it
        return 1
    return same.index(False) if False in same else len(same)
