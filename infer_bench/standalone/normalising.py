"""From 8-bit pixels to a model's numbers."""

from typing import Any

import numpy as np


def normalise(pixels: np.ndarray, spec: Any, preprocess: Any) -> np.ndarray:
    if spec.dtype == "uint8":
        return pixels
    per_channel = (-1, 1, 1) if spec.image_layout == "chw" else (-1,)
    mean, std = (np.array(v, "f4").reshape(per_channel) for v in (preprocess.mean, preprocess.std))
    values = pixels.astype("f4") / np.float32(255 / preprocess.scale)
    return ((values - mean) / std).astype(spec.dtype, copy=False)
