"""How a Hugging Face detector scores its boxes, and what it does about padding."""

import contextlib
from types import SimpleNamespace
from typing import Any

import torch

from infer_bench.core.manifest import Preprocess

# Of 255. The padding is within half a level of the mean, and an INT8 input can double that.
_PADDING_LEVELS = 1.1
_PROBE_LOGIT = 3.0  # its sigmoid is more than a softmax gives to any of several equal logits


def head(processor: Any) -> str:
    """The head whose scores are those of the processor's own post-processing."""
    logits = torch.full((1, 5, 3), _PROBE_LOGIT)
    result = SimpleNamespace(logits=logits, pred_boxes=torch.full((1, 5, 4), 0.5))
    with contextlib.suppress(AttributeError, TypeError):  # it has none, or needs other outputs
        (found,) = processor.post_process_object_detection(result, 0.0, [(100, 100)])
        if torch.isclose(found["scores"].max(), logits.sigmoid().max()):
            return "detr-sigmoid"
    return "detr"


def heeds_mask(model: Any, shape: tuple[int, ...]) -> bool:
    """Found by trial, since some models take a pixel_mask and never use it."""
    pixels = torch.randn(1, *shape, generator=torch.Generator().manual_seed(0))
    whole, half = torch.ones(2, 1, *shape[1:], dtype=torch.long)
    half[..., shape[-1] // 2 :] = 0
    # It may take no mask. If it does not run at this shape, that is reported later.
    with contextlib.suppress(Exception), torch.no_grad():
        first, second = (model(pixel_values=pixels, pixel_mask=m).logits for m in (whole, half))
        return not torch.equal(first, second)
    return False


def unpadded_part(pixels: Any, preprocess: Preprocess) -> tuple[Any, Any]:
    """The pixel_mask of a batch, and the factors that turn shares of a picture into the input's.

    The padding is the last rows and columns that are wholly of the mean colour.
    """
    least = _PADDING_LEVELS * preprocess.scale / 255 / min(preprocess.std)
    shown = (pixels.abs().amax(1) > least).to(pixels.dtype)
    rows, columns = (_up_to_last(shown.amax(axis)) for axis in (2, 1))
    shares = torch.stack([columns.mean(1), rows.mean(1)] * 2, 1)
    return (rows[:, :, None] * columns[:, None]).long(), shares[:, None]


def _up_to_last(shown: Any) -> Any:
    """Ones up to the last 1 in each row. The first always counts, as for a blank picture."""
    places = torch.ones_like(shown).cumsum(1) - 1
    return (places <= (places * shown).amax(1, keepdim=True)).to(shown.dtype)


def padding_notes(processor: Any) -> tuple[str, ...]:
    if not getattr(processor, "pad_size", None):
        return ()
    return (
        "its boxes are read as shares of the picture without its padding, as transformers' "
        "pipeline reads them. A model that was trained on padded labels gives other shares: if "
        "its boxes are too small, give --resize stretch",
    )
