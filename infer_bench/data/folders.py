"""Tells what a `--data` path holds. It is light, so the coordinator can ask before any work."""

import os
import posixpath
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from infer_bench.core.errors import InferBenchError, UsageError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".heic", ".heif", ".avif"),
)
ARRAY_SUFFIXES = (".npy", ".npz")
TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
_SIDECAR_SUFFIXES = (
    *(".txt", ".json", ".xml", ".yaml", ".yml", ".md", ".cache", ".db", ".ini", ".dvc", ".xmp"),
    *TEXT_SUFFIXES,
)
_SPLITS = {
    "train": r"(\w+_)?train(ing)?([_ -]?(set|data|images|\d{4}))?",
    "val": r"(\w+_)?(val|valid|validation|dev)([_ -]?(set|data|images|\d{4}))?",
    "test": r"(\w+_)?test(ing)?([_ -]?(set|data|images|\d{4}))?",
}
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "__pycache__")


def walk(folder: Path) -> Iterator[str]:
    """Relative paths of the files that are not hidden, in a fixed order. Links are followed."""

    def refuse(error: OSError) -> None:  # else a whole class would go missing unseen
        raise UsageError(f"{error.filename}: {error.strerror}. Make that folder readable")

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        inside = Path(parent).relative_to(folder)
        shown = (
            name for name in folders if not name.startswith(".") and name not in _SYSTEM_FOLDERS
        )
        folders[:] = sorted(name for name in shown if not _is_link_cycle(folder, inside / name))
        for name in sorted(files):
            if not name.startswith("."):
                yield (inside / name).as_posix()


def _is_link_cycle(root: Path, inside: Path) -> bool:
    if not (root / inside).is_symlink():
        return False
    target = (root / inside).resolve()
    return any((root / above).resolve().is_relative_to(target) for above in inside.parents)


def shared_prefix(names: list[str]) -> str:
    """The folders that all these files are in, such as `set/val/`. It may be empty."""
    return posixpath.join(posixpath.commonpath(list({*map(posixpath.dirname, names)})), "")


def split_named(name: str) -> str | None:
    """The split that a folder's name means, such as `val` for `Validation` or `val2017`."""
    return next((s for s, names in _SPLITS.items() if re.fullmatch(names, name.lower())), None)


def splits_of(path: Path, kind: str) -> dict[str, str]:
    """The prefix of each split's paths. A folder with more in it has none: `train` is a class."""
    if not path.is_dir() or kind == "mnist":
        return {}
    suffixes = IMAGE_SUFFIXES if kind == "images" else ARRAY_SUFFIXES
    names = [name for name in walk(path) if name.lower().endswith(suffixes)]
    start = len(shared_prefix(names))
    found: dict[str, str] = {}
    for name in names:
        first, slash, _ = name[start:].partition("/")
        if kind == "images" and not slash:  # such as a preview beside the folders
            continue
        if not (split := split_named(first if slash else first.rpartition(".")[0])):
            return {}
        found.setdefault(split, name[:start] + first + slash)
    return found if len(found) > 1 else {}


def needs_a_tokenizer(flag: str, path: Path) -> UsageError:
    return UsageError(
        f"{flag} {path} is read as texts, which need a model with a tokenizer (--model hf:ID). "
        "If it lists pictures, give it as --labels, and their folder as --data"
    )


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
    """Whether `--labels` names boxes or masks, and not a table of classes."""
    return bool(labels and (labels.is_dir() or labels.suffix.lower() == ".json"))


def kind_of(path: Path, flag: str = "--data") -> str:
    """Return `images`, `texts`, `arrays` or `mnist`."""
    wanted = (
        "Give a folder of images or of MNIST files, a data.yaml, a .npy or .npz file, "
        "or one .csv or .jsonl file of texts"
    )
    if not path.exists():
        raise UsageError(f"{flag} {path}: no such file or folder. {wanted}")
    if is_yaml(path):
        return "images"
    if not path.is_dir() and is_annotations(path):
        raise UsageError(
            f"{flag} {path}: give COCO's JSON as --labels, and its pictures as {flag}. "
            "Texts go in a .jsonl file, one object a line"
        )
    if not path.is_dir() and path.suffix.lower() in TEXT_SUFFIXES:
        return "texts"
    if path.is_dir() and not os.access(path, os.R_OK | os.X_OK):
        raise UsageError(f"{flag} {path}: permission denied. Make the folder readable")
    if path.is_dir() and (mnist_files(path, "t10k") or mnist_files(path, "train")):
        return "mnist"
    kind = archive = None
    for name in walk(path) if path.is_dir() else [path.name]:
        if name.lower().endswith(IMAGE_SUFFIXES):
            return "images"
        if name.lower().endswith(ARRAY_SUFFIXES):
            kind = "arrays"
        elif name.lower().endswith(_ARCHIVE_SUFFIXES):
            archive = posixpath.basename(name)
    if archive and not kind:
        raise UsageError(f"{flag} {path}: {archive} is an archive. Unpack it, and give the folder")
    if not kind:
        raise UsageError(f"{flag} {path}: it holds no images or arrays. {wanted}")
    return kind


def files_of(
    path: Path, suffixes: tuple[str, ...], within: str = ""
) -> tuple[Path, list[str], list[str]]:
    """The folder, its files of these kinds, and its broken links. Their paths begin `within`."""
    if not path.is_dir():
        return path.parent, [path.name], []
    found, broken = [], []
    for name in (name for name in walk(path) if name.startswith(within)):
        if not os.path.exists(path / name):  # noqa: PTH110  (Path's raises on a loop)
            broken.append(name)
        elif name.lower().endswith(suffixes) and (path / name).is_file():
            found.append(name)
    if not found:
        raise UsageError(f"{path}: its files are links that lead nowhere. Fetch what they link to")
    return path, found, broken


def unknown_files(path: Path, within: str = "") -> list[str]:
    """The files among a folder's pictures that may be pictures of a type that is not read."""
    names = [name for name in walk(path) if name.startswith(within)] if path.is_dir() else []
    places = {posixpath.dirname(name) for name in names if name.lower().endswith(IMAGE_SUFFIXES)}
    return [
        name
        for name in names
        if not name.lower().endswith(IMAGE_SUFFIXES + _SIDECAR_SUFFIXES)
        and ("/" in name or "" in places)
        and os.path.exists(path / name)  # noqa: PTH110  (a broken link has a note of its own)
    ]


def shipped_file(package: str, name: str) -> Path:
    """Find a package's file without importing the package, which would take seconds."""
    spec = find_spec(package)
    if not spec or not spec.origin:
        raise InferBenchError(f"{package}, which has the sample data, is missing. Give --data")
    return Path(spec.origin).parent / name
