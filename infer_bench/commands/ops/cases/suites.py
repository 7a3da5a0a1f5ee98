"""The cases of each suite. Those of gemm, conv, rnn and allreduce have the sizes of DeepBench.

https://github.com/baidu-research/DeepBench, by Baidu Research.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from infer_bench.commands.ops.cases import sizes
from infer_bench.commands.ops.cases.case import (
    BACKWARD_DATA,
    BACKWARD_WEIGHTS,
    PEAK,
    TRAINING,
    VECTOR,
    Case,
)
from infer_bench.core.errors import UsageError, unknown_name

MACHINE, TENSOR_CORES, ALLREDUCE = "machine", "tensor-cores", "allreduce"
GAP = "gap"  # has a workflow of its own
SUITES = (MACHINE, "gemm", "conv", "rnn", TENSOR_CORES, ALLREDUCE)

_TRAINING_SIZES = {
    "gemm": "1760x128x1760 7680x64x2560 2560x64x2560 3072x128x1024:TN 5124x9124x2560:TN",
    "conv": """700x161x1:n=32:f=32:k=20x5:s=2 54x54x64:n=8:f=64:k=3:p=1
        224x224x3:n=16:f=64:k=3:p=1 7x7x512:n=16:f=512:k=3:p=1 28x28x192:n=16:f=32:k=5:p=2""",
    "rnn": "1760x64x50:relu 2560x32x50:relu 1024x128x25:lstm",
    ALLREDUCE: "100000 3097600 4194304 6553600 16777216",
}
_INFERENCE_SIZES = {
    "gemm": "5124x700x2048 35x700x2048 3072x3000x1024 512x6000x2816 3072x1500x1024",
    "conv": """341x79x32:n=4:f=32:k=10x5:s=2 224x224x3:n=1:f=64:k=7:s=2:p=3
        56x56x256:n=1:f=128:k=1:s=2 7x7x512:n=2:f=2048:k=1 112x112x64:n=1:f=64:k=1
        7x7x512:n=1:f=2048:k=1""",
    "rnn": "1536x4x50:lstm 256x4x150:lstm 2816x1x1500:gru 2560x2x375:gru",
}
_ALGORITHMS, _KERNELS = ("direct", "im2col", "fft"), (3, 7, 15)
_DENSITIES = (0.01, 0.1, 0.5)
_ALIGNED_SIDES = {"cpu": (640,), "cuda": (640, 4096)}
_PEAK_SIDES = ((4, 1280), (32, 2560), (math.inf, 5120))  # the most threads, and their side
_MEGA = 2**20
SCALAR_PROBE = Case("scalar", str(_MEGA))
VECTOR_PROBE = Case("conv", "28x28x128:n=2:f=128:k=3:p=1", VECTOR)
COPIES = [
    Case("copy", str(16 * _MEGA), f"{way}{memory}")
    for way in ("to-device", "to-host")
    for memory in ("", "-pinned")
]


@dataclass(frozen=True)
class Listed:
    suite: str
    case: Case
    spare: bool = False  # it is the first to be dropped when time is short
    layers: int = 0  # how many layers of `source` have this shape
    source: str | None = None  # the model that it was taken from
    by_hand: bool = False  # given as --size


@dataclass(frozen=True)
class Selection:
    suites: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()
    backward: bool = False
    ranks: int | None = None

    def __post_init__(self) -> None:
        for suite in self.suites:
            if suite not in SUITES:
                raise unknown_name("suite", suite, (*SUITES, GAP))
        for size in self.sizes:
            self._given_by_hand(size)

    def wants(self, suite: str, has_models: bool) -> bool:
        return suite in self.suites if self.suites or self.sizes or has_models else True

    def listed(self, has_models: bool, on_gpu: bool) -> list[Listed]:
        """Sizes of the user's own, or a model's, take the place of the suites' sizes."""
        if self.sizes or has_models:
            return [self._given_by_hand(size) for size in self.sizes]
        return [each for suite in self.suites or SUITES for each in _suite(suite, on_gpu)]

    def _given_by_hand(self, size: str) -> Listed:
        suites = [suite for suite in self.suites if suite != MACHINE]
        kind = sizes.kind_of(size, _kinds(suites[0])[0] if len(suites) == 1 else None)
        suite = next((each for each in suites or SUITES if kind in _kinds(each)), None)
        if not suite:
            raise UsageError(
                f"--size {size} is a case of {kind}, which is not in --suite "
                f"{','.join(suites)}. Drop --suite"
            )
        text = str(sizes.parse(kind, size))
        return Listed(suite, Case(kind, text, "sparse" if kind == "svm" else ""), by_hand=True)


def expanded(listed: Iterable[Listed], batches: Sequence[int], backward: bool) -> list[Listed]:
    """Every case at each batch size, with its training passes. A sparse one is also run dense."""
    found = []
    for each in listed:
        for case in [each.case.at_batch(batch) for batch in batches] or [each.case]:
            variants = ["dense", "sparse"] if case.kind == "svm" else [case.variant]
            if backward and not case.variant and case.kind != ALLREDUCE:
                variants += [TRAINING] if case.kind == "rnn" else [BACKWARD_DATA, BACKWARD_WEIGHTS]
            found += [replace(each, case=replace(case, variant=name)) for name in variants]
    return found


def peak_probes(device: str, threads: int) -> list[Case]:
    """Square products, from one that any machine does quickly to one that fills this one."""
    large = next(side for most, side in _PEAK_SIDES if threads <= most)
    sides = (320, large) if device == "cpu" else (2048, 8192)
    return [Case("gemm", f"{side}x{side}x{side}", PEAK) for side in sides]


def memory_probes(device: str, threads: int) -> list[Case]:
    """The probes' buffers are far larger than the caches."""
    if device != "cpu":
        return [Case("copy", str(128 * _MEGA), "on-device")]
    floats = max(64, 4 * threads) * _MEGA
    return [Case("memory", str(floats), "read"), Case("memory", str(floats // 2), "copy")]


def _kinds(suite: str) -> tuple[str, ...]:
    return ("gemm", "svm") if suite == TENSOR_CORES else (suite,)


def _suite(suite: str, on_gpu: bool) -> Iterator[Listed]:
    for table in (_TRAINING_SIZES, _INFERENCE_SIZES):
        for size in table.get(suite, "").split():
            # DeepBench's recurrent training sizes are long work for a CPU, so the others go first.
            spare = (table is _INFERENCE_SIZES) != (suite == "rnn")
            for layout in ("", ":nhwc") if suite == "conv" else ("",):
                yield Listed(suite, Case(suite, size + layout), spare)
    if suite == "conv":
        for kernel in _KERNELS:
            size = f"48x48x16:n=2:f=16:k={kernel}:p={kernel // 2}"
            yield from (Listed(suite, Case(suite, size, name)) for name in _ALGORITHMS)
    if suite == TENSOR_CORES:
        for aligned in _ALIGNED_SIDES["cuda" if on_gpu else "cpu"]:
            for side in (aligned, aligned + 8, aligned + 1):  # a multiple of 32, of 8, of neither
                yield Listed(suite, Case("gemm", f"{side}x{side}x{side}"))
        for density in _DENSITIES:
            yield Listed(suite, Case("svm", f"8192x16x1024:density={density}", "sparse"))
