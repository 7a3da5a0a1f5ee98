"""A Hugging Face image processor, as preprocessing that needs no transformers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from infer_bench.config.source import Shapes
from infer_bench.core.errors import UsageError
from infer_bench.core.task import RESIZES
from infer_bench.models import processors
from infer_bench.models.processors import Pictures

INPUT, MASK = "pixel_values", "pixel_mask"
PADDED = "letterbox-mean"
_SQUARE = (300, 300)


def from_processor(
    processor: Any,
    shapes: Shapes,
    keeps_sizes: bool = False,
    heeds_mask: Callable[[tuple[int, ...]], bool] = lambda shape: False,
) -> Pictures:
    """`heeds_mask` says whether the model, at a shape, can be told where its padding is."""
    wide, tall = (processor(images=each, return_tensors="pt") for each in processors.probes())
    fixed = wide[INPUT].shape == tall[INPUT].shape
    pads = fixed and any(MASK in each and not each[MASK].all() for each in (wide, tall))
    found = _closest(processor, wide[INPUT].shape[-2] if fixed else None, pads)
    asked = shapes.get(INPUT, shapes.get("", found.shape))
    if len(asked) < 2:
        raise UsageError("--shape: this model takes pictures. Give their size, as in --size 224")
    found = replace(found, shape=(found.shape[0], *asked[-2:]))
    return found if fixed or keeps_sizes else _at_one_size(found, heeds_mask(found.shape))


def reduces_labels(processor: Any) -> bool:
    """Whether 0 in a mask is no class, and 1 is the first. Older files have the shorter name."""
    return any(getattr(processor, key, False) for key in ("do_reduce_labels", "reduce_labels"))


def _closest(processor: Any, height: int | None, pads: bool) -> Pictures:
    """`height` is None if the processor gives each picture a size of its own."""
    settings, process = processor.to_dict(), partial(_processed, processor)
    if timm := settings.get("data_config"):
        return processors.of_timm(timm)
    method = Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)).name.lower()
    if not height:
        found = processors.closest(process, ["stretch"], [], method)
        return replace(found, shape=process(Image.new("RGB", _SQUARE)).shape)
    if pads:
        found = processors.closest(process, [PADDED], [], method)
        # No --preprocess function can help here, since boxes are put back by our own placement.
        note = "its processor may leave room on both sides of a picture. Here each is fitted to "
        note += "the input before it is padded, which can change its accuracy"
        return replace(found, notes=(note,)) if found.assumed else found
    resizes = ("stretch", "crop-floor", *RESIZES)
    return processors.closest(process, resizes, _crops(settings, height), method)


def _at_one_size(found: Pictures, pads: bool) -> Pictures:
    size = "x".join(map(str, found.shape[1:]))
    how = f"fitted into {size} and padded" if pads else f"stretched to {size}"
    note = (
        "its processor keeps each picture's proportions, but an engine is built for one size. So "
        f"pictures are {how}, which can change its accuracy. --size HxW sets a size with your "
        "pictures' proportions"
    )
    preprocess = replace(found.preprocess, resize=PADDED) if pads else found.preprocess
    return replace(found, preprocess=preprocess, notes=(note, *found.notes))


def _processed(processor: Any, picture: Image.Image) -> np.ndarray:
    return processor(images=picture, return_tensors="pt")[INPUT][0].numpy()


def _crops(settings: dict[str, Any], side: int) -> list[float]:
    size = settings.get("size") or {}
    resized = size.get("shortest_edge") or size.get("height") or side
    return [share for share in (side / resized, settings.get("crop_pct"), 224 / 256) if share]
