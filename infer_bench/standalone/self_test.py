"""The self-test, which checks that this machine computes what was measured, and times it."""

import io
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .array_samples import Arrays
from .deployed_model import FOLDER, Model, made_up_inputs
from .engine_lanes import Lane
from .own_code import file_hash
from .picture_samples import main_input

RECORDED_FILE = "self_test_outputs.npz"
_FAST_DB, _ENLARGED = 15, 4
Finding = tuple[bool, str]  # whether it passed, and in words


def self_test(model: Model, seconds: float) -> bool:
    deployment, passed = model.deployment, True
    for name, (fine, finding) in _findings(model):
        print(f"{name}: {finding}")
        passed &= fine
    if note := deployment["self_test"].get("note"):
        print(f"note: {note}")
    report = f"the report has {deployment['p50_ms']:.3g} ms on {deployment['machine']}"
    paced = ", paced" if deployment["paced"] else ""
    sized = ", on items of other sizes than this made-up one" if model.keeps_sizes else ""
    print(f"p50 {p50_ms(model, seconds):.4g} ms; {report}{paced}{sized}")
    print(f"self-test {'passed' if passed else 'FAILED'}")
    return passed


def p50_ms(model: Model, seconds: float) -> float:
    def timed(lane: Lane, feed: Arrays) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline or len(times) < 3:
            lane(feed)
            times.append(time.perf_counter() - start)
        return times[len(times) // 4 :]  # the others warm up

    lanes, callers = model.deployment["lanes"], model.deployment["concurrency"] or 1
    with model.engine_turn():
        times = [each for own in model.lanes.each(timed, model.example) for each in own]
    return 1e3 * statistics.median(times) * callers / lanes  # the callers wait for a lane


def _findings(model: Model) -> Iterator[tuple[str, Finding]]:
    deployment = model.deployment
    test, batch, samples = deployment["self_test"], deployment["batch"], [*model.made_up_samples()]
    batch = 1 if model.keeps_sizes else batch
    endless = itertools.cycle(samples)  # as the sweep filled its last batch
    feeds = [model.feed([*itertools.islice(endless, batch)]) for _ in samples[::batch]]
    calls, rows = model.call(feeds), batch if deployment["per_item"] else None
    stored = dict(np.load(FOLDER / RECORDED_FILE)) if "outputs" in test else {}
    for spec, expected in zip(model.inputs, test.get("inputs", ()), strict=False):
        fed = [feed[spec.name] for feed in feeds]
        fine, finding = _against_the_record(fed, expected, stored, "what was measured")
        if not fine:
            yield f"input '{spec.name}'", (fine, f"{finding}. The preprocessing has changed")
    for n, spec in enumerate(deployment["outputs"]):
        got = [call[n] for call in calls]
        if expected := stored and test["outputs"][n]:
            measured = "the measured engine's output"
            yield spec["name"], _against_the_record(got, expected, stored, measured)
        else:
            yield spec["name"], _without_a_record(got, rows, spec["width"])
    if deployment["fast_preprocessing"]:
        yield "fast preprocessing", _against_the_makers(model)
    for place, hashed in deployment["code"].items():
        if file_hash(model.code.folder / place) != hashed:
            yield f"code/{place}", (False, "it is not the file that was measured")
    if ":" in model.reading.head:  # a user's head must find all that it loads
        model.interpret(model.predict(samples[:1])[0])


def _against_the_makers(model: Model) -> Finding:
    """Compare the two kinds of preprocessing on a large JPEG and a large frame."""
    from PIL import Image

    small = Image.fromarray(made_up_inputs()["pictures"][0])
    large, file = small.resize((_ENLARGED * small.width, _ENLARGED * small.height)), io.BytesIO()
    large.save(file, "JPEG", quality=95, subsampling=0)
    name, frame = main_input(model.inputs).name, np.asarray(large)
    wanted = model.raw_items.pictures.made_up_sample(frame)[name]
    raw = model.raw_items
    samples = (raw.preprocess(raw.decode(each)).sample for each in (file.getvalue(), frame))
    found = min(_snr_db(wanted, sample[name]) for sample in samples)
    return found >= _FAST_DB, f"SNR {found:.0f} dB against the makers'; {_FAST_DB} is needed"


def _against_the_record(
    calls: Sequence[np.ndarray], expected: dict[str, Any], stored: Mapping[str, np.ndarray], of: str
) -> Finding:
    """`calls` has one input or output of each call. `expected` names its parts in `stored`."""
    for got, shape in zip(calls, expected["shapes"], strict=True):
        if list(got.shape) != shape:
            return False, f"the shape {got.shape}, not {tuple(shape)}"
    values = np.concatenate([got.ravel() for got in calls])
    margins = []
    for name, needed_db in expected["snr_db"].items():
        wanted, got = stored[f"{name}/values"], values[stored[f"{name}/places"]]
        if not np.array_equal(wanted, got, wanted.dtype.kind == "f"):
            margins.append((_snr_db(wanted, got) - needed_db, needed_db))
    if not margins:
        return True, f"equal to {of}" if values.size else f"empty, as was {of}"
    margin, needed_db = min(margins)
    return margin >= 0, f"SNR {needed_db + margin:.0f} dB against {of}; {needed_db:g} is needed"


def _without_a_record(calls: Sequence[np.ndarray], rows: int | None, width: int | None) -> Finding:
    """`rows` is the batch size, if each item has a row, and `width` that of a vector."""
    for got in calls:
        if (rows and got.shape[:1] != (rows,)) or (rows and width and got.size != rows * width):
            return False, f"the shape {got.shape} does not fit a batch of {rows}"
        if not np.isfinite(got).all():
            return False, "it has NaN or infinite values"
    return True, f"finite, with the shape {calls[0].shape}; its values are not compared"


def _snr_db(wanted: np.ndarray, got: np.ndarray) -> float:
    finite = np.isfinite(wanted)
    wanted, got = wanted[finite].astype("f8"), got[finite].astype("f8")
    if not np.isfinite(got).all():
        return -math.inf
    signal, noise = max(np.sum(wanted**2), 1e-6), max(np.sum((got - wanted) ** 2), 1e-30)
    return 10 * (math.log10(signal) - math.log10(noise))
