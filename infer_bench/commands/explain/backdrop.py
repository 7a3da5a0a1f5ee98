"""The picture to draw an item's answers on. Workers only, since it needs Pillow."""

import contextlib
from pathlib import Path

import numpy as np
from PIL import Image

from infer_bench.core.manifest import Manifest
from infer_bench.core.row import known
from infer_bench.data.inputs import FINGERPRINTS_FILE, Inputs, fingerprint
from infer_bench.standalone import picture_input


def original(folder: str | None, inputs: Path, name: str) -> Image.Image | None:
    """None unless the very file that was evaluated is still there."""
    if not folder:
        return None
    file = Path(folder, name)
    with contextlib.suppress(OSError):
        evaluated = np.load(inputs / FINGERPRINTS_FILE).tolist()
        if file.is_file() and fingerprint(file.read_bytes()) in evaluated:
            return picture_input.decode(file)
    return None


def from_input(model: Manifest, inputs: Inputs, index: int) -> Image.Image:
    """What the model saw, brought back to the picture's size."""
    spec, steps = known(model.image_input), known(model.preprocess)
    values = inputs.batch(index, 1)[spec.name].reshape(spec.shape).astype("f4")
    if spec.image_layout == "chw":
        values = values.transpose(1, 2, 0)
    if spec.dtype != "uint8":
        values = (values * steps.std + steps.mean) * 255 / steps.scale
    if values.min() < -1 or values.max() > 256:  # the user's --preprocess has another range
        values = 255 * (values - values.min()) / max(np.ptp(values), 1e-9)
    if steps.channels == "bgr":
        values = values[..., ::-1]
    seen = Image.fromarray(values.round().clip(0, 255).astype("u1").squeeze()).convert("RGB")
    left, top, width, height = inputs.placement(index) or (0, 0, *seen.size)
    whole = seen.crop((left, top, left + width, top + height))
    return whole.resize(inputs.size(index) or seen.size, Image.Resampling.BICUBIC)
