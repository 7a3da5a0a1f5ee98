"""The pictures that `--data` or `--calib` names, with their boxes or masks."""

import os
from dataclasses import replace
from pathlib import Path

from infer_bench.core.errors import UsageError
from infer_bench.data import coco, masks, yolo
from infer_bench.data.class_lists import read_classes
from infer_bench.data.collection import Annotations, Collection, some_of
from infer_bench.data.folders import IMAGE_SUFFIXES, files_of, is_annotations, is_yaml, walk
from infer_bench.data.images import image_files
from infer_bench.data.label_files import pair_files

_CLASS_LIST = "classes.txt"  # as LabelImg and Label Studio keep it among the labels


def open_pictures(
    path: Path, labels: Path | None, training: bool, apart: bool, within: str = ""
) -> Collection:
    """`training` asks for a data.yaml's `train`. `apart`: `labels` is for other pictures."""
    described = yolo.read_data_yaml(path) if is_yaml(path) else None
    if described:
        files = yolo.pictures_in((training and described.train) or described.val)
        folder = Path(os.path.commonpath([file.parent for file in files]))
        names, notes = [file.relative_to(folder).as_posix() for file in files], described.notes
    else:
        folder, names, broken = files_of(path, IMAGE_SUFFIXES, within)
        notes = [f"{path}: {len(broken)} links lead nowhere ({some_of(broken)})"] if broken else []
    labels = labels if labels and is_annotations(labels) else None
    left_out = masks.among(folder, names) | _inside(labels, folder, names)
    if left_out and not labels:
        notes.append(
            f"{len(left_out)} masks beside the pictures were left out "
            f"({some_of(sorted(left_out), 2)}). To score them, give their folder as --labels"
        )
    collection = image_files(folder, [name for name in names if name not in left_out])
    collection.notes += notes
    pictures = [folder / name for name in collection.names]
    if labels and labels.is_dir():
        collection.annotations = _from_folder(labels, pictures, described, apart)
    elif labels and not apart:
        collection.annotations = coco.boxes(labels, folder, collection.names, collection.notes)
    elif described and not labels:
        collection.annotations = _described(path, described, pictures, apart)
    elif (
        not labels and (file := yolo.label_file(pictures[0])) and file.parent != pictures[0].parent
    ):
        collection.notes.append(f"to score against the boxes in {file.parent}, give it as --labels")
    # `images`, left alone once `masks` is gone, is no class.
    if labels or described or (left_out and len(set(collection.labels or ())) < 2):
        collection.labels = None
    return collection


def _inside(labels: Path | None, folder: Path, names: list[str]) -> set[str]:
    """The files in a --labels folder that lies within the pictures' own."""
    if not labels or folder.resolve() not in labels.resolve().parents:
        return set()
    start = labels.resolve().relative_to(folder.resolve()).as_posix() + "/"
    inside = {name for name in names if name.startswith(start)}
    return inside if len(inside) < len(names) else set()


def _place(file: Path) -> Path:
    """Not where its own link leads: a cache links equal files to one."""
    return file.parent.resolve() / file.name


def _described(
    file: Path, described: yolo.DataYaml, pictures: list[Path], apart: bool
) -> Annotations | None:
    files = [yolo.label_file(picture) for picture in pictures]
    if any(files):
        return yolo.boxes(files, described.classes, described.has_keypoints)
    if apart:
        return None
    raise UsageError(
        f"{file}: no picture has a label file. For images/val/{pictures[0].name} it is "
        f"labels/val/{pictures[0].stem}.txt. If they are elsewhere, give --labels"
    )


def _from_folder(
    folder: Path, pictures: list[Path], described: yolo.DataYaml | None, apart: bool
) -> Annotations | None:
    names, own = list(walk(folder)), set(map(_place, pictures))
    texts = [name for name in names if name.lower().endswith(".txt")]
    drawn = [
        name
        for name in names
        if name.lower().endswith(masks.SUFFIXES) and _place(folder / name) not in own
    ]
    box_files = pair_files(pictures, folder, texts, mirrored_only=apart)
    mask_files = pair_files(pictures, folder, drawn, masks.picture_stem, apart)
    if any(box_files) and any(mask_files):
        raise UsageError(f"--labels {folder} holds both boxes and masks. Give the folder of one")
    if any(mask_files):
        found = masks.masks(pictures, mask_files)
        return replace(found, classes=described.classes) if described else found
    if any(box_files) and described:
        return yolo.boxes(box_files, described.classes, described.has_keypoints)
    if any(box_files):
        listed = folder / _CLASS_LIST
        has_names = listed.is_file() and listed.read_bytes().strip()
        return yolo.boxes(box_files, tuple(read_classes(listed)) if has_names else ())
    if apart:
        return None
    stem = pictures[0].stem
    raise UsageError(
        f"--labels {folder} has no file for any picture. For {pictures[0].name}, it should hold "
        f"{stem}.txt (YOLO boxes) or {stem}.png (a mask)"
    )
