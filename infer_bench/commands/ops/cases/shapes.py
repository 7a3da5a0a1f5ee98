"""The sizes of operators, their text, and the arithmetic and data that each implies."""

from dataclasses import dataclass
from math import prod

from infer_bench.core import macs

Dims = tuple[int, ...]
GATES = {"relu": 1, "tanh": 1, "lstm": 4, "gru": 3}


def _joined(dims: Dims) -> str:
    return "x".join(map(str, dims))


def _pair(dims: Dims) -> str:
    """`dims` is the height and the width. DeepBench writes the width first, and so does this."""
    return str(dims[0]) if dims[0] == dims[1] else _joined(dims[::-1])


@dataclass(frozen=True)
class Gemm:
    """BLAS's column-major C(m, n) = A(m, k) B(k, n). A holds the weights, and n is the batch."""

    m: int
    batch: int
    k: int
    transposes: str = "NN"

    def __str__(self) -> str:
        flags = "" if self.transposes == "NN" else f":{self.transposes}"
        return _joined((self.m, self.batch, self.k)) + flags

    @property
    def input(self) -> Dims:
        return (self.k, self.batch) if self.transposes[1] == "T" else (self.batch, self.k)

    @property
    def weights(self) -> Dims:
        return (self.m, self.k) if self.transposes[0] == "T" else (self.k, self.m)

    @property
    def output(self) -> Dims:
        return (self.batch, self.m)

    @property
    def macs(self) -> int:
        return macs.matrix_product(self.output, self.k)


@dataclass(frozen=True)
class Conv:
    width: int
    height: int
    channels: int
    batch: int
    filters: int
    kernel: Dims  # this and the next three: along the height, then along the width
    stride: Dims = (1, 1)
    pad: Dims = (0, 0)
    dilation: Dims = (1, 1)
    groups: int = 1
    nhwc: bool = False

    def __str__(self) -> str:
        parts = [_joined((self.width, self.height, self.channels))]
        parts += [f"n={self.batch}", f"f={self.filters}", f"k={_pair(self.kernel)}"]
        usual = (("s", self.stride, 1), ("p", self.pad, 0), ("d", self.dilation, 1))
        parts += [f"{key}={_pair(dims)}" for key, dims, plain in usual if set(dims) != {plain}]
        if self.groups > 1:
            parts.append(f"g={self.groups}")
        return ":".join([*parts, "nhwc"] if self.nhwc else parts)

    @property
    def input(self) -> Dims:
        return self._laid_out(self.channels, self.height, self.width)

    @property
    def weights(self) -> Dims:
        return (self.filters, self.channels // self.groups, *self.kernel)

    @property
    def positions(self) -> Dims:
        axes = ((self.height, self.width), self.kernel, self.stride, self.pad, self.dilation)
        return tuple(
            (side + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
            for side, kernel, stride, pad, dilation in zip(*axes, strict=True)
        )

    @property
    def output(self) -> Dims:
        return self._laid_out(self.filters, *self.positions)

    @property
    def macs(self) -> int:
        return macs.convolution(self.output, self.weights)

    def _laid_out(self, channels: int, *sides: int) -> Dims:
        return (self.batch, *sides, channels) if self.nhwc else (self.batch, channels, *sides)


@dataclass(frozen=True)
class Rnn:
    hidden: int
    batch: int
    steps: int
    cell: str
    features: int  # of each step's input

    def __str__(self) -> str:
        features = "" if self.features == self.hidden else f":i={self.features}"
        return f"{_joined((self.hidden, self.batch, self.steps))}:{self.cell}{features}"

    @property
    def input(self) -> Dims:
        return (self.steps, self.batch, self.features)

    @property
    def weights(self) -> Dims:
        """The input's matrix and the recurrent one side by side, with gates in PyTorch's order."""
        return (GATES[self.cell] * self.hidden, self.features + self.hidden)

    @property
    def output(self) -> Dims:
        return (self.steps, self.batch, self.hidden)

    @property
    def macs(self) -> int:
        return macs.projections(self.input, [self.weights])


@dataclass(frozen=True)
class Svm:
    """`batch` rows of the RBF kernel matrix of a data set."""

    samples: int
    batch: int
    features: int
    density: float

    def __str__(self) -> str:
        return f"{_joined((self.samples, self.batch, self.features))}:density={self.density:g}"

    @property
    def input(self) -> Dims:
        return (self.features, self.batch)

    @property
    def weights(self) -> Dims:
        return (self.samples, self.features)

    @property
    def output(self) -> Dims:
        return (self.samples, self.batch)

    @property
    def macs(self) -> int:
        return macs.matrix_product(self.output, self.features)

    @property
    def nonzeros(self) -> int:
        return max(round(self.density * prod(self.weights)), 1)


@dataclass(frozen=True)
class Count:
    """A number of floats, or of steps. The call makes its own data, and gives back a few values."""

    count: int
    batch: int = 1
    input = weights = (1,)
    output = (64,)
    macs = 0

    def __str__(self) -> str:
        return str(self.count)


Shape = Gemm | Conv | Rnn | Svm | Count
