"""A Hugging Face image processor, as preprocessing that needs only Pillow."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from infer_bench.config.source import Shapes
from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import Input, Preprocess
from infer_bench.data import samples
from infer_bench.standalone.array_samples import normalise
from infer_bench.standalone.picture_input import to_pixels

INPUT = "pixel_values"
_PROBES = ((403, 300), (300, 437))  # a crop of these has a pixel to spare on one side
_SAME_LEVELS = 0.5  # of 255, on average. Pillow and torchvision round differently


@dataclass(frozen=True)
class Pictures:
    shape: tuple[int, ...]
    preprocess: Preprocess
    assumed: bool
    notes: tuple[str, ...]


def from_processor(processor: Any, shapes: Shapes, keeps_sizes: bool = False) -> Pictures:
    """Processors give the same settings different meanings, so each meaning is tried."""
    photo = samples.sample_photos(seed=0).read(0)
    probes = [photo.resize(size) for size in _PROBES]
    wanted = [_processed(processor, probe) for probe in probes]
    fixed = wanted[0].shape == wanted[1].shape
    if fixed:
        shape = wanted[0].shape
        candidates = _candidates(processor, shape[1])
    else:
        side = _processed(processor, photo.resize((300, 300))).shape[-1]
        shape, candidates = (len(wanted[0]), side, side), [_stretching(processor)]
    errors = {each: _pixel_error(each, probes, wanted) for each in candidates}
    best = min(errors, key=errors.__getitem__)
    asked = shapes.get(INPUT, shapes.get("", shape))
    if len(asked) < 2:
        raise UsageError("--shape: this model takes pictures. Give their size, as in --size 224")
    shape, notes = (shape[0], *asked[-2:]), []
    if not fixed and not keeps_sizes:
        notes.append(
            f"its processor keeps each picture's proportions, but an engine is built for one size. "
            f"So pictures are stretched to {shape[1]}x{shape[2]}, which can change its accuracy. "
            "--size HxW sets a size with your pictures' proportions"
        )
    if differs := errors[best] > _SAME_LEVELS:
        notes.append(
            f"its processor gives other pixels than these settings do, by {errors[best]:.1f} of "
            "255 on average. For the same pixels, call it in a --preprocess function"
        )
    return Pictures(shape, best, differs, tuple(notes))


def _processed(processor: Any, picture: Image.Image) -> np.ndarray:
    return processor(images=picture, return_tensors="pt")[INPUT][0].numpy()


def _stretching(processor: Any) -> Preprocess:
    settings = processor.to_dict()
    if timm := settings.get("data_config"):
        mean, std, method = timm["mean"], timm["std"], timm["interpolation"]
    else:
        normalises = settings.get("do_normalize") and settings.get("image_mean") is not None
        mean, std = (settings["image_mean"], settings["image_std"]) if normalises else (0, 1)
        method = Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)).name.lower()
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    return Preprocess(
        "stretch",
        interpolation=method,
        scale=round(255.0 * factor, 6),
        mean=tuple(np.ravel(mean).astype(float).tolist()),
        std=tuple(np.ravel(std).astype(float).tolist()),
        channels="bgr" if settings.get("do_flip_channel_order") else "rgb",
    )


def _candidates(processor: Any, side: int) -> list[Preprocess]:
    settings, stretching = processor.to_dict(), _stretching(processor)
    size = settings.get("size") or {}
    resized = size.get("shortest_edge") or size.get("height") or side
    shares = (side / resized, settings.get("data_config", settings).get("crop_pct"), 224 / 256)
    return [stretching] + [
        replace(stretching, resize=resize, crop=share)
        for resize in ("crop-floor", "crop", "stretch-crop")
        for share in shares
        if share and share <= 1
    ]


def _pixel_error(
    preprocess: Preprocess, probes: list[Image.Image], wanted: list[np.ndarray]
) -> float:
    errors = []
    for probe, theirs in zip(probes, wanted, strict=True):
        spec = Input(INPUT, "float32", theirs.shape)
        ours = normalise(to_pixels(probe, spec, preprocess), spec, preprocess)
        errors.append(np.abs(ours - theirs).mean())
    return float(max(errors) * np.mean(preprocess.std) * 255 / preprocess.scale)
