"""Finds each picture's file of boxes or its mask, by name."""

import contextlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from infer_bench.core.errors import UsageError
from infer_bench.core.grouping import grouped
from infer_bench.data.folders import IMAGE_SUFFIXES


@dataclass(frozen=True)
class Paired:
    files: list[Path | None]  # of each picture
    spare: list[Path]  # label files beside those, which belong to no picture


def loose(name: str) -> str:
    """A key that ignores letter case, Unicode form, spacing and leading zeros."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\s_-]+", " ", folded).strip())


def pair_in_folder(
    pictures: Sequence[Path], files: Sequence[Path], stem_of: Callable[[str], str] = str
) -> Paired:
    """Pair one folder's pictures by the closest spelling, so a.jpg never takes A.jpg's A.txt."""
    # The folder's other pictures have a claim on their files too, though they are not evaluated.
    beside = (
        file
        for file in visible_entries(pictures[0].parent)
        if file.suffix.lower() in IMAGE_SUFFIXES
    )
    together = files and files[0].parent.resolve() == pictures[0].parent.resolve()
    own = {file.name for file in files if together}
    all_pictures = dict.fromkeys([*pictures, *(file for file in beside if file.name not in own)])
    found: dict[Path, Path] = {}
    for spelling in (str, stem_of, lambda stem: loose(stem_of(stem))):
        taken, free = set(found.values()), defaultdict(list)
        for file in (file for file in files if file not in taken):
            free[spelling(file.stem)].append(file)
        for picture in (picture for picture in all_pictures if picture not in found):
            if fitting := free.get(spelling(picture.stem)) or free.get(spelling(picture.name)):
                if len({file.stem for file in fitting}) > 1:
                    raise UsageError(
                        f"both {fitting[0]} and {fitting[-1].name} could label {picture.name}. "
                        f"Call the right one {picture.stem}{fitting[0].suffix}"
                    )
                found[picture] = fitting[0]
    taken = set(found.values())
    return Paired([*map(found.get, pictures)], [file for file in files if file not in taken])


def visible_entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return []


def pair_by_folder(pictures: Sequence[Path], pair: Callable[[list[Path]], Paired]) -> Paired:
    """`pair` gets the pictures of one folder at a time."""
    found: dict[Path, Path | None] = {}
    spare: list[Path] = []
    for group in grouped(pictures, lambda picture: picture.parent):
        paired = pair(group)
        found.update(zip(group, paired.files, strict=True))
        spare += paired.spare
    taken = set(found.values())
    return Paired([found[p] for p in pictures], [f for f in dict.fromkeys(spare) if f not in taken])


def pair_files(
    pictures: Sequence[Path],
    folder: Path,
    files: Iterable[str],
    stem_of: Callable[[str], str] = str,
    mirrored_only: bool = False,
) -> Paired:
    """Each picture's file in `folder`, by name. val/1.jpg takes val/1.txt, not train/1.txt."""
    places: dict[str, set[Path]] = defaultdict(set)
    by_place: dict[Path, list[Path]] = defaultdict(list)
    for name in files:
        place = (folder.absolute() / name).parent
        places[loose(stem_of(PurePosixPath(name).stem))].add(place)
        by_place[place].append(folder / name)

    matches: dict[Path, Counter[Path]] = defaultdict(Counter)
    for picture in pictures:
        fitting = places[loose(stem_of(picture.stem))] or places[loose(picture.name)]
        matches[picture.parent].update(sorted(fitting))
    ranks = {
        own: {
            other: (_shared_depth(own.absolute(), other), count) for other, count in found.items()
        }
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
        chosen[own] = by_place[best[0]]
    return pair_by_folder(
        pictures, lambda group: pair_in_folder(group, chosen.get(group[0].parent, []), stem_of)
    )


def _shared_depth(pictures: Path, labels: Path) -> int:
    """The number of last folders that two paths share: one for a/x/val and a/y/val."""
    if pictures == labels:
        return len(pictures.parts)
    pairs = zip(reversed(pictures.parts), reversed(labels.parts), strict=False)
    same = [loose(ours) == loose(theirs) for ours, theirs in pairs]
    if pictures.parent == labels.parent and pictures.name.lower() == "images":  # as Roboflow has it
        return 1
    return same.index(False) if False in same else len(same)
