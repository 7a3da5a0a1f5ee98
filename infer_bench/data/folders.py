"""What a `--data` path holds. Light enough for the coordinator to ask before any work."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from infer_bench.core.errors import UsageError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".heic", ".heif", ".avif"),
)
ARRAY_SUFFIXES = (".npy", ".npz")
_LITTER = ("__MACOSX", "@eaDir", "__pycache__")


def walk(folder: Path) -> Iterator[str]:
    """Relative paths of the files that are not hidden, in a fixed order. Links are not entered."""

    def refuse(error: OSError) -> None:  # else a whole class would go missing unseen
        raise UsageError(f"{error.filename}: {error.strerror}. Make that folder readable")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        inside = Path(parent).relative_to(folder)
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in _LITTER)
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in sorted(files + links):
            if not name.startswith("."):
                yield (inside / name).as_posix()


def mnist_files(folder: Path, part: str) -> tuple[Path, Path] | None:
    """The images and labels of `train` or `t10k`, packed or not, also as torchvision keeps them."""
    places = (place for place in (folder, folder / "raw", folder / "MNIST/raw") if place.is_dir())
    found = {}
    for place in places:
        for file in sorted(place.glob("*[uU][bB][yY][tT][eE]*")):
            named = re.fullmatch(rf"{part}-(images|labels)[-.]idx\d-ubyte(\.gz)?", file.name, re.I)
            if named and file.is_file():
                found[named[1].lower()] = file
    if len(found) == 1:
        missing = ({"images", "labels"} - set(found)).pop()
        raise UsageError(f"{folder}: MNIST's {part}-{missing} file is missing. Put it there too")
    return (found["images"], found["labels"]) if found else None


def is_yaml(path: Path | None) -> bool:
    return bool(path and path.suffix.lower() in (".yaml", ".yml") and not path.is_dir())


def is_annotations(labels: Path | None) -> bool:
    """Boxes or masks, and not a table of classes."""
    return bool(labels and (labels.is_dir() or labels.suffix.lower() == ".json"))


def kind_of(path: Path, flag: str = "--data") -> str:
    """`images`, `arrays` or `mnist`."""
    wanted = "Give a folder of images or of MNIST files, a data.yaml, or a .npy or .npz file"
    if not path.exists():
        raise UsageError(f"{flag} {path}: no such file or folder. {wanted}")
    if is_yaml(path):
        return "images"
    if not path.is_dir() and is_annotations(path):
        raise UsageError(f"{flag} {path}: give COCO's JSON as --labels, and its pictures as {flag}")
    if path.is_dir() and not os.access(path, os.R_OK | os.X_OK):
        raise UsageError(f"{flag} {path}: permission denied. Make the folder readable")
    if path.is_dir() and (mnist_files(path, "t10k") or mnist_files(path, "train")):
        return "mnist"
    kind = None
    for name in walk(path) if path.is_dir() else [path.name]:
        if name.lower().endswith(IMAGE_SUFFIXES):
            return "images"
        if name.lower().endswith(ARRAY_SUFFIXES):
            kind = "arrays"
    if not kind:
        links = path.is_dir() and any(entry.is_symlink() for entry in path.iterdir())
        hint = "Links to folders are not followed: copy them in (cp -rL)" if links else wanted
        raise UsageError(f"{flag} {path}: it holds no images or arrays. {hint}")
    return kind


def files_of(path: Path, suffixes: tuple[str, ...]) -> tuple[Path, list[str], list[str]]:
    """The folder, its files of these kinds, and the links that lead out of it, left unread."""
    if not path.is_dir():
        return path.parent, [path.name], []
    inside, outside, root = [], [], path.resolve()
    for name in walk(path):
        file, wanted = path / name, name.lower().endswith(suffixes)
        if file.is_symlink() and not Path(os.path.realpath(file)).is_relative_to(root):
            if wanted or file.is_dir():
                outside.append(name)
        elif wanted and (file.is_file() or file.is_symlink()):
            inside.append(name)
    if not inside:
        raise UsageError(
            f"{path}: its files are links that lead out of the folder, and those are not read. "
            "Copy the files in (cp -rL), or make hard links"
        )
    return path, inside, outside
