"""A Dataset's own class names, and how its labels are written so that they mean what it meant."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from infer_bench.api.objects.sources import is_torch
from infer_bench.api.objects.values import Label, is_multi_hot
from infer_bench.data.arrays import LABEL_KEYS
from infer_bench.data.classes import ClassNames, names_in_id2label
from infer_bench.tasks.class_matching import match_classes


def names_of(dataset: Any) -> list[str]:
    """The class names, as torchvision and Hugging Face keep them, if the labels index them."""
    while is_torch(dataset, "Subset"):
        dataset = dataset.dataset
    if getattr(dataset, "target_transform", None):
        return []
    # Imagenette's `classes` are tuples of synonyms.
    names = getattr(dataset, "wnids", None) or getattr(dataset, "classes", None)
    names = names.tolist() if isinstance(names, np.ndarray) else names
    features = getattr(dataset, "features", None)
    if isinstance(features, dict):
        key = next((key for key in features if str(key).lower() in LABEL_KEYS), None)
        names = getattr(features.get(key), "names", None)
    sound = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return [*names] if sound and names else []


def of_module(module: Any) -> tuple[str, ...]:
    """The names in a Hugging Face classifier's `id2label`, unless they are its stand-ins."""
    by_index = getattr(getattr(module, "config", None), "id2label", None)
    if not isinstance(by_index, dict) or not hasattr(module, "num_labels"):
        return ()
    return names_in_id2label(by_index, len(by_index)) if len(by_index) > 1 else ()


def are_wordnet_ids(names: Sequence[str]) -> bool:
    """A Dataset of WordNet ids may have only some of the model's classes, so they go by name."""
    ids = all(re.fullmatch(r"n\d{8}", name) for name in names)
    return bool(names) and ids and [*names] == sorted(names)


def as_written(labels: list[Label], own: Sequence[str], given: Sequence[str]) -> list[Label]:
    """`own` are the Dataset's classes, and `given` the model's, by the user's word.

    A number is an output's position, unless it indexes `own` and those can be found by name.
    """
    if all(is_multi_hot(label) and label.sum() == 1 for label in labels):
        labels = [int(label.argmax()) for label in labels if is_multi_hot(label)]
    by_name = len(ClassNames(given).lacking(own)) < len(own) if given else are_wordnet_ids(own)
    names = own if by_name else given or own
    numbers = [label for label in labels if isinstance(label, int) and 0 <= label < len(names)]
    if len(numbers) < len(labels):
        return labels
    if by_name and given:
        numbering = match_classes(own, sorted(set(numbers)), given, listed=True).numbering
        return [given[numbering[number]] for number in numbers]
    # Among the classes "0", "1", "10" and "2", the label 2 would be read as a name.
    if by_name or any(name.isdecimal() for name in names):
        return [names[number] for number in numbers]
    return labels
