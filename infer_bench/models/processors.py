"""The preprocessing that gives the pixels of a maker's own code, found by running that code.

Makers give the same settings different meanings, so a setting is only a candidate.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from infer_bench.core.manifest import Input, Preprocess
from infer_bench.core.task import INTERPOLATIONS, RESIZES
from infer_bench.data import samples
from infer_bench.standalone.array_samples import normalise
from infer_bench.standalone.picture_input import to_pixels

Process = Callable[[Image.Image], np.ndarray]  # it gives channels, rows and columns
_PROBES = ((403, 300), (300, 437))  # a crop of these has a pixel to spare on one side
_SAME_LEVELS = 0.5  # of 255, on average. Pillow and torchvision round differently
_EXACT_LEVELS = 0.01


@dataclass(frozen=True)
class Pictures:
    shape: tuple[int, ...]
    preprocess: Preprocess
    assumed: bool = False
    notes: tuple[str, ...] = ()


def of_timm(config: dict[str, Any]) -> Pictures:
    """`config` is a model's pretrained_cfg."""
    import timm.data

    data = timm.data.resolve_data_config(config)
    transform, shape = timm.data.create_transform(**data), tuple(data["input_size"])
    if shape[0] not in (1, 3):  # it takes arrays, which no preprocessing touches
        return Pictures(shape, Preprocess())

    def process(picture: Image.Image) -> np.ndarray:
        return transform(picture.convert("L") if shape[0] == 1 else picture).numpy()

    resizes = ("stretch", "crop", *RESIZES)
    return closest(process, resizes, [data["crop_pct"]], data["interpolation"])


def probes() -> list[Image.Image]:
    photo = samples.sample_photos(seed=0).read(0)
    return [photo.resize(size) for size in _PROBES]


def closest(
    process: Process, resizes: Sequence[str], crops: Sequence[float], interpolation: str
) -> Pictures:
    """Of two candidates that give the same pixels, the earlier is taken."""
    pairs = [(probe, process(probe)) for probe in probes()]
    plain = replace(_colours(process), interpolation=interpolation)
    candidates = (
        replace(plain, resize=resize, crop=crop)
        for resize in dict.fromkeys(resizes)
        for crop in (dict.fromkeys(crops) if "crop" in resize else [plain.crop])
    )
    best, error = _best(candidates, pairs)
    if error > _SAME_LEVELS:  # RF-DETR, for one, says bilinear and does not smooth
        other, its_error = _best((replace(best, interpolation=n) for n in INTERPOLATIONS), pairs)
        best, error = (other, its_error) if its_error <= _SAME_LEVELS else (best, error)
    if error <= _SAME_LEVELS:
        return Pictures(pairs[0][1].shape, best)
    note = (
        f"its processor gives other pixels than these settings do, by {error:.1f} of 255 on "
        "average. For the same pixels, call it in a --preprocess function"
    )
    return Pictures(pairs[0][1].shape, best, True, (note,))


def _colours(process: Process) -> Preprocess:
    """The scale, mean, deviation and order of channels, from what becomes of plain pictures."""
    black, white, red = (
        process(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white", "red")
    )
    rows, columns = np.nonzero(white[0] != black[0])  # the rest is padding
    if not len(rows):
        raise ValueError("it gives the same values for a black and a white picture")
    inside = (slice(None), int(np.median(rows)), int(np.median(columns)))
    black, white, red = (each[inside].astype(float) for each in (black, white, red))
    gain = white - black
    scale = 255.0 if np.allclose(gain, 255) else 1.0
    # Six digits leave out the noise of 32-bit floats.
    mean, std = (tuple(float(f"{n * scale:.6g}") + 0 for n in v / gain) for v in (-black, 1))
    is_bgr = ((red - black) / gain).argmax() == 2
    return Preprocess(scale=scale, mean=mean, std=std, channels="bgr" if is_bgr else "rgb")


def _best(
    candidates: Iterable[Preprocess], pairs: list[tuple[Image.Image, np.ndarray]]
) -> tuple[Preprocess, float]:
    errors = {}
    for each in candidates:
        errors[each] = max(_error_in_levels(each, *pair) for pair in pairs)
        if errors[each] < _EXACT_LEVELS:
            break
    return min(errors.items(), key=lambda entry: entry[1])


def _error_in_levels(preprocess: Preprocess, probe: Image.Image, theirs: np.ndarray) -> float:
    spec = Input("probe", "float32", theirs.shape)
    ours = normalise(to_pixels(probe, spec, preprocess), spec, preprocess)
    return float(np.abs(ours - theirs).mean() * np.mean(preprocess.std) * 255 / preprocess.scale)
