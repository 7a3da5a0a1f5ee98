"""How a file holds its numbers."""

from dataclasses import dataclass

from infer_bench.core.precision import Precision


@dataclass(frozen=True)
class StoredForm:
    precision: Precision  # whose floors apply: INT8 for all that is quantised
    computes_in: Precision | None = None  # if only its weights are narrow
    compression: str | None = None  # in words, where `precision` alone would mislead
    note: str | None = None

    @classmethod
    def weight_only(cls, bits: int, computes_in: Precision) -> "StoredForm":
        note = (
            f"only its weights are quantised (weight-only, {bits}-bit). Its activations are "
            f"floats, so its cells are those at {computes_in.upper()}"
        )
        return cls(Precision.INT8, computes_in, f"quantised (weight-only, {bits}-bit)", note)

    @classmethod
    def dynamic(cls) -> "StoredForm":
        note = "it is quantised dynamically: the activations' ranges are found anew in each call"
        return cls(Precision.INT8, None, "INT8 (dynamic)", note)

    @classmethod
    def half_weights(cls) -> "StoredForm":
        note = "only its weights are FP16. Its activations are FP32, so its cells are those at FP32"
        return cls(Precision.FP16, Precision.FP32, "compressed to FP16 weights", note)

    @property
    def own_precision(self) -> Precision:
        return self.computes_in or self.precision
