"""The worker task that preprocesses one part of a data set into the cache, once."""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from infer_bench.config.request import DataSpec
from infer_bench.core.artifact import Artifact
from infer_bench.core.errors import StorageError, UsageError, one_line
from infer_bench.core.manifest import Input, Manifest
from infer_bench.core.records import Prepared
from infer_bench.core.serialization import dumps, from_plain
from infer_bench.core.task import TaskKind
from infer_bench.data import self_test_inputs, size_range, texts
from infer_bench.data.collection import PICTURES, TEXTS, Annotations, Unreadable, some_of
from infer_bench.data.inputs import (
    CALIBRATION,
    FINGERPRINTS_FILE,
    INSTANCES_FILE,
    KEYS_FILE,
    LOADED_FILE,
    UNLABELLED,
    Inputs,
    Sample,
    fingerprint,
    loaded_for,
    set_labels_aside,
    write_frames,
    write_inputs,
    write_targets,
)
from infer_bench.data.labelling import label, labels_seen
from infer_bench.data.selection import Selection, select
from infer_bench.data.self_test_inputs import Convert
from infer_bench.data.synthetic import other_inputs
from infer_bench.standalone.own_sizes import sample_shape, shape_text
from infer_bench.standalone.picture_input import placement, to_pixels
from infer_bench.standalone.text_runner.text_input import Encoder
from infer_bench.store.cache import MODELS, Cache
from infer_bench.workers import loaded_files, user_code, user_files
from infer_bench.workers.loaded_files import Watch
from infer_bench.workers.server import heartbeat

_REVISION = 3  # of what the same files and settings turn into
_Size = tuple[int, int] | tuple[()]  # empty for an item that is no picture


