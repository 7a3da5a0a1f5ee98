"""Pictures of one colour, and a model that names it."""

import numpy as np
from PIL import Image

from tests import graphs

NAMES = ("0-red", "1-green", "2-blue")
FLAGS = ("--model", "colours.onnx", "--resize", "stretch", "--scale", 1, "--mean", 0, "--std", 1)


def model(folder, scale=1):
    text = """
    colours (float[N,3,16,16] image) => (float[N,3] logits) {
        a = GlobalAveragePool (image)
        b = Flatten (a)
        logits = Gemm (b, w)
    }"""
    graphs.save(folder / "colours.onnx", text, w=scale * np.eye(3, dtype="f4"))


def picture(label, seed=0, striped=False):
    """A `striped` one has its colour in the odd rows, and a faint other one in the even rows."""
    pixels = np.random.default_rng(seed).integers(0, 40, (96, 128, 3), "u1")
    pixels[slice(1, None, 2) if striped else slice(None), :, label] += 200
    if striped:
        pixels[::2, :, (label + 1) % 3] += 60
    return pixels


def write(folder, count=120, striped=0):
    """The first `striped` pictures are so."""
    for n in range(count):
        (folder / NAMES[n % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(n % 3, n, n < striped)).save(folder / NAMES[n % 3] / f"{n}.png")
    return folder
