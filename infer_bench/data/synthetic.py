"""Made-up inputs that are valid for their type."""

from collections.abc import Sequence

import numpy as np

from infer_bench.core.manifest import Input


def synthetic_sample(specs: Sequence[Input], random: np.random.Generator) -> dict[str, np.ndarray]:
    return {spec.name: _values(spec, spec.shape, random) for spec in specs}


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
