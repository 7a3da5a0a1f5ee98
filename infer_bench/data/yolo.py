"""Data sets in Ultralytics' layout: a data.yaml, and a text file of boxes for each picture."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from infer_bench.config.size_limits import SWEEP_FILE_BYTES, read_user_text
from infer_bench.core.errors import UsageError, one_line
from infer_bench.core.task import TaskKind
from infer_bench.data.collection import Annotations
from infer_bench.data.file_pairs import (
    Paired,
    loose,
    pair_by_folder,
    pair_in_folder,
    visible_entries,
)
from infer_bench.data.folders import IMAGE_SUFFIXES, files_of, kind_of
from infer_bench.data.label_files import CENTRE, other_form, tidy_name

_OVERHANG = 0.05  # how far past the picture's edge tools let a point lie
_MOST_CLASSES = 100_000
_SAMPLED = 500  # label files, which show the form of the boxes
CLASS_LIST = "classes.txt"  # as LabelImg and Label Studio keep it among the labels


@dataclass(frozen=True)
class DataYaml:
    val: list[Path]  # folders, lists of pictures, or pictures
    train: list[Path]  # empty unless they exist, and are not `val` again
    classes: tuple[str, ...]
    has_keypoints: bool
    notes: list[str]


def read_data_yaml(file: Path) -> DataYaml:
    try:
        # Everything is read as text, so that a class called `no` or `1.0` keeps its name.
        keys = yaml.load(read_user_text(file, SWEEP_FILE_BYTES), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{file}{line}: {error.problem}. Use plain spaces, and no tabs") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{file} is not YAML ({one_line(error)})") from error
    if not isinstance(keys, dict):
        keys = {}
    val = _texts(keys.get("val") or keys.get("validation") or keys.get("valid"), "val", file)
    if not val:
        raise UsageError(f"{file} names no pictures to evaluate on. Add a line: val: images/val")
    given = "".join(_texts(keys.get("path"), "path", file)[:1])
    root = Path(given).expanduser()
    # Ultralytics takes `path` from a folder in its own settings, so copies of a data set often
    # keep one that leads nowhere.
    roots = [file.parent / root, root, file.parent] if given else [file.parent]
    for root in roots:
        if all(_locate(root, entry).exists() for entry in val):
            break
    else:
        missing = next(path for entry in val if not (path := _locate(roots[0], entry)).exists())
        raise UsageError(f"{file}: `val` leads to {missing}, which does not exist. Check `path`")
    val_paths = [_locate(root, entry) for entry in val]
    train = [_locate(root, entry) for entry in _texts(keys.get("train"), "train", file)]
    notes = []
    if absent := [path for path in train if not path.exists()]:
        notes.append(f"{file}: `train` leads to {absent[0]}, which does not exist")
    if absent or train == val_paths:
        train = []
    return DataYaml(val_paths, train, _class_names(keys, file), "kpt_shape" in keys, notes)


def pictures_in(entries: Sequence[Path]) -> list[Path]:
    found: list[Path] = []
    for entry in entries:
        if entry.suffix.lower() == ".txt":
            found += _listed(entry)
        else:
            kind_of(entry)
            folder, names, _ = files_of(entry, IMAGE_SUFFIXES)
            found += [folder / name for name in names]
    if not found:
        raise UsageError(f"{entries[0]} lists no pictures. Write one path on each line")
    return list(dict.fromkeys(Path(os.path.normpath(file.absolute())) for file in found))


def label_files(pictures: Sequence[Path]) -> Paired:
    """Look in `labels` for a picture that is in `images`, and otherwise beside the picture."""

    def pair(group: list[Path]) -> Paired:
        own = group[0].absolute().parent
        found = Paired([None] * len(group), [])
        for folder in (*_label_folders(own), own):
            if texts := [file for file in visible_entries(folder) if is_label_file(file.name)]:
                more = pair_in_folder(group, texts)
                files = [a or b for a, b in zip(found.files, more.files, strict=True)]
                if folder != own or files != found.files:
                    found = Paired(files, found.spare + more.spare)
        return found

    return pair_by_folder(pictures, pair)


def is_label_file(name: str) -> bool:
    return name.lower().endswith(".txt") and name.lower().rpartition("/")[2] != CLASS_LIST


def _label_folders(pictures: Path) -> Iterator[Path]:
    """Folder names match in any letter case, as they do on Windows and macOS."""
    parts = pictures.parts
    for position in reversed([n for n, part in enumerate(parts) if part.lower() == "images"]):
        folder = Path(*parts[:position])
        for name in ("labels", *parts[position + 1 :]):
            others = [] if (folder / name).is_dir() else visible_entries(folder)
            folder = next(
                (each for each in others if loose(each.name) == loose(name)), folder / name
            )
        yield folder


def boxes(
    files: Sequence[Path | None], classes: tuple[str, ...], has_keypoints: bool = False
) -> Annotations:
    """A picture with no file has no objects."""

    def read(index: int) -> np.ndarray:
        rows = []
        file = files[index]
        text = read_user_text(file) if file else ""
        for number, line in enumerate(text.splitlines(), 1):
            if words := line.partition("#")[0].split():
                try:
                    rows.append(_box(words[:5] if has_keypoints else words, len(classes)))
                except ValueError as error:
                    raise UsageError(f"{file}, line {number}: {error}") from None
        return np.array(rows, "f8").reshape(-1, 6)

    sample = np.vstack([read(n) for n in range(0, len(files), len(files) // _SAMPLED + 1)])
    if form := other_form(sample[:, :4], CENTRE):
        folder = next(file.parent for file in files if file)
        raise UsageError(
            f"{folder}: its boxes reach out of their pictures, but would fit as {form}. "
            f"Write each as a class and {CENTRE}"
        )
    return Annotations(TaskKind.DETECTION, read, classes)


def _box(words: list[str], classes: int) -> list[float]:
    form = "Write `class x y width height`, or a class and a polygon's points, with spaces between"
    numbers = []
    for word in words:
        try:
            numbers.append(float(word))
        except ValueError:
            raise ValueError(f"'{word[:40]}' is not a number. {form}") from None
    label, *values = numbers
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"it has {len(numbers)} numbers. {form}")
    if not label.is_integer() or not 0 <= label < (classes or _MOST_CLASSES):
        last = f" to {classes - 1}, as `names` has them" if classes else ""
        raise ValueError(f"there is no class {words[0]}. Classes are whole numbers from 0{last}")
    for value in values:
        if math.isnan(value) or not -_OVERHANG <= value <= 1 + _OVERHANG:
            raise ValueError(
                f"{value:g} is not between 0 and 1. Divide pixels by the picture's width and height"
            )
    if len(values) > 4:
        across, down = values[::2], values[1::2]
        return [min(across), min(down), max(across), max(down), label, 0]
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError(f"a box cannot have a negative size. {form}")
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, 0]


def _texts(value: object, key: str, file: Path) -> list[str]:
    entries: list[Any] = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(entry, str) for entry in entries):
        raise UsageError(f"{file}: `{key}` must be a path, or a list of paths")
    return [e.replace("\\", "/") for e in entries if e.lower() not in ("", "~", "null", "none")]


def _locate(root: Path, entry: str) -> Path:
    path = root / Path(entry).expanduser()
    # Roboflow writes ../valid/images for a folder that lies beside the file.
    return path if path.exists() else root / entry.removeprefix("../")


def _listed(file: Path) -> list[Path]:
    found = []
    lines = read_user_text(file).splitlines()
    for number, line in enumerate(lines, 1):
        name = line.strip().replace("\\", "/")
        if name and not name.startswith("#"):
            places = (file.parent / name, file.parent.parent / name, Path(name))
            picture = next((place for place in places if place.is_file()), None)
            if not picture:
                raise UsageError(f"{file}, line {number}: {name} does not exist. Check the path")
            found.append(picture)
    return found


def _class_names(keys: dict[str, object], file: Path) -> tuple[str, ...]:
    names, count = keys.get("names") or [], keys.get("nc")
    if isinstance(names, dict):
        if not all(key.isdecimal() and int(key) < _MOST_CLASSES for key in names):
            raise UsageError(f"{file}: `names` must go from number to name, as in `0: person`")
        by_number = {int(key): name for key, name in names.items()}
        names = [by_number.get(number, "") for number in range(max(by_number) + 1)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{file}: `names` must be a list, as in `names: [person, car]`")
    if names and count and str(count) != str(len(names)):
        raise UsageError(f"{file}: `nc` is {count}, but `names` has {len(names)}. Mend one of them")
    return tuple(map(tidy_name, names))
