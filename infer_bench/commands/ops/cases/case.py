"""One operator at one size, and the work that a call of it does."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from infer_bench.commands.ops.cases import sizes
from infer_bench.commands.ops.cases.shapes import Count, Dims, Shape, Svm
from infer_bench.core.manifest import Input, Manifest, Output

INPUT, OUTPUT, TORCH_FILE = "x", "y", "module.pt"
BACKWARD_DATA, BACKWARD_WEIGHTS, TRAINING = "backward-data", "backward-weights", "training"
PEAK, VECTOR = "peak", "vector"  # probes of the machine, which are named by their variant alone
ON_THE_HOST = ("memory", "scalar")  # kinds that NumPy runs
_COPIES_WITHIN = ("copy", "on-device")  # the variants that read and write the same memory


@dataclass(frozen=True)
class Case:
    kind: str  # gemm, conv, rnn, svm, allreduce; or, of the machine: memory, scalar, copy
    size: str
    variant: str = ""  # a pass, an algorithm, a direction or a probe

    @property
    def name(self) -> str:
        probe = self.variant in (PEAK, VECTOR)
        return self.variant if probe else f"{self.kind} {self.variant}".strip()

    @cached_property
    def shape(self) -> Shape:
        return sizes.parse(self.kind, self.size)

    def at_batch(self, batch: int) -> "Case":
        shape = self.shape if isinstance(self.shape, Count) else replace(self.shape, batch=batch)
        return replace(self, size=str(shape))

    @property
    def needs_torch(self) -> bool:
        """Whether ONNX has no graph for it."""
        return self.kind not in ON_THE_HOST and self.variant not in ("", PEAK)

    @property
    def operands(self) -> tuple[Dims, Dims, Dims]:
        """What a call is given, what the operator holds, and what it gives back."""
        x, w, y = self.shape.input, self.shape.weights, self.shape.output
        by_pass = {BACKWARD_DATA: (y, w, x), BACKWARD_WEIGHTS: (y, x, w), TRAINING: (x, w, x)}
        return by_pass.get(self.variant, (x, w, y))

    @property
    def flops(self) -> int:
        """A multiply-add counts as two. An FFT is credited with those of the direct method."""
        shape = self.shape
        if isinstance(shape, Svm) and self.variant == "sparse":
            return 2 * shape.nonzeros * shape.batch
        return 2 * shape.macs * (3 if self.variant == TRAINING else 1)

    @property
    def values(self) -> int:
        """The fewest values that a call can read and write: each operand once."""
        shape = self.shape
        if isinstance(shape, Count):
            if self.kind == "scalar":
                return 0
            return 2 * shape.count if self.variant in _COPIES_WITHIN else shape.count
        given, held, result = map(prod, self.operands)
        if isinstance(shape, Svm) and self.variant == "sparse":
            held = 2 * shape.nonzeros + shape.samples  # a column with each value, and row starts
        return (given + held + result) * (2 if self.variant == TRAINING else 1)

    @property
    def manifest(self) -> Manifest:
        given, held, _ = self.operands
        return Manifest(
            inputs=(Input(INPUT, "float32", given, batch_axis=None),),
            outputs=(Output(OUTPUT),),
            parameters=prod(held),
            macs=self.flops // 2 // self.shape.batch,
            weights="seeded",
            per_item=False,
            torch_file=TORCH_FILE,
        )
