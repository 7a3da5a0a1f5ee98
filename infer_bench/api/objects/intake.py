"""Turns `data`, `calib`, `labels` and `classes` into paths, and finds example inputs in them."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.api.objects import class_names, spooling
from infer_bench.api.objects.samples import FIRST, Forward
from infer_bench.api.objects.sources import Source, is_torch
from infer_bench.api.objects.spooling import Spooled, Spooler
from infer_bench.api.objects.values import as_array, is_picture
from infer_bench.config.flags import PREPROCESS_FLAGS
from infer_bench.core.errors import UsageError, one_line
from infer_bench.data.class_lists import DATASET_CLASSES_FILE, read_classes
from infer_bench.data.collection import some_of
from infer_bench.data.inputs import MOST_FOR_CALIBRATION
from infer_bench.reporting.progress import Progress
from infer_bench.store.cache import Cache

DATA_FLAGS = ("data", "calib", "labels", "classes")
UNKNOWN_PREPROCESSING = (
    "data gives tensors, and how they were made from pictures is not known. Give a deployed run.py "
    "arrays; for it to take pictures, give pictures as data, and your transform as preprocess="
)
_TRIES = 12  # a random flip passes for none once in 4,096 times


@dataclass
class Intake:
    flags: dict[str, Any] = field(default_factory=dict)  # to take the place of the objects
    notes: list[str] = field(default_factory=list)
    example_data: Spooled | None = None  # the data from which a module's input is taken
    transform: Any = None  # the Dataset's own, for a deployed folder


def is_object(value: Any) -> bool:
    if isinstance(value, list | tuple) and len(value) == 1:
        return not isinstance(value[0], str | os.PathLike)
    return not (value is None or value is False or isinstance(value, str | os.PathLike))


def take_in(
    values: Mapping[str, Any], forward: Forward, cache: Cache, progress: Progress
) -> Intake:
    data, calib, labels, classes = (values.get(flag) for flag in DATA_FLAGS)
    _check_pairing(values)
    if classes is None and is_object(data) and forward.classes:
        classes = forward.classes
    found, names = Intake(), _names(classes)
    spooler = Spooler(cache, progress, forward, values.get("batched"), names)
    if is_object(classes):
        found.flags["classes"] = spooling.write_classes(names, cache)
    if is_object(data):
        found.example_data = spooled = spooler.write(
            "data", data, labels if is_object(labels) else None
        )
        found.flags |= {"data": spooled.path, "labels": spooled.labels_file}
        own = spooled.own_classes
        if own and not names and not class_names.are_wordnet_ids(own):
            found.flags["classes"] = spooling.write_classes(own, cache, DATASET_CLASSES_FILE)
            if not forward.names:  # a model from elsewhere may have another order
                found.notes.append(
                    "unless the model names them, its outputs are taken to be in the Dataset's "
                    f"order ({some_of(own, 3)}). If they are not, give classes="
                )
        if values.get("pipeline") and is_picture(spooled.first.inputs):
            raise UsageError("pipeline times the decoding of your files. Give their folder as data")
        if isinstance(spooled.first.inputs, dict):
            _settle_preprocessing(found, spooled, values)
    if is_object(calib):
        spooled = spooler.write("calib", calib)
        found.flags["calib"], found.example_data = spooled.path, found.example_data or spooled
        if spooled.stopped_early and spooled.source.dataset is None:
            found.notes.append(
                f"calib: only its first {MOST_FOR_CALIBRATION} samples are used. If they are "
                "sorted by class, shuffle them"
            )
    return found


def examples_from(spooled: Spooled, values: Mapping[str, Any]) -> Any:
    """Example inputs for a module, as a batch of one, or None if the data does not show them."""
    inputs, preprocess = spooled.first.inputs, values.get("preprocess")
    if isinstance(inputs, str):
        raise UsageError("a module takes tensors, and the data gives texts. Tokenise them first")
    if not isinstance(inputs, dict):
        picture = spooling.picture_of(spooled.first)
        if callable(preprocess):
            inputs = _preprocessed(preprocess, picture.convert("RGB"))
        elif preprocess:
            return None
        elif values.get("size") or values.get("shape") or spooling.has_one_picture_size(spooled):
            channels = 1 if picture.mode in ("1", "L", "I;16") else 3
            inputs = {FIRST: np.zeros((channels, picture.height, picture.width), np.float32)}
        else:
            raise UsageError(
                "data: the pictures differ in size, so the model's input is not known. Give the "
                "transform that it was trained with, as preprocess=, or give size="
            )
    batch = {name: np.array(array)[None] for name, array in inputs.items()}
    return tuple(batch.values()) if FIRST in batch else batch


def _preprocessed(preprocess: Any, picture: Any) -> dict[str, np.ndarray]:
    try:
        result = preprocess(picture)
        given = result if isinstance(result, dict) else {FIRST: result}
        arrays = {name: as_array(value) for name, value in given.items()}
    except Exception as error:
        raise UsageError(
            f"preprocess failed on the first picture ({type(error).__name__}: "
            f"{one_line(error, 200)}). It gets an RGB PIL image, and returns one sample as an "
            "array, or a dict of them by input name"
        ) from error
    # A picture that comes as a batch of one is taken, as it is from files.
    return {name: a[0] if a.ndim == 4 and len(a) == 1 else a for name, a in arrays.items()}


def _check_pairing(values: Mapping[str, Any]) -> None:
    data, labels = values.get("data"), values.get("labels")
    if values.get("batched") not in (None, True, False):
        raise UsageError(f"batched is True or False, not {values['batched']!r}")
    if is_object(labels) and not is_object(data):
        raise UsageError("labels are objects, so data must be too. For files, give a labels file")
    if is_object(data) and not is_object(labels) and labels:
        raise UsageError(
            f"labels={labels} names files, and data is objects. Give a label for each sample, or "
            "give data as a path"
        )
    if is_object(labels) and (isinstance(labels, Mapping) or not isinstance(labels, Iterable)):
        raise UsageError(f"labels is a {type(labels).__name__}. Give one for each sample, in order")


def _names(classes: Any) -> list[str]:
    if not is_object(classes):
        path = classes[0] if isinstance(classes, list | tuple) else classes
        return read_classes(Path(path).expanduser()) if path else []
    if isinstance(classes, Mapping | set | frozenset) or not isinstance(classes, Iterable):
        raise UsageError(
            f"classes is a {type(classes).__name__}. Give a list of names, in the order of the "
            "model's outputs"
        )
    return [*map(str, classes)]


def _settle_preprocessing(found: Intake, spooled: Spooled, values: Mapping[str, Any]) -> None:
    """Arrays are fed as they are, so preprocessing matters only to a deployed folder."""
    first, *others = spooled.first.inputs.values()
    transform = None
    try:
        transform = None if others else transform_of(spooled.source, first)
    except RandomTransform:
        found.notes.append(
            "the Dataset's transform is random, so accuracy is on augmented pictures, and the run "
            "cannot be resumed. Give the transform that you validate with"
        )
    own = values.get("preprocess")
    for_calib = values.get("calib") is not None and not is_object(values["calib"])
    if own and own is not transform and not for_calib:
        raise UsageError(
            "preprocess takes pictures, and data gives arrays, which are fed as they are. "
            "Give pictures as data, or drop preprocess"
        )
    if any(values.get(flag) is not None for flag in PREPROCESS_FLAGS.keys() - {"size"}):
        return
    if transform and not values.get("head"):
        found.transform = transform
    elif first.ndim == 3 and {1, 3} & {first.shape[0], first.shape[2]}:
        found.notes.append(UNKNOWN_PREPROCESSING)


class RandomTransform(Exception):
    """The transform gives another tensor each time."""


def transform_of(source: Source, first: np.ndarray) -> Callable[[Any], Any] | None:
    """The Dataset's transform, if it is seen to make the `first` sample from an RGB picture."""
    dataset, index = source.dataset, source.first_index
    while is_torch(dataset, "Subset"):
        dataset, index = dataset.dataset, dataset.indices[index]
    if not callable(transform := getattr(dataset, "transform", None)):
        return None
    try:
        bare = copy.copy(dataset)
        bare.transform = None
        picture = bare[index][0]
        if not is_picture(picture):
            return None
        function = transform if picture.mode == "RGB" else _converting(transform, picture.mode)
        made = [as_array(function(picture.convert("RGB"))) for _ in range(_TRIES)]
    except Exception:  # a Dataset of the user's own need not work without its transform
        return None
    if not all(np.array_equal(each, made[0]) for each in made):
        raise RandomTransform
    return function if np.array_equal(made[0], first) else None


def _converting(own: Callable[[Any], Any], mode: str) -> Callable[[Any], Any]:
    def transform(picture: Any) -> Any:
        return own(picture.convert(mode))

    return transform
