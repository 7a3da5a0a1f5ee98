"""Whether an NVIDIA GPU is recent enough for a precision."""

from infer_bench.core.errors import Unsupported
from infer_bench.core.precision import Precision


def architecture(capability: tuple[int, int]) -> str:
    return {(8, 0): "Ampere"}.get(capability, f"sm_{capability[0]}{capability[1]}")


def check_capability(precision: str, capability: tuple[int, ...]) -> None:
    needed = Precision(precision).traits.cuda_capability
    if capability < needed:
        raise Unsupported(f"{precision.upper()} needs an {architecture(needed)} GPU or a later one")