def prepare(
    workdir: Path,
    spec: DataSpec,
    model: Manifest,
    part: str,
    look_only: bool = False,
    exported: Path | None = None,
    watch: Watch | None = None,
    selection: Selection | None = None,
) -> Artifact:
    """`exported` is the model's folder, which has its tokenizer. `watch` is on --preprocess."""
    selection = selection or select(spec, model, part)
    collection = selection.collection
    notes, has_pictures = collection.notes, collection.kind == PICTURES
    annotations = label(selection, spec, model, calibrating=part == CALIBRATION)
    instances = annotations.instances
    unlabelled = np.full(len(collection.names), UNLABELLED)
    labels = unlabelled if annotations.indices is None else annotations.indices
    function = spec.preprocess if has_pictures else None
    fingerprints = np.fromiter(_fingerprints(selection), np.uint64, len(selection.indices))
    identity = hashlib.sha256(fingerprints.tobytes() + labels[selection.indices].tobytes())
    for index in selection.indices:
        identity.update(collection.names[index].encode(errors="replace"))
        if (target := annotations.read(index)) is not None:
            heartbeat()
            identity.update(repr(target.shape).encode() + target.tobytes())
            if instances:
                identity.update(repr(instances.read(index)).encode())
    encoder = texts.encoder_of(model, exported) if collection.kind == TEXTS and exported else None
    convert = _converter(collection.kind, model, function, encoder, notes)
    if function:
        # Its source file may not be all that it depends on, so its first results count too.
        identity.update(user_files.source_text(function))
        for *_, sample in _samples(replace(selection, indices=selection.indices[:2]), convert, []):
            identity.update(b"".join(array.tobytes() for array in sample.values()))
    image = model.image_input if has_pictures and not function else None

    def for_self_test(kind: str) -> Convert:
        tokens = texts.encoder_of(model, exported) if kind == TEXTS and exported else None
        return _converter(kind, model, spec.preprocess, tokens, [])

    def make(folder: Path) -> Prepared:
        _check_space(folder, len(selection.indices), model.inputs, image)
        unreadable: list[str] = []
        sizes: dict[int, _Size] = {}  # of the readable items, by index

        def items() -> Iterator[tuple[str, int, Sample]]:
            for index, size, sample in _samples(selection, convert, unreadable):
                sizes[index] = size
                yield collection.names[index], labels[index], sample

        pixels_input = image.name if image else None
        stored = write_inputs(folder, model.inputs, items(), pixels_input, model.preprocess)
        if not len(stored):
            raise UsageError(f"no {part} image can be read: {some_of(unreadable)}")
        written = Inputs(folder, model.inputs)
        if has_pictures:
            write_frames(
                folder, [_frame(written, *each, model) for each in enumerate(sizes.values())]
            )
        targets = write_targets(folder, (_target(annotations, *each) for each in sizes.items()))
        if instances:
            objects = (_instances(annotations, *each) for each in sizes.items())
            write_targets(folder, objects, INSTANCES_FILE)
        np.save(folder / FINGERPRINTS_FILE, fingerprints)
        if unreadable:
            np.save(folder / KEYS_FILE, fingerprints[np.isin(selection.indices, [*sizes])])
        if part == CALIBRATION:
            set_labels_aside(folder)
        else:
            size = next(iter(sizes.values())) if function or model.open_sizes else None
            has_function = bool(spec.preprocess)
            self_test_inputs.write(folder, model, exported, has_function, size, for_self_test)
        labelled = targets or int((stored >= 0).sum())
        found = Prepared(selection.origin, len(stored), labelled, tuple(unreadable))
        if encoder and part != CALIBRATION:
            read = map(collection.read, selection.indices)
            found = replace(found, notes=texts.length_notes(encoder, read, written.keeps_sizes))
        if written.keeps_sizes and part != CALIBRATION:
            limit = (
                texts.encoder_of(model, exported).length if model.tokenizer and exported else None
            )
            found = replace(found, sizes=size_range.of(written, model, limit))
        return found

    made_from: dict[str, Any] = {
        "items": identity.hexdigest(),
        "inputs": model.inputs,
        "preprocess": function or (model.preprocess if image else None),
        "placed_by": model.preprocess if function else None,
        "revision": _REVISION,
    }
    if spec.bit_depth:
        made_from["bit_depth"] = spec.bit_depth
    if encoder:
        made_from |= {"tokenizer": model.tokenizer, "prompts": model.prompts}
    if part != CALIBRATION:  # its inputs are raw, whatever the data is
        made_from["self_test"] = [spec.preprocess, model.preprocess, model.tokenizer, model.prompts]
    cache = Cache(workdir, look_only)
    artifact = _cached(cache, f"inputs-{part}", made_from, make, watch)
    prepared = from_plain(Prepared, artifact.details)
    if prepared.unreadable:
        count = len(prepared.unreadable)
        notes.append(f"{count} unreadable {part} images left out: {some_of(prepared.unreadable)}")
    bare = prepared.count - prepared.labelled
    if bare and annotations.kind not in (None, TaskKind.CLASSIFICATION) and part != CALIBRATION:
        notes.append(f"{bare} of {prepared.count} items have no labels, and count for drift only")
    prepared = replace(
        prepared,
        notes=(*notes, *prepared.notes),
        kind=annotations.kind if prepared.labelled else None,
        classes=annotations.classes,
        class_ids=annotations.class_ids,
        instance_metric=instances.metric if instances and prepared.labelled else None,
        keypoint_sigmas=instances.sigmas if instances else (),
        folder=str(collection.folder.absolute()) if collection.folder else None,
        bit_depth=spec.bit_depth,
        preprocessed_by="function" if function else "flags" if has_pictures else "user",
        guesses=collection.guesses,
        unread_texts=collection.unread_texts,
        labels_seen=labels_seen(selection, annotations) if part == CALIBRATION else None,
    )
    return replace(artifact, details=prepared)


def _cached(
    cache: Cache,
    name: str,
    made_from: dict[str, Any],
    make: Callable[[Path], Prepared],
    watch: Watch | None,
) -> Artifact:
    """Reuse what --preprocess made only while the files that it loaded are unchanged.

    Which files count is known only afterwards, so a stale entry leads to the next one's key.
    """
    if not watch:
        return cache.get(MODELS, name, made_from, make, Prepared)

    def make_and_list(folder: Path) -> Prepared:
        prepared = make(folder)
        (folder / LOADED_FILE).write_text(dumps(watch.files()))
        return prepared

    key: dict[str, Any] = made_from | {"changed": []}
    while found := cache.find(MODELS, name, key, Prepared):
        if not (changed := loaded_files.changes(loaded_for(found) or (), str(watch.folder))):
            return found
        key = key | {"changed": [*key["changed"], changed]}
    return cache.get(MODELS, name, key, make_and_list, Prepared)


