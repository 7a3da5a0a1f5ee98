"""The made-up inputs of a deployment's self-test, and what the sweep recorded of them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from infer_bench.core.items import unpack
from infer_bench.core.records import Excerpts, MadeUpInputs
from infer_bench.data import self_test_inputs
from infer_bench.data.inputs import Inputs
from infer_bench.data.self_test_inputs import ARRAYS, PICTURE_SIZE, PICTURES, TEXTS
from infer_bench.harness.measured import Measured
from infer_bench.standalone.deployed_model import MADE_UP_INPUTS_FILE
from infer_bench.standalone.self_test import RECORDED_FILE
from infer_bench.tasks.floors import coarsest

NOT_RECORDED = (
    "the run did not record this cell's outputs on made-up inputs, so the self-test checks only "
    "shapes and finiteness. To have it check values, sweep again"
)
_NOTHING_FOUND = (
    "the model's outputs on the self-test's made-up inputs are empty, zero or random, so a broken "
    "engine could pass. Try it on an item of yours too"
)
_SAME_ENGINE_DB = 15  # above the output check's floor; another CPU's kernels round differently
# Another CPU's kernels may err as much as the measured ones did, and in the other direction.
_OTHER_KERNELS_DB = 10
_MOST_DB, _MOST_FOR_SCORES_DB, _INPUTS_DB = 65, 30, 50
Arrays = dict[str, Any]


def write(measured: Measured, folder: Path, takes_pictures: bool) -> dict[str, Any]:
    """Write the self-test's files, and return how run.py is to judge what it computes."""
    recorded = measured.run.checks[measured.cell.id].self_test
    inputs = _as_swept(measured, recorded.made_up, takes_pictures) if recorded else None
    if not recorded or not inputs:
        np.savez_compressed(folder / MADE_UP_INPUTS_FILE, **_any_inputs(measured, takes_pictures))
        return {"note": NOT_RECORDED}
    np.savez_compressed(folder / MADE_UP_INPUTS_FILE, **inputs)
    manifest, stored = measured.model.manifest, Arrays()
    floor = coarsest(measured.cell.precision, manifest.stored_precision).traits.snr_floor_db
    fed = [
        _expected(f"input_{n}", each, [_INPUTS_DB], stored)
        for n, each in enumerate(recorded.inputs)
    ]
    outputs = [
        None
        if spec.kind == "random"
        else _expected(f"output_{n}", each, _floors(each, floor), stored)
        for n, (spec, each) in enumerate(zip(manifest.outputs, recorded.outputs, strict=True))
    ]
    np.savez_compressed(folder / RECORDED_FILE, **stored)
    values = (each for key, each in stored.items() if re.fullmatch("output.*values", key))
    informative = any(np.nan_to_num(each, posinf=0, neginf=0).any() for each in values)
    return {"inputs": fed, "outputs": outputs, "note": None if informative else _NOTHING_FOUND}


def _expected(
    name: str, excerpts: Excerpts, floors_db: Sequence[float], stored: Arrays
) -> dict[str, Any]:
    needed = {}
    for number, (part, floor_db) in enumerate(zip(excerpts.parts, floors_db, strict=False)):
        key = f"{name}_{number}"
        stored |= {f"{key}/places": unpack(part.places), f"{key}/values": unpack(part.values)}
        needed[key] = floor_db
    return {"shapes": excerpts.shapes, "snr_db": needed}


def _floors(excerpts: Excerpts, floor_db: int) -> list[float]:
    """A floor is higher where the cell kept close to the reference: an offset flatters any SNR."""
    whole, *scores = (round(part.snr_db or 0) - _OTHER_KERNELS_DB for part in excerpts.parts)
    of_whole = max(floor_db + _SAME_ENGINE_DB, min(whole, _MOST_DB))
    return [of_whole, *(min(each, _MOST_FOR_SCORES_DB) for each in scores if each > 0)]


def _as_swept(measured: Measured, made_up: MadeUpInputs, takes_pictures: bool) -> Arrays | None:
    if made_up.kind == PICTURES and not takes_pictures:
        return _preprocessed(measured, made_up)
    tokenizer = measured.tokenizer if made_up.kind == TEXTS else None
    arrays = self_test_inputs.make(made_up, measured.model.manifest, tokenizer)
    same = self_test_inputs.checksum(arrays) == made_up.checksum
    return arrays if same else _preprocessed(measured, made_up)


def _preprocessed(measured: Measured, made_up: MadeUpInputs) -> Arrays | None:
    """The cached inputs, for when they cannot be made again, as a bundle's function is absent."""
    specs = measured.model.manifest.inputs
    for evaluation in measured.evaluations():
        if self_test_inputs.described(evaluation.folder) == made_up:
            items = Inputs(evaluation.folder / self_test_inputs.FOLDER, specs)
            feeds = (items.batch(n, 1) for n in range(items.count))
            specs = tuple(spec.with_sizes(items.sizes(0)) for spec in specs)
            samples = [{s.name: feed[s.name].reshape(s.shape) for s in specs} for feed in feeds]
            return self_test_inputs.stacked(samples)
    return None


def _any_inputs(measured: Measured, takes_pictures: bool) -> Arrays:
    manifest, size = measured.model.manifest, PICTURE_SIZE
    count = self_test_inputs.item_count(manifest)
    if manifest.tokenizer:
        return self_test_inputs.make(MadeUpInputs(TEXTS, count), manifest, measured.tokenizer)
    if "preprocess" in measured.run.header.request:  # it may take the data's size only
        seen = measured.evaluation and Inputs(measured.evaluation.folder, manifest.inputs).size(0)
        size = seen or (manifest.picture_size if manifest.image_input else size)
    made_up = MadeUpInputs(PICTURES if takes_pictures else ARRAYS, count, size)
    return self_test_inputs.make(made_up, manifest, None)
