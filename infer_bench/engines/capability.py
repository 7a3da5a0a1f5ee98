"""What an NVIDIA GPU, or the lack of one, allows."""

from infer_bench.core.errors import Unsupported
from infer_bench.core.evidence import Runtime
from infer_bench.core.precision import Precision


class BuildsOnly(Unsupported):
    """From a probe: the target cannot run here, but `runtime` can build its artifact."""

    def __init__(self, message: str, runtime: Runtime) -> None:
        super().__init__(message)
        self.runtime = runtime


def architecture(capability: tuple[int, int]) -> str:
    return {(8, 0): "Ampere"}.get(capability, f"sm_{capability[0]}{capability[1]}")


def check_capability(precision: str, capability: tuple[int, ...]) -> None:
    needed = Precision(precision).traits.cuda_capability
    if capability < needed:
        raise Unsupported(f"{precision.upper()} needs an {architecture(needed)} GPU or a later one")
