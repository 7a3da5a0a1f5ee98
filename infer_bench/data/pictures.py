"""The pictures that `--data` or `--calib` names, with their boxes or masks."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from infer_bench.core.errors import UsageError
from infer_bench.data import coco, masks, yolo, yolo_labels
from infer_bench.data.class_lists import read_classes
from infer_bench.data.collection import Annotations, Collection, some_of
from infer_bench.data.file_pairs import Paired, pair_files
from infer_bench.data.folders import (
    IMAGE_SUFFIXES,
    files_of,
    is_annotations,
    is_yaml,
    unknown_files,
    walk,
)
from infer_bench.data.images import image_files
from infer_bench.data.instances import Wanted

_FEW_UNPAIRED = 0.05  # this share may be unpaired, or two, as in Ultralytics' own coco128


def open_pictures(
    path: Path, labels: Path | None, training: bool, apart: bool, within: str, wanted: Wanted
) -> Collection:
    """`training` asks for a data.yaml's `train`. With `apart`, `labels` is for other pictures."""
    described = yolo.read_data_yaml(path) if is_yaml(path) else None
    if described:
        files = yolo.pictures_in((training and described.train) or described.val)
        folder = Path(os.path.commonpath([file.parent for file in files]))
        names, notes = [file.relative_to(folder).as_posix() for file in files], described.notes
    else:
        folder, names, broken = files_of(path, IMAGE_SUFFIXES, within)
        notes = [f"{path}: {len(broken)} links lead nowhere ({some_of(broken)})"] if broken else []
        if unknown := unknown_files(path, within):
            notes.append(
                f"{path}: {len(unknown)} files are of no type of picture that is read, and were "
                f"left out ({some_of(unknown, 3)})"
            )
    labels = labels if labels and is_annotations(labels) else None
    left_out = masks.among(folder, names) | _label_files_inside(labels, folder, names)
    if left_out and not labels:
        notes.append(
            f"{len(left_out)} masks beside the pictures were left out "
            f"({some_of(sorted(left_out), 2)}). To score them, give their folder as --labels"
        )
    collection = image_files(folder, [name for name in names if name not in left_out])
    collection.notes += notes
    pictures = [folder / name for name in collection.names]
    on_labels = [] if apart else collection.notes
    if labels and labels.is_dir():
        collection.annotations = _from_folder(labels, pictures, described, apart, on_labels, wanted)
    elif labels and not apart:
        collection.annotations = coco.boxes(labels, folder, collection.names, on_labels, wanted)
    elif described and not labels:
        collection.annotations = _described(path, described, pictures, apart, on_labels, wanted)
    elif not labels and (place := _boxes_nearby(pictures)):
        collection.notes.append(f"to score against the boxes in {place}, give it as --labels")
    # `images`, left alone once `masks` is gone, is no class.
    if labels or described or (left_out and len(set(collection.labels or ())) < 2):
        collection.labels = None
    return collection


def _boxes_nearby(pictures: list[Path]) -> Path | None:
    own = pictures[0].parent
    with contextlib.suppress(UsageError):  # they were not asked for
        files = yolo.label_files([each for each in pictures if each.parent == own]).files
        return next((f.parent for f in files if f and f.parent != own.absolute()), None)
    return None


def _label_files_inside(labels: Path | None, folder: Path, names: list[str]) -> set[str]:
    if not labels or folder.resolve() not in labels.resolve().parents:
        return set()
    start = labels.resolve().relative_to(folder.resolve()).as_posix() + "/"
    inside = {name for name in names if name.startswith(start)}
    return inside if len(inside) < len(names) else set()


def _place(file: Path) -> Path:
    """Resolve the folder and not the file itself, since a cache links equal files to one."""
    return file.parent.resolve() / file.name


def _described(
    file: Path,
    described: yolo.DataYaml,
    pictures: list[Path],
    apart: bool,
    notes: list[str],
    wanted: Wanted,
) -> Annotations | None:
    paired = yolo.label_files(pictures)
    if any(paired.files):
        notes += [] if apart else _unpaired_notes(paired, pictures)
        return yolo_labels.boxes(
            paired.files, described.classes, described.keypoints, wanted, apart
        )
    if apart:
        return None
    raise UsageError(
        f"{file}: no picture has a label file. For images/val/{pictures[0].name} it is "
        f"labels/val/{pictures[0].stem}.txt. If they are elsewhere, give --labels"
    )


def _unpaired_notes(paired: Paired, pictures: list[Path]) -> list[str]:
    """A picture whose file was missed would count against every box that is found on it."""
    bare = [picture.name for picture, file in zip(pictures, paired.files, strict=True) if not file]
    notes = _spare_file_notes(paired, "label files")
    if bare:
        notes.append(
            f"{len(bare)} pictures have no label file, and so count as having no objects "
            f"({some_of(bare, 3)})"
        )
    if min(len(bare), len(paired.spare)) > max(2, _FEW_UNPAIRED * len(pictures)):
        raise UsageError(
            f"{', while '.join(notes)}. Name each label file after its picture, or remove it"
        )
    return notes


def _spare_file_notes(paired: Paired, what: str) -> list[str]:
    if not paired.spare:
        return []
    names = some_of([file.name for file in paired.spare], 3)
    place = "/".join(paired.spare[0].parent.parts[-2:])
    return [f"{len(paired.spare)} {what} in {place} belong to no picture ({names})"]


def _from_folder(
    folder: Path,
    pictures: list[Path],
    described: yolo.DataYaml | None,
    apart: bool,
    notes: list[str],
    wanted: Wanted,
) -> Annotations | None:
    names, own = list(walk(folder)), set(map(_place, pictures))
    drawn = [
        name
        for name in names
        if name.lower().endswith(masks.SUFFIXES) and _place(folder / name) not in own
    ]
    boxed = pair_files(pictures, folder, filter(yolo.is_label_file, names), mirrored_only=apart)
    masked = pair_files(pictures, folder, drawn, masks.picture_stem, apart)
    if any(boxed.files) and any(masked.files):
        raise UsageError(f"--labels {folder} holds both boxes and masks. Give the folder of one")
    if any(masked.files):
        notes += _spare_file_notes(masked, "masks")
        found = masks.masks(pictures, masked.files)
        return replace(found, classes=described.classes) if described else found
    if any(boxed.files):
        notes += [] if apart else _unpaired_notes(boxed, pictures)
        if described:
            return yolo_labels.boxes(
                boxed.files, described.classes, described.keypoints, wanted, apart
            )
        listed = next((folder / name for name in names if name.lower() == yolo.CLASS_LIST), None)
        classes = read_classes(listed) if listed and listed.read_bytes().strip() else ()
        return yolo_labels.boxes(boxed.files, tuple(classes), None, wanted, apart)
    if apart:
        return None
    stem = pictures[0].stem
    raise UsageError(
        f"--labels {folder} has no file for any picture. For {pictures[0].name}, it should hold "
        f"{stem}.txt (YOLO boxes) or {stem}.png (a mask)"
    )
