"""A case's seeded data, the same on every machine."""

from functools import lru_cache
from math import prod, sqrt

import numpy as np

from infer_bench.commands.ops.cases.case import Case
from infer_bench.commands.ops.cases.shapes import Rnn, Svm

INT8_STEPS = 127


@lru_cache(maxsize=1)
def operands(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """What a call is given, within ±1, and what the operator holds, within ±`held_bound`."""
    random, shape = np.random.default_rng(0), case.shape
    given, held = (random.random(dims, np.float32) for dims in case.operands[:2])
    for array, bound in ((given, 1.0), (held, held_bound(case))):
        array -= 0.5
        array *= 2 * bound
    if isinstance(shape, Svm):
        kept = np.zeros(held.size, bool)
        kept[random.choice(held.size, shape.nonzeros, replace=False, shuffle=False)] = True
        held *= kept.reshape(held.shape)
    return given, held


def held_bound(case: Case) -> float:
    """This bound keeps sums near 1, so that FP16 does not overflow nor a recurrence grow."""
    shape = case.shape
    if isinstance(shape, Svm):
        return 1.0
    terms = shape.weights[1] if isinstance(shape, Rnn) else shape.macs / prod(case.operands[2])
    return 1 / sqrt(max(terms, 1))


def gamma(shape: Svm) -> float:
    """The RBF kernel is wide enough that an error in the product shows in its value."""
    return 1 / sqrt(shape.features * shape.density) / sqrt(max(shape.features / 256, 1)) / 4
