"""Preprocessed inputs on disk, read a batch at a time.

Each model input is one raw file of samples, with their shapes in another if it has an open size.
Pictures are kept as bytes and normalised on reading, which takes a quarter of the disk. Reads are
plain reads, since mapped pages would count towards a worker's memory.
"""

import contextlib
import hashlib
import io
import json
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from infer_bench.config import size_limits
from infer_bench.core.artifact import SIDECAR_PREFIX, Artifact
from infer_bench.core.errors import StorageError, UsageError
from infer_bench.core.items import Items, pack, pack_names
from infer_bench.core.manifest import Input, Preprocess, Sizes
from infer_bench.core.records import LoadedFile
from infer_bench.core.serialization import dumps, from_plain
from infer_bench.standalone import own_sizes
from infer_bench.standalone.array_samples import normalise
from infer_bench.workers.server import heartbeat

EVALUATION, CALIBRATION = "evaluation", "calibration"
MOST_FOR_CALIBRATION = 512  # items
FINGERPRINTS_FILE = "fingerprints.npy"
Sample = dict[str, np.ndarray]
UNLABELLED = -1
_LAYOUT_FILE, _LABELS_FILE, _NAMES_FILE = "layout.json", "labels.npy", "names.jsonl"
_TARGETS_FILE, _SHAPES_FILE = "targets.npz", "{}-shapes.npy"
INSTANCES_FILE = "instances.npz"
_GOLDEN_RATIO = 0.618034
# Runs are compared by the hashes of their data, which these must not change.
_FRAMES_FILE = f"{SIDECAR_PREFIX}frames.npy"
_CALIBRATION_LABELS_FILE = f"{SIDECAR_PREFIX}labels.npy"
LOADED_FILE = f"{SIDECAR_PREFIX}loaded.json"
KEYS_FILE = f"{SIDECAR_PREFIX}keys.npy"  # the fingerprints, without those of unreadable pictures


