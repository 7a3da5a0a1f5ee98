"""Reads data once, in flat memory, into a cache entry that is named by its content."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.api.objects import class_names, writers
from infer_bench.api.objects.samples import Forward, Sample, Splitter
from infer_bench.api.objects.sources import Source, source_of
from infer_bench.api.objects.values import Label, UnusableData, as_label, is_multi_hot
from infer_bench.core.errors import UsageError
from infer_bench.core.serialization import file_hash
from infer_bench.data.collection import Unreadable
from infer_bench.data.inputs import MOST_FOR_CALIBRATION
from infer_bench.reporting.progress import Progress
from infer_bench.store.cache import MODELS, Cache
from infer_bench.store.files import writing

# What has no length may have no end.
MOST_ITEMS, MOST_BYTES = 100_000, 8 * 2**30


@dataclass(frozen=True)
class Spooled:
    path: Path
    labels_file: Path | None
    source: Source
    first: Sample
    own_classes: list[str]  # of its Dataset, if its labels are numbers
    stopped_early: bool


@dataclass(frozen=True)
class Spooler:
    cache: Cache
    progress: Progress
    forward: Forward
    batched: bool | None
    classes: Sequence[str]

    def write(self, flag: str, data: Any, labels: Iterable[Any] | None = None) -> Spooled:
        self.progress.step(f"reading {flag}")
        with self.cache.scratch() as scratch:
            try:
                return self._spool(flag, data, labels, scratch)
            except UnusableData as error:
                raise UsageError(f"{flag}: {error}") from None

    def _spool(self, flag: str, data: Any, given: Iterable[Any] | None, scratch: Path) -> Spooled:
        most = MOST_FOR_CALIBRATION if flag == "calib" else None  # no more would be used
        source = source_of(data, most)
        splitter = Splitter(self.forward, source.batched, self.batched, needs_labels=not most)
        samples: Iterable[Sample] = chain.from_iterable(map(splitter.samples, source.elements))
        if given is not None:
            samples = _with_labels(samples, given, source)
        labels: list[Label] = []
        writer = first = None
        stopped_early = False
        try:
            for sample in samples:
                if stopped_early := len(labels) == most:
                    break
                first = first or sample
                writer = writer or writers.kind_of(sample.inputs)(scratch)
                _check_alike(sample, first, labels_too=not most)
                with writing(scratch):
                    writer.add(sample.inputs)
                labels.append(sample.label)
                if not source.has_length and (len(labels) > MOST_ITEMS or writer.size > MOST_BYTES):
                    raise UnusableData(
                        f"it has no length, and is past the limit of {MOST_ITEMS:,} samples or "
                        f"{MOST_BYTES >> 30} GiB. End it with itertools.islice, or give a Dataset"
                    )
                if len(labels) % 100 == 0:
                    self.progress.detail(f"{len(labels)} samples")
        except UnusableData as error:
            raise UnusableData(f"sample {len(labels)}: {error}") from None
        if not writer or not first:
            raise UnusableData(
                "it gave no samples. A generator can be read once only, so make a new one"
            )
        if len({*map(_label_kind, labels)}) > 1:  # in calibration data, which does without
            labels = [None] * len(labels)
        own = class_names.names_of(source.dataset) if given is None else []
        own = own if isinstance(labels[0], int) or is_multi_hot(labels[0]) else []
        with writing(scratch):
            writer.finish(class_names.as_written(labels, own, self.classes))
        folder = self._store(flag, scratch)
        table = folder / writers.LABELS_FILE
        listed = table if table.exists() else None
        return Spooled(folder / writer.name, listed, source, first, own, stopped_early)

    def _store(self, flag: str, scratch: Path) -> Path:
        hasher = hashlib.sha256()
        for file in (file for file in sorted(scratch.rglob("*")) if file.is_file()):
            hasher.update(f"{file.name} {file_hash(file)}".encode())

        def make(folder: Path) -> None:
            for entry in list(scratch.iterdir()):
                shutil.move(entry, folder / entry.name)

        return self.cache.get(MODELS, flag, {"files": hasher.hexdigest()}, make).folder.absolute()


def write_classes(names: Sequence[str], cache: Cache, file: str = "classes.json") -> Path:
    def make(folder: Path) -> None:
        (folder / file).write_text(json.dumps(names))

    return cache.get(MODELS, Path(file).stem, {"names": names}, make).folder.absolute() / file


def picture_of(sample: Sample) -> Any:
    if not isinstance(sample.inputs, Path):
        return sample.inputs
    from infer_bench.data import images  # a board may have no Pillow

    try:
        return images.decode(sample.inputs)
    except Unreadable as error:
        raise UsageError(f"{sample.inputs} cannot be read ({error}). Leave it out") from error


def has_one_picture_size(spooled: Spooled) -> bool:
    """An unreadable file does not count, since the sweep names it and leaves it out."""
    from infer_bench.standalone import picture_input

    sizes = set()
    for file in spooled.path.iterdir():
        with contextlib.suppress(Exception), picture_input.opened(file) as picture:
            sizes.add(picture.size)
    return len(sizes) == 1


def _with_labels(
    samples: Iterable[Sample], labels: Iterable[Any], source: Source
) -> Iterator[Sample]:
    if not source.in_order:
        raise UnusableData(
            "labels= cannot follow a loader that may shuffle. Have its Dataset give them"
        )
    missing, waiting = object(), iter(labels)
    for sample in samples:
        if sample.label is not None:
            raise UnusableData("it has a label of its own. Drop labels=")
        if (label := next(waiting, missing)) is missing:
            raise UnusableData("labels= ends before it. Give one for each sample")
        yield replace(sample, label=as_label(label))
    if next(waiting, missing) is not missing:
        raise UnusableData("the data ends here, and labels= goes on. Give one for each sample")


def _check_alike(sample: Sample, first: Sample, labels_too: bool) -> None:
    if writers.kind_of(sample.inputs) != writers.kind_of(first.inputs):
        raise UnusableData(
            "it is not of the first sample's kind. Give arrays, pictures or texts alone"
        )
    if labels_too and _label_kind(sample.label) != _label_kind(first.label):
        raise UnusableData(
            f"it has {_label_kind(sample.label)}, and the first had {_label_kind(first.label)}. "
            "Label all alike"
        )


def _label_kind(label: Label) -> str:
    if isinstance(label, np.ndarray):  # numbers to predict may happen to be 0 and 1
        return f"a row of {len(label)} values"
    return "no label" if label is None else f"a {'name' if isinstance(label, str) else 'number'}"