def _frame(inputs: Inputs, index: int, size: _Size, model: Manifest) -> tuple[int, ...]:
    if not size or not model.image_input:
        return size
    return *size, *placement(size, inputs.input_size(index, model.image_input), model.preprocess)


def _target(annotations: Annotations, index: int, size: _Size) -> np.ndarray | None:
    target = annotations.read(index)
    if annotations.kind == TaskKind.DETECTION and target is not None and size:
        target[:, :4] *= np.tile(size, 2)
    return target


def _instances(annotations: Annotations, index: int, size: _Size) -> np.ndarray | None:
    if not annotations.instances or not size or annotations.read(index) is None:
        return None
    return annotations.instances.as_stored(index, size)


def _fingerprints(selection: Selection) -> Iterator[int]:
    for done, index in enumerate(selection.indices):
        if done % 1000 == 0:
            heartbeat(f"{done}/{len(selection.indices)} read")
        yield fingerprint(selection.collection.content(index))


def _samples(
    selection: Selection, convert: Convert, unreadable: list[str]
) -> Iterator[tuple[int, _Size, Sample]]:
    collection = selection.collection
    for done, index in enumerate(selection.indices):
        if done % 100 == 0:
            heartbeat(f"{done}/{len(selection.indices)} preprocessed")
        name = collection.names[index]
        try:
            item = collection.read(index)
            yield index, item.size if collection.kind == PICTURES else (), convert(name, item)
        except Unreadable as error:
            unreadable.append(f"{name} ({error})")


def _converter(
    kind: str, model: Manifest, function: str | None, encoder: Encoder | None, notes: list[str]
) -> Convert:
    if encoder:
        return partial(texts.tokens_of, encoder)
    if kind != PICTURES:
        return lambda _, arrays: arrays
    main, filler = model.image_input or model.inputs[0], other_inputs(model)
    if not function:
        preprocess = model.preprocess
        assert preprocess
        if filler:
            notes.append(
                f"made-up values were given for {', '.join(filler)}. "
                "To set them, use --preprocess or an .npz file"
            )
        return lambda _, image: {**filler, main.name: to_pixels(image, main, preprocess)}
    own = user_code.load(function)

    def convert(item: str, image: Image) -> Sample:
        try:
            result = own(image)
            given = result if isinstance(result, dict) else {main.name: result}
            specs = {spec.name: spec for spec in model.inputs}
            return filler | {name: _fit(given[name], specs[name]) for name in {main.name, *given}}
        except Exception as error:
            raise UsageError(
                f"--preprocess {function} failed on {item} "
                f"({type(error).__name__}: {one_line(error, 200)}). It gets a PIL image, and "
                "returns one sample as an array, or a dict of them by input name"
            ) from error

    return convert


def _fit(value: Any, spec: Input) -> np.ndarray:
    array = np.asarray(value, spec.dtype)
    shape = sample_shape(array.shape, spec)
    if shape is None or array.shape not in (shape, replace(spec, shape=shape).shape_at(1)):
        wanted = shape_text(spec) if spec.size_names else spec.shape
        raise ValueError(f"it returned the shape {array.shape}; '{spec.name}' takes {wanted}")
    return array.reshape(shape)


def _check_space(folder: Path, count: int, specs: tuple[Input, ...], image: Input | None) -> None:
    sizes = (math.prod(s.shape) * (1 if s is image else np.dtype(s.dtype).itemsize) for s in specs)
    needed, free = count * sum(sizes), shutil.disk_usage(folder).free
    if needed > free:
        raise StorageError(
            f"preprocessing {count:,} items takes {needed / 1e6:,.0f} MB in {folder.parent}, and "
            f"{free / 1e6:,.0f} MB are free. Give less data, or choose another --workdir"
        )
