"""Boxes, outlines and keypoints in COCO's JSON format."""

import contextlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.config.size_limits import read_user_text
from infer_bench.core.errors import UsageError
from infer_bench.core.task import MASK_MAP, POSE_MAP, TaskKind
from infer_bench.data.collection import Annotations, some_of
from infer_bench.data.file_columns import Finder
from infer_bench.data.instances import AREA_IN_A_BOX, Instances, Outline, Size, Wanted, usual_sigmas
from infer_bench.data.label_files import (
    CORNER,
    SIDEWAYS,
    other_form,
    reach_out,
    shown_size,
    tidy_name,
    turn_needed,
)
from infer_bench.standalone import picture_input

_Entry = dict[str, Any]
_ENOUGH_BOXES, _FEW_OUTSIDE = 20, 0.05
_FARTHEST = 10  # that a polygon may reach, in pictures. Drawing it takes memory by its length
_NEEDED = {
    "images": ("id", "file_name"),
    "categories": ("id", "name"),
    "annotations": ("image_id", "category_id", "bbox"),
}


def boxes(
    file: Path, folder: Path, names: Sequence[str], notes: list[str], wanted: Wanted
) -> Annotations:
    """Classes are in the order of their ids. An unlisted picture has no labels."""
    images, categories, annotations = _sections(file, wanted.metric == MASK_MAP)
    try:
        classes = dict(
            sorted((int(each["id"]), tidy_name(str(each["name"]))) for each in categories)
        )
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{file}: the id of each category must be a whole number") from None
    if len(classes) < len({(_key(each["id"]), str(each["name"])) for each in categories}):
        raise UsageError(f"{file}: two categories have the same id. Give each its own")
    positions = {str(key): position for position, key in enumerate(classes)}
    # A repeated entry counts once, as it does in pycocotools.
    images = [*{(_key(image["id"]), str(image["file_name"])): image for image in images}.values()]
    objects: dict[str, list[list[float]]] = {_key(image["id"]): [] for image in images}
    entries = defaultdict(list)
    if len(objects) < len(images):
        raise UsageError(f"{file}: two images have the same id. Give each its own")
    for position, each in enumerate(annotations):
        try:
            _look_up(objects, each, "image_id", "images").append(_box(each, positions))
        except ValueError as error:
            raise UsageError(f"{_place(file, 'annotations', position, each)}: {error}") from None
        entries[_key(each["image_id"])].append((position, each))
    listed = _by_picture(file, images, names, notes)
    sizes = {index: _size(file, image, folder / names[index]) for index, image in listed.items()}
    pixels = {index: np.reshape(objects[_key(listed[index]["id"])], (-1, 6)) for index in listed}
    shares = {index: rows / (*sizes[index] * 2, 1, 1) for index, rows in pixels.items()}

    def turn(index: int) -> int:
        return turn_needed(folder / names[index], *sizes[index], _entry_of(file, listed[index]))

    for index in (index for index, rows in shares.items() if reach_out(rows[:, :4]).any()):
        turn(index)  # a wrong size is named before the boxes are blamed
    in_pixels, in_shares = (np.vstack([*each.values()])[:, :4] for each in (pixels, shares))
    _check_form(file, in_pixels, in_shares, notes)

    def read(index: int) -> np.ndarray | None:
        return _upright(shares[index].copy(), turn(index)) if index in listed else None

    def read_each(reader: Callable[[_Entry, Size, int], Any], index: int) -> list[Any]:
        found, size = [], (round(sizes[index][0]), round(sizes[index][1]))
        own, orientation = entries[_key(listed[index]["id"])], turn(index)
        for position, each in own:
            try:
                found.append(reader(each, size, orientation))
            except ValueError as error:
                place = _place(file, "annotations", position, each)
                raise UsageError(f"{place}: {error}, or give --metric map for boxes") from None
        return found

    instances = None
    if wanted.metric == MASK_MAP and any(each.get("segmentation") for each in annotations):
        instances = Instances(MASK_MAP, partial(read_each, _outline))
    elif wanted.metric == POSE_MAP and (count := _keypoint_count(annotations)):
        reader = partial(read_each, partial(_keypoints, count))
        instances = Instances(POSE_MAP, reader, usual_sigmas(count))
    named, ids = tuple(classes.values()), tuple(classes)
    return Annotations(TaskKind.DETECTION, read, named, ids, instances=instances)


