"""Samples as arrays: reading .npy and .npz, normalising pixels, and making the feed of a call."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .own_sizes import padded_alike, sample_shape, shape_text

Arrays = dict[str, np.ndarray]  # by the name of an input or an output


def holds_arrays(file: str | os.PathLike[str]) -> bool:
    return Path(file).suffix.lower() in (".npy", ".npz")


def read_samples(
    file: str | os.PathLike[str], specs: Sequence[Any], deployment: dict[str, Any]
) -> list[Arrays]:
    try:
        loaded = np.load(file)
    except (ValueError, EOFError):
        raise ValueError("it is not a .npy or .npz file of plain arrays") from None
    arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    return samples_in(arrays, specs, deployment)


def samples_in(
    arrays: Mapping[str, Any], specs: Sequence[Any], deployment: dict[str, Any]
) -> list[Arrays]:
    """Each array holds one sample or many. The samples are copies."""
    names = [spec.name for spec in specs]
    if not set(names) <= set(arrays):
        given = [key for key in arrays if key.lower() not in deployment["label_keys"]]
        in_order = len(names) == 1 or all(key.startswith("arr_") for key in given)
        if len(given) != len(names) or not in_order:
            raise ValueError(f"it needs an array named after each input: {', '.join(names)}")
        arrays = {name: arrays[key] for name, key in zip(names, given, strict=True)}
    stacks = {spec.name: _as_stack(np.asarray(arrays[spec.name]), spec) for spec in specs}
    for spec in (s for s in specs if s.image_layout and not deployment["measured_on_arrays"]):
        if np.asarray(arrays[spec.name]).dtype == np.uint8 != np.dtype(spec.dtype):
            raise ValueError(
                f"it is uint8, but '{spec.name}' takes preprocessed {spec.dtype}. "
                "Give raw pixels as a picture"
            )
    counted = (stacks[spec.name] for spec in specs if spec.batch_axis is not None)
    counts = {len(stack) for stack in counted if stack.size} or {1}
    if len(counts) > 1:
        raise ValueError("its arrays differ in their number of samples")
    return [{k: v[n % len(v)] for k, v in stacks.items()} for n in range(counts.pop())]


def feed_of(samples: Sequence[Arrays], specs: Sequence[Any], batch: int) -> Arrays:
    """The last sample fills up a short batch, and all are padded to the longest."""
    filled = [*samples, *[samples[-1]] * (batch - len(samples))]
    feed = {}
    for spec in specs:
        values = [sample[spec.name] for sample in filled]
        if spec.batch_axis is None:
            joined = values[0]
        elif batch == 1:  # a view, where stacking would copy
            joined = np.asarray(values[0])[(slice(None),) * spec.batch_axis + (None,)]
        else:
            alike = padded_alike(values, spec) if spec.size_names else values
            joined = np.stack(alike, spec.batch_axis)
        feed[spec.name] = np.asarray(joined, spec.dtype, order="C")
    return feed


def _as_stack(array: np.ndarray, spec: Any) -> np.ndarray:
    if (shape := sample_shape(array.shape, spec)) is None:
        wanted = shape_text(spec) if spec.size_names else spec.shape
        raise ValueError(f"it has the shape {array.shape}; '{spec.name}' takes N of {wanted}")
    wants_floats = np.dtype(spec.dtype).kind == "f"
    if array.dtype.kind not in ("biuf" if wants_floats else "biu"):
        raise ValueError(f"it is {array.dtype}, but '{spec.name}' takes {spec.dtype}")
    return array.reshape(-1 if array.size else 1, *shape).astype(spec.dtype)


def normalise(pixels: np.ndarray, spec: Any, preprocess: Any) -> np.ndarray:
    if spec.dtype == "uint8":
        return pixels
    per_channel = (-1, 1, 1) if spec.image_layout == "chw" else (-1,)
    mean, std = (np.array(v, "f4").reshape(per_channel) for v in (preprocess.mean, preprocess.std))
    values = pixels.astype("f4")
    values /= np.float32(255 / preprocess.scale)
    values -= mean
    values /= std
    return values.astype(spec.dtype, copy=False)
