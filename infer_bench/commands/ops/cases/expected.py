"""A case's seeded data, and what it should give at a sample of places, computed in float64."""

from collections.abc import Callable
from functools import lru_cache
from math import prod, sqrt

import numpy as np

from infer_bench.commands.ops.cases import host_engine
from infer_bench.commands.ops.cases.case import BACKWARD_DATA, BACKWARD_WEIGHTS, TRAINING, Case
from infer_bench.commands.ops.cases.shapes import Conv, Count, Gemm, Rnn, Svm

INT8_STEPS = 127
_PLACES = 512
Entry = Callable[..., float]  # takes an index along each axis of the result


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


def sampled(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Flat places in the result, with the first and the last among them, and the values there."""
    shape, dims = case.shape, case.operands[2]
    if isinstance(shape, Count):
        return np.arange(prod(dims)), host_engine.expected(case)
    given, held = operands(case)
    if isinstance(shape, Rnn):
        rows = sorted({0, shape.batch - 1})  # whole rows, since each step needs the earlier ones
        places = np.arange(prod(dims)).reshape(dims)[:, rows]
        return places.ravel(), _recurrent(case, shape, given[:, rows], held).ravel()
    if isinstance(shape, Gemm):
        entry = _product(shape, case.variant, given, held)
    elif isinstance(shape, Conv):
        entry = _convolution(shape, case.variant, given, held)
    else:
        entry = _kernel(shape, given, held)
    drawn = np.random.default_rng(0).integers(prod(dims), size=_PLACES)
    places = np.unique([0, *drawn, prod(dims) - 1])
    return places, np.array(
        [entry(*at) for at in zip(*np.unravel_index(places, dims), strict=True)]
    )


def _dot(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.sum(left.astype("f8") * right))


def _product(shape: Gemm, variant: str, given: np.ndarray, held: np.ndarray) -> Entry:
    flip_w, flip_x = (letter == "T" for letter in shape.transposes)
    if variant == BACKWARD_WEIGHTS:
        left, right, flipped = held if flip_x else held.T, given, flip_w
    elif variant == BACKWARD_DATA:
        left, right, flipped = given, held if flip_w else held.T, flip_x
    else:
        left, right, flipped = given.T if flip_x else given, held.T if flip_w else held, False
    return lambda i, j: _dot(left[j], right[:, i]) if flipped else _dot(left[i], right[:, j])


def _convolution(shape: Conv, variant: str, given: np.ndarray, held: np.ndarray) -> Entry:
    depth, width = shape.channels // shape.groups, shape.filters // shape.groups
    # By axis: the padded picture's index for each output position and each tap of the kernel.
    axes = zip(shape.positions, shape.stride, shape.kernel, shape.dilation, strict=True)
    rows, columns = (np.add.outer(np.arange(n) * s, np.arange(k) * d) for n, s, k, d in axes)

    def nchw(picture: np.ndarray) -> np.ndarray:
        return picture.transpose(0, 3, 1, 2) if shape.nhwc else picture

    def padded(picture: np.ndarray) -> np.ndarray:
        return np.pad(nchw(picture), [(0, 0), (0, 0), *((pad, pad) for pad in shape.pad)])

    def forward(n: int, f: int, y: int, x: int) -> float:
        first = f // width * depth
        return _dot(picture[n, first : first + depth][:, rows[y][:, None], columns[x]], held[f])

    def of_weights(f: int, c: int, r: int, s: int) -> float:
        plane = picture[:, f // width * depth + c]
        return _dot(plane[:, rows[:, r, None], columns[:, s]], nchw(given)[:, f])

    def of_data(n: int, c: int, y: int, x: int) -> float:
        filters = slice(c // depth * width, (c // depth + 1) * width)
        down, r = np.nonzero(rows == y + shape.pad[0])
        across, s = np.nonzero(columns == x + shape.pad[1])
        taps = held[filters, c % depth][:, r[:, None], s]
        return _dot(nchw(given)[n, filters][:, down[:, None], across], taps)

    picture = padded(held if variant == BACKWARD_WEIGHTS else given)
    if variant == BACKWARD_WEIGHTS:
        return of_weights
    entry = of_data if variant == BACKWARD_DATA else forward
    return (lambda n, y, x, c: entry(n, c, y, x)) if shape.nhwc else entry


def _kernel(shape: Svm, rows: np.ndarray, data: np.ndarray) -> Entry:
    def entry(sample: int, row: int) -> float:
        apart = data[sample].astype("f8") - rows[:, row]
        return float(np.exp(-gamma(shape) * apart @ apart))

    return entry


def _recurrent(case: Case, shape: Rnn, given: np.ndarray, held: np.ndarray) -> np.ndarray:
    if case.variant == TRAINING:
        from infer_bench.commands.ops.cases import modules

        return modules.in_float64(case, given)
    from scipy.special import expit

    from_input, from_state = (w.astype("f8") for w in np.split(held, [shape.features], axis=1))
    state = memory = np.zeros((given.shape[1], shape.hidden))
    states = []
    for fed in given.astype("f8") @ from_input.T:
        kept = state @ from_state.T
        if shape.cell == "lstm":
            admit, keep, new, show = np.split(fed + kept, 4, axis=1)
            memory = expit(keep) * memory + expit(admit) * np.tanh(new)
            state = expit(show) * np.tanh(memory)
        elif shape.cell == "gru":
            reset, keep, _ = np.split(expit(fed + kept), 3, axis=1)
            new = np.tanh(fed[:, -shape.hidden :] + reset * kept[:, -shape.hidden :])
            state = (1 - keep) * new + keep * state
        else:
            state = np.maximum(fed + kept, 0) if shape.cell == "relu" else np.tanh(fed + kept)
        states.append(state)
    return np.stack(states)