def fingerprint(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


@dataclass(frozen=True)
class _Layout:
    count: int
    pixels_input: str | None  # the input that is stored as 8-bit pixels
    preprocess: Preprocess | None


class Inputs:
    def __init__(
        self, folder: Path, specs: Sequence[Input], normalised_as: Preprocess | None = None
    ) -> None:
        """`normalised_as` gives pictures another range or order of channels than was stored."""
        self.folder, self._specs, self._normalised_as = folder, specs, normalised_as
        self._layout: _Layout = from_plain(_Layout, json.loads((folder / _LAYOUT_FILE).read_text()))
        self.count = self._layout.count
        self.keeps_sizes = own_sizes.has_open_sizes(specs)
        self._like_sized: dict[int, list[list[int]]] = {}  # by batch size
        aside = folder / _CALIBRATION_LABELS_FILE
        self.labels: np.ndarray = np.load(aside if aside.exists() else folder / _LABELS_FILE)

    def names(self) -> list[str]:
        return [json.loads(line) for line in (self.folder / _NAMES_FILE).read_text().splitlines()]

    def keys(self) -> np.ndarray | None:
        """A hash of each item's content, or None if the folder lacks some of them."""
        files = (self.folder / name for name in (KEYS_FILE, FINGERPRINTS_FILE))
        found = (np.load(file) for file in files if file.exists())
        return next((keys for keys in found if len(keys) == self.count), None)

    def label_keys(self) -> np.ndarray:
        """Each item's class, or the checksum of its target."""
        labels = self.labels.astype("i8")
        for index in self._with_targets:
            labels[index] = self._targets.getinfo(f"{index}.npy").CRC
            if self._instances:
                labels[index] ^= self._instances.getinfo(f"{index}.npy").CRC
        return labels

    def as_record(self, classes: Sequence[str]) -> Items | None:
        keys = self.keys()
        if keys is None:
            return None
        return Items(pack(keys), pack_names(self.names()), pack(self.label_keys()), tuple(classes))

    def size(self, index: int) -> tuple[int, int] | None:
        """The width and height of an item's upright picture, or None if it is no picture."""
        return None if self._frames is None else tuple(self._frames[index, :2].tolist())

    def placement(self, index: int) -> tuple[int, ...]:
        """The picture's place on the model's input: left, top, width and height."""
        return () if self._frames is None else tuple(self._frames[index, 2:].tolist())

    def input_size(self, index: int, image: Input) -> tuple[int, int]:
        """The width and height at which an item's picture is fed."""
        return own_sizes.picture_size_in(self._shapes_of(index)[image.name], image)

    def sizes(self, index: int) -> Sizes:
        return own_sizes.sizes_of(self._shapes_of(index), self._specs)

    def item_size(self, index: int) -> int:
        return math.prod(self.sizes(index).values())

    def work(self, batch: Sequence[int]) -> int:
        """The size of a batch as it is padded. Its last item is its largest."""
        return len(batch) * self.item_size(batch[-1])

    @cached_property
    def differ_in_size(self) -> bool:
        return any((shapes != shapes[0]).any() for shapes in self._shapes.values())

    def _shapes_of(self, index: int) -> dict[str, Sequence[int]]:
        return {
            spec.name: self._shapes[spec.name][index].tolist() if spec.size_names else spec.shape
            for spec in self._specs
        }

    @cached_property
    def _shapes(self) -> dict[str, np.ndarray]:
        """Each sample's shape, for the inputs that were stored at their own sizes."""
        files = {s.name: self.folder / _SHAPES_FILE.format(n) for n, s in enumerate(self._specs)}
        return {name: np.load(file) for name, file in files.items() if file.exists()}

    @cached_property
    def _starts(self) -> dict[str, np.ndarray]:
        return {name: np.append(0, each.prod(1).cumsum()) for name, each in self._shapes.items()}

    def has_target(self, index: int) -> bool:
        return index in self._with_targets

    def with_targets(self) -> list[int]:
        return sorted(self._with_targets)

    def target(self, index: int) -> np.ndarray:
        """An item's boxes, mask or classes, as `Annotations` has them. Boxes are in pixels."""
        return _read_entry(self._targets, index)

    def instances(self, index: int) -> np.ndarray:
        """The masks or keypoints of an item's objects, as `Instances` stores them."""
        assert self._instances
        return _read_entry(self._instances, index)

    @cached_property
    def _instances(self) -> zipfile.ZipFile | None:
        file = self.folder / INSTANCES_FILE
        return zipfile.ZipFile(file) if file.exists() else None

    @cached_property
    def _frames(self) -> np.ndarray | None:
        file = self.folder / _FRAMES_FILE
        return np.load(file) if file.exists() else None

    @cached_property
    def _targets(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.folder / _TARGETS_FILE)

    @cached_property
    def _with_targets(self) -> set[int]:
        names = self._targets.namelist() if (self.folder / _TARGETS_FILE).exists() else []
        return {int(name.removesuffix(".npy")) for name in names}

    def batch(self, start: int, size: int) -> Sample:
        """Past the last sample the batch is filled up from the first."""
        return self.feeds([[(start + n) % self.count for n in range(size)]])[0]

    def shuffled(self, numbers: Sequence[int], size: int) -> list[Sample]:
        """The batches with these numbers, in an order that follows from the items' content."""
        return self.feeds(self.shuffled_items(numbers, size))

    def shuffled_items(self, numbers: Sequence[int], size: int) -> list[list[int]]:
        """The items of those batches: a row of indices for each."""
        if self.keeps_sizes:
            return [self._timed_batches(size)[number] for number in numbers]
        places = size * np.array(numbers)[:, None] + np.arange(size)
        return self._shuffled_order[places % self.count].tolist()

    def batch_count(self, size: int) -> int:
        return len(self._timed_batches(size)) if self.keeps_sizes else math.ceil(self.count / size)

    def like_sized(self, items: Sequence[int], size: int) -> Iterator[list[list[int]]]:
        """The batches that the deployed code makes of these items, a sorted stretch at a time."""
        stretch, pads = size * own_sizes.SORTED_BATCHES, own_sizes.may_pad(self._specs)
        for part in (items[start : start + stretch] for start in range(0, len(items), stretch)):
            calls = own_sizes.like_sized([*map(self.sizes, part)], size, pads)
            yield [[part[n] for n in call] for call in calls]

    def _timed_batches(self, size: int) -> list[list[int]]:
        """Any few in a row have the mix of sizes that all have. The first is a middling one."""
        if size not in self._like_sized:
            stretches = self.like_sized(self._shuffled_order.tolist(), size)
            batches = [batch for stretch in stretches for batch in stretch]
            batches.sort(key=self.work)
            ranks = ((0.5 + np.arange(len(batches)) * _GOLDEN_RATIO) % 1).argsort().argsort()
            self._like_sized[size] = [batches[rank] for rank in ranks]
        return self._like_sized[size]

    @cached_property
    def _shuffled_order(self) -> np.ndarray:
        keys = self.keys()
        by_content = np.arange(self.count) if keys is None else np.argsort(keys, kind="stable")
        # Sorting puts copies side by side. This generator is the same in every NumPy.
        return by_content[np.random.RandomState(0).permutation(self.count)]

    def calibration_batches(self, fixed_batch: int | None) -> Iterator[Sample]:
        size = fixed_batch or 1
        return (self.batch(start, size) for start in range(0, self.count, size))

    def spread(self, size: int, most: int) -> list[int]:
        """The starts of up to `most` batches, from all over the items, which may be sorted."""
        starts = range(0, self.count, size)
        taken = min(most, len(starts))
        return [starts[n * len(starts) // taken] for n in range(taken)]

    def feeds(self, items: Sequence[Sequence[int]]) -> list[Sample]:
        """`items` has a row of indices for each batch."""
        feeds: list[Sample] = [{} for _ in items]
        for position, spec in enumerate(self._specs):
            with (self.folder / f"{position}.bin").open("rb") as file:
                for feed, own in zip(feeds, items, strict=True):
                    if spec.batch_axis is None:
                        feed[spec.name] = self._read(file, spec, own[:1])[0, ...]
                    else:
                        samples = np.moveaxis(self._read(file, spec, own), 0, spec.batch_axis)
                        feed[spec.name] = np.ascontiguousarray(samples)
        return feeds

    def _read(self, file: io.BufferedReader, spec: Input, items: Sequence[int]) -> np.ndarray:
        preprocess, pixels = self._layout.preprocess, spec.name == self._layout.pixels_input
        dtype, shapes = np.dtype("uint8" if pixels else spec.dtype), self._shapes.get(spec.name)
        rows = []
        for item in items:
            row = np.empty(spec.shape if shapes is None else shapes[item], dtype)
            start = item * row.size if shapes is None else int(self._starts[spec.name][item])
            file.seek(start * dtype.itemsize)
            if file.readinto(row.reshape(-1).view("uint8").data) != row.nbytes:
                raise StorageError(f"{file.name} is cut short. Delete its folder, and try again")
            rows.append(row)
        if spec.size_names:
            rows = own_sizes.padded_alike(rows, spec)
        else:  # a bucket is calibrated on items of any size
            rows = [own_sizes.padded(row, spec.shape, spec.pad_value) for row in rows]
        samples = np.stack(rows)
        if not pixels or not preprocess:
            return samples
        wanted = self._normalised_as or preprocess
        if wanted.channels != preprocess.channels:
            samples = np.flip(samples, 1 if spec.image_layout == "chw" else 3)
        return normalise(samples, spec, wanted)


def _read_entry(archive: zipfile.ZipFile, index: int) -> np.ndarray:
    with archive.open(f"{index}.npy") as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


class Calibration:
    """The calls that calibrate a quantiser, read from disk on each pass.

    It is both an iterable and the data reader that ONNX Runtime and Model Optimizer take.
    """

    def __init__(self, items: Inputs, fixed_batch: int | None) -> None:
        self._items, self._fixed_batch = items, fixed_batch
        self.folder = items.folder
        self.rewind()

    def __iter__(self) -> Iterator[Sample]:
        for feed in self._items.calibration_batches(self._fixed_batch):
            heartbeat("calibrating")
            yield feed

    def __len__(self) -> int:
        return len(range(0, self._items.count, self._fixed_batch or 1))

    def get_first(self) -> Sample:
        return next(iter(self))

    def get_next(self) -> Sample | None:
        return next(self._unread, None)

    def rewind(self) -> None:
        self._unread = iter(self)


def write_inputs(
    folder: Path,
    specs: Sequence[Input],
    samples: Iterator[tuple[str, int, Sample]],
    pixels_input: str | None = None,
    preprocess: Preprocess | None = None,
) -> np.ndarray:
    """Store (name, label, sample) triples, and return the labels."""
    labels, shapes = [], {spec.name: list[tuple[int, ...]]() for spec in specs if spec.size_names}
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context((folder / f"{n}.bin").open("wb")) for n in range(len(specs))]
        names = stack.enter_context((folder / _NAMES_FILE).open("w"))
        for name, label, sample in samples:
            for spec, file in zip(specs, files, strict=True):
                dtype = "uint8" if spec.name == pixels_input else spec.dtype
                file.write(np.asarray(sample[spec.name], dtype).tobytes())
            for key, own in shapes.items():
                own.append(sample[key].shape)
            names.write(json.dumps(name) + "\n")
            labels.append(label)
    for position, spec in enumerate(specs):
        if spec.size_names:
            np.save(folder / _SHAPES_FILE.format(position), np.array(shapes[spec.name], "i8"))
    stored = np.array(labels, np.int32)
    np.save(folder / _LABELS_FILE, stored)
    (folder / _LAYOUT_FILE).write_text(dumps(_Layout(len(labels), pixels_input, preprocess)))
    return stored


def write_frames(folder: Path, frames: Sequence[Sequence[int]]) -> None:
    """A frame is a picture's size, and then its placement."""
    np.save(folder / _FRAMES_FILE, np.array(frames, np.int32))


def write_targets(
    folder: Path, targets: Iterable[np.ndarray | None], name: str = _TARGETS_FILE
) -> int:
    """Store the target of each item that has one, and return their number."""
    with zipfile.ZipFile(folder / name, "w") as archive:
        for index, target in enumerate(targets):
            if target is not None:
                heartbeat()
                entry = zipfile.ZipInfo(f"{index}.npy")  # undated, so that the hash repeats
                entry.compress_type = zipfile.ZIP_DEFLATED
                with archive.open(entry, "w") as stream:
                    np.lib.format.write_array(stream, target, allow_pickle=False)
    if not archive.filelist:
        (folder / name).unlink()
    return len(archive.filelist)


def set_labels_aside(folder: Path) -> None:
    """Calibration does not depend on labels, so its hash is that of unlabelled items."""
    labels = np.load(folder / _LABELS_FILE)
    np.save(folder / _CALIBRATION_LABELS_FILE, labels)
    np.save(folder / _LABELS_FILE, np.full_like(labels, UNLABELLED))


def loaded_for(inputs: Artifact) -> tuple[LoadedFile, ...] | None:
    """The files that --preprocess loaded, or None if the artifact does not list them."""
    if LOADED_FILE not in inputs.files:
        return None
    listed = json.loads((inputs.folder / LOADED_FILE).read_bytes())
    return from_plain(tuple[LoadedFile, ...], listed)


def check_size(specs: Sequence[Input], batch: int, name: str) -> None:
    size = sum(math.prod(s.shape_at(batch)) * np.dtype(s.dtype).itemsize for s in specs)
    if size > size_limits.BATCH_BYTES:
        raise UsageError(
            f"{name}: the inputs of a batch of {batch} take {size / 2**30:,.0f} GiB; the limit is "
            f"{size_limits.BATCH_BYTES >> 30} GiB. Give a smaller --shape or --batch"
        )
