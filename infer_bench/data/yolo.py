"""Data sets in Ultralytics' layout: a data.yaml, and the label file of each picture."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from infer_bench.config.size_limits import SWEEP_FILE_BYTES, read_user_text
from infer_bench.core.errors import UsageError, one_line
from infer_bench.data.file_pairs import (
    Paired,
    loose,
    pair_by_folder,
    pair_in_folder,
    visible_entries,
)
from infer_bench.data.folders import IMAGE_SUFFIXES, files_of, kind_of
from infer_bench.data.instances import usual_sigmas
from infer_bench.data.label_files import tidy_name
from infer_bench.data.yolo_labels import MOST_CLASSES, Keypoints

_NULLS = ("", "~", "null", "none")
CLASS_LIST = "classes.txt"  # as LabelImg and Label Studio keep it among the labels


@dataclass(frozen=True)
class DataYaml:
    val: list[Path]  # folders, lists of pictures, or pictures
    train: list[Path]  # empty unless they exist, and are not `val` again
    classes: tuple[str, ...]
    keypoints: Keypoints | None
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
    keys = keys if isinstance(keys, dict) else {}
    keys = {key: value for key, value in keys.items() if str(value).lower() not in _NULLS}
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
    return DataYaml(val_paths, train, _class_names(keys, file), _keypoints(keys, file), notes)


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


def _texts(value: object, key: str, file: Path) -> list[str]:
    entries: list[Any] = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(entry, str) for entry in entries):
        raise UsageError(f"{file}: `{key}` must be a path, or a list of paths")
    return [e.replace("\\", "/") for e in entries if e.lower() not in _NULLS]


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
        if not all(key.isdecimal() and int(key) < MOST_CLASSES for key in names):
            raise UsageError(f"{file}: `names` must go from number to name, as in `0: person`")
        by_number = {int(key): name for key, name in names.items()}
        names = [by_number.get(number, "") for number in range(max(by_number) + 1)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{file}: `names` must be a list, as in `names: [person, car]`")
    if names and count and str(count) != str(len(names)):
        raise UsageError(f"{file}: `nc` is {count}, but `names` has {len(names)}. Mend one of them")
    return tuple(map(tidy_name, names))


def _keypoints(keys: dict[str, Any], file: Path) -> Keypoints | None:
    if "kpt_shape" not in keys:
        return None
    try:
        count, _ = map(int, keys["kpt_shape"])
        if not 0 < count < MOST_CLASSES:
            raise ValueError
        sigmas = tuple(np.ravel(keys.get("kpt_oks_sigmas") or usual_sigmas(count)).astype(float))
        if len(sigmas) != count or not all(sigma > 0 for sigma in sigmas):
            raise ValueError
    except (ValueError, TypeError):
        raise UsageError(
            f"{file}: write `kpt_shape` as in [17, 3], and any `kpt_oks_sigmas` as a list with a "
            "positive number for each keypoint"
        ) from None
    return Keypoints(count, tuple(map(float, sigmas)))
