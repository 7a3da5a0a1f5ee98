"""Made-up inputs that are valid for their type."""

from collections.abc import Sequence

import numpy as np

from infer_bench.core.manifest import Input, Manifest

_SHAPES = 12
_SENTENCE = "Is this Self-Test sound, in all 3 parts?"  # capitals, digits and punctuation


def synthetic_sample(specs: Sequence[Input], random: np.random.Generator) -> dict[str, np.ndarray]:
    return {spec.name: _values(spec, spec.shape, random) for spec in specs}


def other_inputs(model: Manifest) -> dict[str, np.ndarray]:
    """The values for the inputs that a picture does not fill."""
    main = model.image_input or model.inputs[0]
    others = [spec for spec in model.inputs if spec is not main]
    return synthetic_sample(others, np.random.default_rng(0))


def synthetic_batch(specs: Sequence[Input], batch: int, seed: int = 0) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    return {spec.name: _values(spec, spec.shape_at(batch), random) for spec in specs}


def _values(spec: Input, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    if spec.valid_range is None:
        return np.asarray(random.standard_normal(shape), spec.dtype)
    low, high = spec.valid_range
    if np.dtype(spec.dtype).kind == "f":
        return np.asarray(random.uniform(low, high, shape), spec.dtype)
    return np.asarray(random.integers(int(low), int(high), shape, endpoint=True), spec.dtype)


def positive_sample(specs: Sequence[Input], seed: int) -> dict[str, np.ndarray]:
    """Where no range is known the values are positive, as logarithms, roots and indices need."""
    sample = synthetic_sample(specs, np.random.default_rng([seed, 1]))
    return {s.name: sample[s.name] if s.valid_range else np.abs(sample[s.name]) for s in specs}


def picture(size: Sequence[int], seed: int) -> np.ndarray:
    """RGB pixels of shapes on a gradient, with grain: the edges and colours that photos have."""
    random = np.random.RandomState(seed)  # its numbers are the same in every NumPy
    across, down = np.arange(size[0]) / size[0], np.arange(size[1])[:, None] / size[1]
    slope = ((across + down) * 127).astype("i2")[..., None]
    pixels = slope * random.randint(128, size=3).astype("i2") // 128
    for _ in range(_SHAPES):
        (x, y), (width, height) = random.uniform(0, 1, 2), random.uniform(0.04, 0.25, 2)
        u, v = ((across - x) / width) ** 2, ((down - y) / height) ** 2
        inside = u < 1 - v if random.randint(2) else (u < 1) & (v < 1)  # an ellipse or a box
        pixels[inside] = random.randint(-100, 356, 3).clip(0, 255)
    return (pixels + random.randint(-8, 9, pixels.shape, "i2")).clip(0, 255).astype("u1")


def texts(vocabulary: Sequence[str], count: int) -> list[str]:
    """Ever longer texts of the model's own words, so that they differ in any language."""
    random, words = np.random.RandomState(0), vocabulary or _SENTENCE.split()
    drawn = ([words[n] for n in random.randint(len(words), size=4 + 3 * k)] for k in range(count))
    return [" ".join([*each, _SENTENCE]) for each in drawn]