def _outline(entry: _Entry, size: Size, turn: int) -> Outline:
    given: Any = entry.get("segmentation")
    with contextlib.suppress(TypeError, ValueError, KeyError):
        if isinstance(given, dict):
            (height, width), counts = map(int, given["size"]), given["counts"]
            fits = isinstance(counts, str) or (min(counts) >= 0 and sum(counts) == height * width)
            picture_input.check_size((width, height))
            if fits and min(height, width) > 0:
                return Outline({"size": [height, width], "counts": counts}, size, turn)
        elif polygons := [np.array(each, "f8") for each in given if len(each) >= 6]:
            near = all(np.abs(each).max() <= _FARTHEST * max(size) for each in polygons)
            if near and not any(len(each) % 2 or each.ndim > 1 for each in polygons):
                return Outline([each.tolist() for each in polygons], size, turn)
    raise ValueError("its `segmentation` is no list of polygons, and no run lengths. Mend it")


def _keypoint_count(annotations: list[_Entry]) -> int:
    given = (each.get("keypoints") for each in annotations)
    return max((len(each) // 3 for each in given if isinstance(each, list)), default=0)


def _keypoints(count: int, entry: _Entry, size: Size, turn: int) -> list[float]:
    try:
        points = np.array(entry.get("keypoints") or [0] * 3 * count, "f8").reshape(count, 3)
        width, height = map(float, entry["bbox"][2:])
        area = float(entry.get("area") or AREA_IN_A_BOX * width * height)
    except (TypeError, ValueError):
        raise ValueError(f"it needs x, y and visibility for {count} `keypoints`. Mend it") from None
    points[:, :2] = _upright(np.tile(points[:, :2] / size, 2), turn)[:, :2]
    return [area / (size[0] * size[1]), *points.ravel().tolist()]


def _entry_of(file: Path, image: _Entry) -> str:
    return f"{file}: the entry of {image['file_name']}"


def _size(file: Path, image: _Entry, picture: Path) -> tuple[float, float]:
    given = image.get("width") or image.get("height")  # tools that do not know write null or 0
    try:
        width, height = map(
            float, (image["width"], image["height"]) if given else shown_size(picture)
        )
    except (KeyError, TypeError, ValueError):
        width = height = 0
    if not (0 < width < math.inf and 0 < height < math.inf):
        raise UsageError(
            f"{_entry_of(file, image)} needs the picture's `width` and `height`, in pixels"
        )
    return width, height


def _check_form(file: Path, pixels: np.ndarray, shares: np.ndarray, notes: list[str]) -> None:
    """Refuse boxes that are written in another form, since a sound model would miss them."""
    write = "Write each bbox as [x, y, width, height], in pixels"
    if form := other_form(shares, CORNER):
        raise UsageError(
            f"{file}: its boxes reach out of their pictures, but would fit as {form}. {write}"
        )
    if len(pixels) >= _ENOUGH_BOXES and 90 < pixels.max() <= 101 and shares.max() < 0.5:
        raise UsageError(f"{file}: no box reaches past 100, so they seem to be per cent. {write}")
    outside = int(((shares[:, :2] >= 1) | (shares[:, 2:] <= 0)).any(1).sum())
    if outside > max(1, _FEW_OUTSIDE * len(shares)):
        raise UsageError(
            f"{file}: {outside} of {len(shares)} boxes lie outside their pictures. {write} of the "
            "`width` and `height` that its image has"
        )
    if count := int(reach_out(shares).sum()):
        notes.append(f"{file}: {count} of {len(shares)} boxes reach out of their pictures")


def _sections(file: Path, with_outlines: bool) -> list[list[_Entry]]:
    def without_outlines(entry: _Entry) -> _Entry:  # they are most of the file
        entry.pop("segmentation", None)
        return entry

    try:
        text = read_user_text(file)
        content = json.loads(text, object_hook=None if with_outlines else without_outlines)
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
    if 0 < min(width, height) < 1 and max(x, y, width, height) <= 1:
        raise ValueError(
            f"its bbox is {entry['bbox']}, which is in shares of the picture and not in pixels. "
            "Multiply it by the picture's width and height"
        )
    crowd = _key(entry.get("iscrowd")).lower() in ("1", "true")
    category = _look_up(positions, entry, "category_id", "categories")
    return [x, y, x + width, y + height, category, crowd]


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
