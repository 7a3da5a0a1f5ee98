"""Inputs for when the user gives none: photos that our dependencies ship, or made-up values."""

from functools import cache

import numpy as np
from PIL import Image, ImageOps

from infer_bench.core.manifest import Input
from infer_bench.data.collection import ARRAYS, PICTURES, Collection
from infer_bench.data.folders import shipped_file
from infer_bench.data.images import decode
from infer_bench.data.synthetic import synthetic_sample

_PHOTOS = (
    ("sklearn", "datasets/images/china.jpg"),
    ("sklearn", "datasets/images/flower.jpg"),
    ("skimage", "data/astronaut.png"),
    ("skimage", "data/coffee.png"),
    ("skimage", "data/motorcycle_left.png"),
    ("skimage", "data/rocket.jpg"),
    ("skimage", "data/camera.png"),
    ("skimage", "data/chelsea.png"),
)
_COUNT = 48


def sample_photos(seed: int) -> Collection:
    """Seeded crops and mirror images of a few real photos."""
    files = [file for file in (shipped_file(*photo) for photo in _PHOTOS) if file.exists()]
    decoded = cache(decode)

    def view(index: int) -> Image.Image:
        random = np.random.default_rng([seed, index])
        image = decoded(files[index % len(files)])
        share = random.uniform(0.7, 1)
        left, top = random.uniform(0, 1 - share, 2) * image.size
        box = (left, top, left + share * image.width, top + share * image.height)
        return ImageOps.mirror(image.crop(box)) if random.integers(2) else image.crop(box)

    names = [f"{files[index % len(files)].name}#{seed}.{index}" for index in range(_COUNT)]
    return Collection(names, view, lambda index: names[index].encode(), PICTURES)


def synthetic(specs: tuple[Input, ...], seed: int) -> Collection:
    names = [f"synthetic#{seed}.{index}" for index in range(_COUNT)]
    return Collection(
        names,
        read=lambda index: synthetic_sample(specs, np.random.default_rng([seed, index])),
        content=lambda index: names[index].encode(),
        kind=ARRAYS,
    )
