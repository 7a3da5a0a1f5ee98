"""Boxes in COCO's JSON format."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.config import size_limits
from infer_bench.config.text_files import read_user_text
from infer_bench.core.errors import UsageError
from infer_bench.core.task import TaskKind
from infer_bench.data.collection import Annotations, some_of
from infer_bench.data.label_files import SIDEWAYS, shown_size, tidy_name, turn_needed
from infer_bench.data.tables import Finder

_Entry = dict[str, Any]
_NEEDED = {
    "images": ("id", "file_name"),
    "categories": ("id", "name"),
    "annotations": ("image_id", "category_id", "bbox"),
}


def boxes(file: Path, folder: Path, names: Sequence[str], notes: list[str]) -> Annotations:
    """Classes are in the order of their ids. An unlisted picture has no labels."""
    images, categories, annotations = _sections(file)
    try:
        classes = dict(
            sorted((int(each["id"]), tidy_name(str(each["name"]))) for each in categories)
        )
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{file}: the id of each category must be a whole number") from None
    positions = {str(key): position for position, key in enumerate(classes)}
    objects: dict[str, list[list[float]]] = {_key(image["id"]): [] for image in images}
    if len(objects) < len(images):
        raise UsageError(f"{file}: two images have the same id. Give each its own")
    for position, each in enumerate(annotations):
        try:
            _look_up(objects, each, "image_id", "images").append(_box(each, positions))
        except ValueError as error:
            raise UsageError(f"{_place(file, 'annotations', position, each)}: {error}") from None
    listed = _by_picture(file, images, names, notes)

    def read(index: int) -> np.ndarray | None:
        if index not in listed:
            return None
        image, picture = listed[index], folder / names[index]
        where = f"{file}: the entry of {image['file_name']}"
        given = "width" in image or "height" in image
        try:
            width, height = map(
                float, (image["width"], image["height"]) if given else shown_size(picture)
            )
        except (KeyError, TypeError, ValueError):
            width = height = 0
        if not (0 < width < math.inf and 0 < height < math.inf):
            raise UsageError(f"{where} needs the picture's `width` and `height`, in pixels")
        rows = np.array(objects[_key(image["id"])], "f8").reshape(-1, 6)
        rows[:, :4] /= (width, height, width, height)
        return _upright(rows, turn_needed(picture, width, height, where))

    return Annotations(TaskKind.DETECTION, read, tuple(classes.values()), tuple(classes))


def _sections(file: Path) -> list[list[_Entry]]:
    def without_outlines(entry: _Entry) -> _Entry:  # they are most of the file
        entry.pop("segmentation", None)
        return entry

    try:
        text = read_user_text(file, size_limits.TEXT_FILE_BYTES)
        content = json.loads(text, object_hook=without_outlines)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{file}, line {error.lineno}, column {error.colno}: {error.msg}. Mend the JSON there"
        ) from None
    for section, keys in _NEEDED.items():
        if not isinstance(content, dict) or not isinstance(content.get(section), list):
            raise UsageError(
                f"{file} has no list `{section}`. Give COCO's format for object detection, as in "
                "instances_val2017.json"
            )
        for position, entry in enumerate(content[section]):
            for key in keys:
                if not isinstance(entry, dict) or entry.get(key) is None:
                    raise UsageError(f"{_place(file, section, position, entry)}: it has no `{key}`")
    return [content[section] for section in _NEEDED]


def _place(file: Path, section: str, position: int, entry: object) -> str:
    """Such files are mostly one long line, so the entry's id says more than a line would."""
    known_as = f" (id {entry['id']})" if isinstance(entry, dict) and "id" in entry else ""
    return f"{file}, entry {position + 1} of `{section}`{known_as}"


def _key(value: object) -> str:
    """Tools write the same id as 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _look_up(table: dict[str, Any], entry: _Entry, key: str, section: str) -> Any:
    if _key(entry[key]) not in table:
        raise ValueError(f"its {key}, {entry[key]}, is not among `{section}`. Add it there")
    return table[_key(entry[key])]


def _box(entry: _Entry, positions: dict[str, int]) -> list[float]:
    try:
        x, y, width, height = map(float, entry["bbox"])
    except (TypeError, ValueError):
        x = y = width = height = math.nan
    if not math.isfinite(x + y + width + height) or min(width, height) < 0:
        raise ValueError(f"its bbox is {entry['bbox']}. Write [x, y, width, height], in pixels")
    crowd = _key(entry.get("iscrowd")).lower() in ("1", "true")
    return [
        x,
        y,
        x + width,
        y + height,
        _look_up(positions, entry, "category_id", "categories"),
        crowd,
    ]


def _by_picture(
    file: Path, images: list[_Entry], names: Sequence[str], notes: list[str]
) -> dict[int, _Entry]:
    finder = Finder(names)
    found: dict[int | None, list[_Entry]] = defaultdict(list)
    for image in images:
        found[finder.find(str(image["file_name"]).strip())].append(image)
    absent = [str(image["file_name"]) for image in found.pop(-1, [])]
    if not found:
        raise UsageError(
            f"{file} names none of the pictures in --data (it has {some_of(absent, 2) or 'none'})"
        )
    for index, entries in found.items():
        if index is None or len(entries) > 1:
            raise UsageError(
                f"{file}: several pictures are called '{entries[0]['file_name']}'. "
                "Give each one's path inside the data folder as its `file_name`"
            )
    if absent:
        notes.append(
            f"{file}: {len(absent)} of its pictures are not in the data ({some_of(absent)})"
        )
    return {index: entries[0] for index, entries in found.items() if index is not None}


def _upright(rows: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in SIDEWAYS:
        rows[:, :4] = rows[:, [1, 0, 3, 2]]
    if orientation in (6, 7):
        rows[:, [0, 2]] = 1 - rows[:, [2, 0]]
    if orientation in (7, 8):
        rows[:, [1, 3]] = 1 - rows[:, [3, 1]]
    return rows
