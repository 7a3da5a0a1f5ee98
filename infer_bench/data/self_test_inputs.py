"""The inputs of a deployed folder's self-test. They are made up, so that it holds no user's item.

A sweep preprocesses them as it does the data, and keeps them beside that.
"""

import contextlib
import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.core.artifact import SIDECAR_PREFIX
from infer_bench.core.errors import InferBenchError, StorageError
from infer_bench.core.manifest import TOKENIZER_FILE, Manifest
from infer_bench.core.records import MadeUpInputs
from infer_bench.core.serialization import dumps, from_plain
from infer_bench.data import synthetic
from infer_bench.data.collection import ARRAYS, PICTURES, TEXTS
from infer_bench.data.inputs import UNLABELLED, Sample, write_inputs

FOLDER = f"{SIDECAR_PREFIX}self-test"  # within the evaluation inputs
PICTURE_SIZE = (320, 240)  # not square, so that the way of resizing counts
_DESCRIPTION_FILE = "made-up.json"
_FEWEST, _MOST, _BYTES = 2, 8, 16 * 2**20
Convert = Callable[[str, Any], Sample]  # preprocesses an item, given its name and its content


def item_count(model: Manifest) -> int:
    size = sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in model.inputs)
    return min(max(_BYTES // max(size, 1), _FEWEST), _MOST)


def make(made_up: MadeUpInputs, model: Manifest, tokenizer: Path | None) -> dict[str, np.ndarray]:
    """Arrays of all items: the pictures, the texts, or one for each input."""
    count = made_up.count
    if made_up.kind == PICTURES:
        return {PICTURES: np.stack([synthetic.picture(made_up.size, n) for n in range(count)])}
    if made_up.kind == TEXTS:
        assert tokenizer
        return {TEXTS: np.array(synthetic.texts(_vocabulary(tokenizer), count))}
    return stacked([synthetic.positive_sample(model.inputs, n) for n in range(count)])


def stacked(samples: list[Sample]) -> dict[str, np.ndarray]:
    return {f"input_{n}": np.stack([s[name] for s in samples]) for n, name in enumerate(samples[0])}


def checksum(arrays: dict[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()[:16]


def write(
    inputs: Path,
    model: Manifest,
    exported: Path | None,
    has_function: bool,
    data_size: tuple[int, ...] | None,
    converter_for: Callable[[str], Convert],
) -> None:
    """Write the rawest form that can be preprocessed. `data_size` is that of a user's picture."""
    folder = inputs / FOLDER
    tokenizer = exported / TOKENIZER_FILE if exported and model.tokenizer else None
    for made_up in _forms(model, bool(tokenizer), has_function, data_size):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        arrays = make(made_up, model, tokenizer)
        items = {f"self-test#{n}": item for n, item in enumerate(_items(made_up, arrays, model))}
        image = model.image_input
        pixels = image.name if image and made_up.kind == PICTURES and not has_function else None
        try:
            convert = converter_for(made_up.kind)
            samples = ((name, UNLABELLED, convert(name, item)) for name, item in items.items())
            write_inputs(folder, model.inputs, samples, pixels, model.preprocess)
        except StorageError:
            raise
        except InferBenchError:  # a user's function may take pictures of one size only
            continue
        (folder / _DESCRIPTION_FILE).write_text(dumps(replace(made_up, checksum=checksum(arrays))))
        return


def described(inputs: Path) -> MadeUpInputs | None:
    with contextlib.suppress(FileNotFoundError):
        text = (inputs / FOLDER / _DESCRIPTION_FILE).read_bytes()
        return from_plain(MadeUpInputs, json.loads(text))
    return None


def _forms(
    model: Manifest, takes_texts: bool, has_function: bool, data_size: tuple[int, ...] | None
) -> Iterator[MadeUpInputs]:
    count = item_count(model)
    if takes_texts:
        yield MadeUpInputs(TEXTS, count)
    elif has_function or (model.image_input and model.preprocess):
        sizes = [PICTURE_SIZE, model.picture_size if model.image_input else None, data_size]
        if model.open_sizes and data_size:  # an engine may be built for the data's sizes alone
            sizes = [data_size]
        yield from (MadeUpInputs(PICTURES, count, size) for size in sizes if size)
    yield MadeUpInputs(ARRAYS, count)


def _items(made_up: MadeUpInputs, arrays: dict[str, np.ndarray], model: Manifest) -> list[Any]:
    from PIL import Image  # a timing worker imports this module, and may lack it

    if made_up.kind == PICTURES:
        return [*map(Image.fromarray, arrays[PICTURES])]
    if made_up.kind == TEXTS:
        return arrays[TEXTS].tolist()
    named = dict(zip((spec.name for spec in model.inputs), arrays.values(), strict=True))
    return [{name: array[n] for name, array in named.items()} for n in range(made_up.count)]


def _vocabulary(tokenizer: Path) -> list[str]:
    listed = json.loads(tokenizer.read_bytes())["model"].get("vocab", ())
    tokens = (entry if isinstance(entry, str) else entry[0] for entry in listed)
    return sorted(token for token in tokens if token.isalpha())
