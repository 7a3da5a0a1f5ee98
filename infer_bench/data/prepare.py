"""The worker task that preprocesses one part of a data set into the cache, once."""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.config.request import DataSpec
from infer_bench.core.errors import StorageError, UsageError, one_line
from infer_bench.core.manifest import Input, Manifest
from infer_bench.core.records import Prepared
from infer_bench.core.serialization import from_plain
from infer_bench.data.classes import NoFit, class_indices
from infer_bench.data.collection import Unreadable, some_of
from infer_bench.data.inputs import UNLABELLED, Sample, write_inputs
from infer_bench.data.picture_input import to_pixels
from infer_bench.data.selection import Selection, select
from infer_bench.data.spec import EVALUATION, FINGERPRINTS_FILE
from infer_bench.data.synthetic import synthetic_sample
from infer_bench.data.tables import read_labels
from infer_bench.store.cache import MODELS, Artifact, Cache
from infer_bench.workers import user_code
from infer_bench.workers.server import heartbeat

_REVISION = 1  # of what the same files and settings turn into


def prepare(
    workdir: Path, spec: DataSpec, model: Manifest, part: str, look_only: bool = False
) -> Artifact:
    selection = select(spec, model, part)
    collection = selection.collection
    notes = collection.notes
    labels = np.full(len(collection.names), UNLABELLED)
    if part == EVALUATION:
        labels[:] = _labels(selection, spec, model, notes)
    function = spec.preprocess if collection.pictures else None
    fingerprints = np.fromiter(_fingerprints(selection), np.uint64, len(selection.indices))
    identity = hashlib.sha256(fingerprints.tobytes() + labels[selection.indices].tobytes())
    for index in selection.indices:
        identity.update(collection.names[index].encode(errors="replace"))
    convert = _converter(selection, model, function, notes)
    if function:
        # Its source file may not be all that it depends on, so its first results count too.
        identity.update(user_code.source_text(function))
        for _, _, sample in _samples(replace(selection, indices=selection.indices[:2]), convert):
            identity.update(b"".join(array.tobytes() for array in sample.values()))
    image = model.image_input if collection.pictures and not function else None

    def make(folder: Path) -> Prepared:
        _check_space(folder, len(selection.indices), model.inputs, image)
        unreadable: list[str] = []
        samples = _samples(selection, convert, unreadable)
        named = ((name, labels[index], sample) for index, name, sample in samples)
        pixels_input = image.name if image else None
        stored = write_inputs(folder, model.inputs, named, pixels_input, model.preprocess)
        if not len(stored):
            raise UsageError(f"no {part} image can be read: {some_of(unreadable)}")
        np.save(folder / FINGERPRINTS_FILE, fingerprints)
        return Prepared(selection.origin, len(stored), int((stored >= 0).sum()), tuple(unreadable))

    made_from = {
        "items": identity.hexdigest(),
        "inputs": model.inputs,
        "preprocess": function or (model.preprocess if image else None),
        "revision": _REVISION,
    }
    artifact = Cache(workdir, look_only).get(MODELS, f"inputs-{part}", made_from, make)
    prepared = from_plain(Prepared, artifact.details)
    if prepared.unreadable:
        count = len(prepared.unreadable)
        notes.append(f"{count} unreadable {part} images left out: {some_of(prepared.unreadable)}")
    return replace(artifact, details=replace(prepared, notes=tuple(notes)))


def _fingerprints(selection: Selection) -> Iterator[int]:
    for done, index in enumerate(selection.indices):
        if done % 1000 == 0:
            heartbeat(f"{done}/{len(selection.indices)} read")
        yield int.from_bytes(
            hashlib.sha256(selection.collection.content(index)).digest()[:8], "big"
        )


def _samples(
    selection: Selection, convert: Callable[[int], Sample], unreadable: list[str] | None = None
) -> Iterator[tuple[int, str, Sample]]:
    for done, index in enumerate(selection.indices):
        name = selection.collection.names[index]
        if done % 100 == 0:
            heartbeat(f"{done}/{len(selection.indices)} preprocessed")
        try:
            yield index, name, convert(index)
        except Unreadable as error:
            if unreadable is not None:
                unreadable.append(f"{name} ({error})")


def _labels(selection: Selection, spec: DataSpec, model: Manifest, notes: list[str]) -> Any:
    collection, own = selection.collection, selection.origin == "user"
    written = collection.labels
    if spec.labels and own:
        written, unused = read_labels(spec.labels, collection.names)
        notes += unused
    scores = next((output for output in model.outputs if output.width), None)
    if not written or model.untrained:
        return UNLABELLED
    try:
        if not scores or not scores.width:
            raise NoFit("the model's output is not class scores")
        if collection.class_count not in (None, scores.width):
            raise NoFit(f"the data has {collection.class_count} classes, the model {scores.width}")
        distinct = [label for label in dict.fromkeys(written) if label]
        class_list = spec.classes if own else None
        positions, assumed = class_indices(distinct, scores.width, model.labels, class_list)
    except NoFit as error:
        notes.append(f"no accuracy, only drift: {error}")
        return UNLABELLED
    notes += assumed
    if bare := [collection.names[i] for i in selection.indices if not written[i]]:
        notes.append(f"{len(bare)} items have no label, and count for drift only: {some_of(bare)}")
    return [positions[label] if label else UNLABELLED for label in written]


def _converter(
    selection: Selection, model: Manifest, function: str | None, notes: list[str]
) -> Callable[[int], Sample]:
    collection = selection.collection
    if not collection.pictures:
        return collection.read
    main = model.image_input or model.inputs[0]
    others = [spec for spec in model.inputs if spec is not main]
    filler = synthetic_sample(others, np.random.default_rng(0))
    if not function:
        preprocess = model.preprocess
        assert preprocess
        if others:
            notes.append(
                f"made-up values were given for {', '.join(filler)}. "
                "To set them, use --preprocess or an .npz file"
            )
        return lambda i: {**filler, main.name: to_pixels(collection.read(i), main, preprocess)}
    own = user_code.load(function)

    def convert(index: int) -> Sample:
        image = collection.read(index)
        try:
            result = own(image)
            given = result if isinstance(result, dict) else {main.name: result}
            specs = {spec.name: spec for spec in model.inputs}
            return filler | {name: _fit(given[name], specs[name]) for name in {main.name, *given}}
        except Exception as error:
            raise UsageError(
                f"--preprocess {function} failed on {collection.names[index]} "
                f"({type(error).__name__}: {one_line(error, 200)}). It gets a PIL image, and "
                "returns one sample as an array, or a dict of them by input name"
            ) from error

    return convert


def _fit(value: Any, spec: Input) -> np.ndarray:
    array = np.asarray(value, spec.dtype)
    if array.shape not in (spec.shape, spec.shape_at(1)):
        raise ValueError(f"it returned the shape {array.shape}; '{spec.name}' takes {spec.shape}")
    return array.reshape(spec.shape)


def _check_space(folder: Path, count: int, specs: tuple[Input, ...], image: Input | None) -> None:
    sizes = (math.prod(s.shape) * (1 if s is image else np.dtype(s.dtype).itemsize) for s in specs)
    needed, free = count * sum(sizes), shutil.disk_usage(folder).free
    if needed > free:
        raise StorageError(
            f"preprocessing {count:,} items takes {needed / 1e6:,.0f} MB in {folder.parent}, and "
            f"{free / 1e6:,.0f} MB are free. Give less data, or choose another --workdir"
        )
