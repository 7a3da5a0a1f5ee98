"""Reads a Dataset, a DataLoader, arrays or any iterable once, in a repeatable order."""

import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.api.objects.values import UnusableData, is_array
from infer_bench.config import size_limits


@dataclass(frozen=True)
class Source:
    elements: Iterable[Any]
    batched: bool | None  # None if only its elements can tell
    has_length: bool = True
    dataset: Any = None  # what its samples come from, if that can be indexed
    first_index: int = 0  # in `dataset`
    in_order: bool = True  # the samples come in the order that iterating over the data gives


def source_of(data: Any, most: int | None = None) -> Source:
    """Where the data can be indexed, `most` samples are drawn from all over it."""
    if is_torch(data, "DataLoader"):
        return _of_a_loader(data, most)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        raise UnusableData(
            "which of a DataFrame's columns are inputs is not known. "
            "Give (frame[inputs], frame[label])"
        )
    if isinstance(data, tuple | Mapping) or _is_one_batch(data) or hasattr(data, "iloc"):
        data = _Columns(data)
    elif _is_plain_image_folder(data):  # its files are copied, and need no decoding
        files = [(Path(file), label) for file, label in data.samples]
        return Source(map(files.__getitem__, _drawn(range(len(files)), most)), False, dataset=data)
    if _can_be_indexed(data):
        indices = _drawn(range(len(data)), most)
        singly = isinstance(data, _Columns) or hasattr(data, "shape") or is_torch(data, "Dataset")
        if most and not singly:  # if they are batches, only the first of them will be read
            indices = np.random.default_rng(0).permutation(indices).tolist()
        return Source(map(data.__getitem__, indices), False if singly else None, dataset=data)
    if not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise UnusableData(
            f"it is a {type(data).__name__}. Give a path, a Dataset, a DataLoader, arrays or an "
            "iterable"
        )
    return Source(data, None, _has_length(data))


def is_torch(value: Any, kind: str) -> bool:
    library = sys.modules.get("torch.utils.data")  # imported by whoever made one
    return bool(library) and isinstance(value, getattr(library, kind))


def _of_a_loader(loader: Any, most: int | None) -> Source:
    """Read in the Dataset's order, so that shuffling and drop_last change nothing."""
    plain = sys.modules["torch.utils.data"].DataLoader
    batched = True if loader.batch_sampler is not None else None
    as_it_is = type(loader).__iter__ is not plain.__iter__ or not batched
    if as_it_is or is_torch(loader.dataset, "IterableDataset"):
        return Source(loader, batched, _has_length(loader), in_order=False)
    own_batches = loader.batch_size is None
    drawn = itertools.chain.from_iterable(loader.batch_sampler) if own_batches else loader.sampler
    indices = [*itertools.islice(drawn, size_limits.ITEMS + 1)]
    _check_count(len(indices))
    in_order = indices == (ordered := sorted(indices))
    ordered = [*_drawn(ordered, most)]
    again = plain(
        loader.dataset,
        batch_size=loader.batch_size or len(next(iter(loader.batch_sampler), [0])),
        sampler=ordered,
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
    )
    return Source(again, True, True, loader.dataset, ordered[0] if ordered else 0, in_order)


def _drawn(indices: Sequence[Any], most: int | None) -> Sequence[Any]:
    if most is None or len(indices) <= most:
        _check_count(len(indices))
        return indices
    chosen = np.random.default_rng(0).choice(len(indices), most, replace=False)
    return [indices[n] for n in sorted(chosen.tolist())]


def _check_count(count: int) -> None:
    if count > size_limits.ITEMS:
        raise UnusableData(f"it has more than {size_limits.ITEMS:,} items, the limit. Give a part")


def _has_length(data: Any) -> bool:
    try:
        return len(data) >= 0
    except TypeError:
        return False


def _can_be_indexed(data: Any) -> bool:
    indexed = hasattr(data, "__getitem__") and _has_length(data)
    return indexed and not is_torch(data, "IterableDataset")


def _is_plain_image_folder(data: Any) -> bool:
    folder = sys.modules.get("torchvision.datasets.folder")
    if not folder or type(data) is not folder.ImageFolder:
        return False
    return data.loader is folder.default_loader and not (data.transform or data.target_transform)


def _is_one_batch(data: Any) -> bool:
    """Whether it is [inputs, labels], as `next(iter(loader))` gives them."""
    if not (isinstance(data, list) and len(data) == 2 and all(map(is_array, data))):
        return False
    return len(data[0]) == len(data[1]) and len(data[0].shape) > len(data[1].shape)


class _Columns:
    """(inputs, labels), or a dict by input name, with the samples along each one's first axis."""

    def __init__(self, data: Any) -> None:
        self._lengths: list[int] = []
        self._columns = self._read(tuple(data) if isinstance(data, list) else data, top=True)
        if len(set(self._lengths)) != 1:
            raise UnusableData(
                f"its parts have {', '.join(map(str, self._lengths)) or 'no'} samples. "
                "Give (inputs, labels) of one length, or a list of samples"
            )

    def __len__(self) -> int:
        return self._lengths[0]

    def __getitem__(self, index: int) -> Any:
        def row(part: Any) -> Any:
            if isinstance(part, dict):
                return {name: row(each) for name, each in part.items()}
            return tuple(map(row, part)) if isinstance(part, tuple) else part[index]

        return row(self._columns)

    def _read(self, part: Any, top: bool = False) -> Any:
        if isinstance(part, Mapping):
            return {name: self._read(each) for name, each in part.items()}
        if isinstance(part, tuple) and (top or all(map(is_array, part))):
            return tuple(map(self._read, part))
        if isinstance(part, str) or not isinstance(part, Sized) or not _can_be_indexed(part):
            raise UnusableData(
                f"a part of it is a {type(part).__name__}. Give (inputs, labels) as arrays or "
                "lists; for an iterable, give its labels as labels="
            )
        self._lengths.append(len(part))
        if hasattr(part, "iloc"):  # pandas would index by name
            return part.to_numpy()  # type: ignore[attr-defined]
        return list(part) if isinstance(part, tuple) else part
