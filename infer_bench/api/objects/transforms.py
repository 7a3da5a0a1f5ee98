"""A Dataset's own transform, so that a deployed folder turns pictures into tensors as it does."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from infer_bench.api.objects.sources import Source, is_torch
from infer_bench.api.objects.values import as_array, is_picture

_TRIES = 12  # a random flip passes for none once in 4,096 times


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
