"""ONNX Runtime's time for each kernel, from its profiler."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from infer_bench.core.errors import Unsupported
from infer_bench.core.precision import Precision
from infer_bench.engines.base import Feed, Job
from infer_bench.engines.kernels import LAYOUT, PRECISION, Kernel, Profile, ProfiledSession, typical
from infer_bench.engines.ort.engine import Ort
from infer_bench.engines.ort.evidence import OrtSession, with_fast_math
from infer_bench.models import ort_profile

_PREFIXES = ("InsertedPrecisionFreeCast_", "fused ")
_CONVERSIONS = {
    **dict.fromkeys(("ReorderInput", "ReorderOutput", "Transpose"), LAYOUT),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "Cast"), PRECISION),
}


class ProfiledOrt(OrtSession, ProfiledSession):
    def __init__(self, engine: Ort, job: Job, folder: Path) -> None:
        if job.target.device != "cpu":
            raise Unsupported(
                "on a GPU, ONNX Runtime's profiler times the launches and not the layers. "
                "Use --engine trt or torch"
            )
        # Inside a folder that the coordinator clears away, even if this process is killed.
        self._scratch = Path(tempfile.mkdtemp())
        super().__init__(engine, job, folder)

    def end_profile(self, feed: Feed, calls_ms: Sequence[float]) -> Profile:
        # It records from the start, so the calls that count are the last ones.
        calls = list(_calls(ort_profile.recorded_events(self.session)))[-len(calls_ms) :]
        found = typical(calls_ms, [[_kernel(event) for event in call] for call in calls])
        outputs = self._outputs(found.kernels)
        kernels = (replace(k, outputs=outputs.get(k.name, ())) for k in found.kernels)
        if self._job.target.precision == Precision.BF16:
            kernels = (
                replace(k, precision=with_fast_math(k.operator, k.precision)) for k in kernels
            )
        return replace(found, kernels=tuple(kernels))

    def _options(self) -> Any:
        # Prepacking stays on, unlike in ort_profile.run: the layers are slower without it.
        return ort_profile.recording(super()._options(), self._scratch)

    def _outputs(self, kernels: Sequence[Kernel]) -> dict[str, tuple[str, ...]]:
        """Each kernel's output tensors. A fusion often gets a new name, but keeps its outputs."""
        try:
            import onnx
        except ImportError:  # another environment; the names alone place most kernels
            return {}
        options, file = super()._options(), self._scratch / "optimised.onnx"
        options.optimized_model_filepath = str(file)
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "optimised.data"
        )
        self._open(options)
        nodes = onnx.load(file, load_external_data=False).graph.node
        by_name = {node.name: node for node in nodes}
        # The profiler numbers nodes that have no name. They are saved in the order that they run.
        nameless = [kernel for kernel in kernels if kernel.name not in by_name]
        unnamed = [node for node in nodes if not node.name]
        if [kernel.operator for kernel in nameless] == [node.op_type for node in unnamed]:
            by_name |= {kernel.name: node for kernel, node in zip(nameless, unnamed, strict=True)}
        return {name: tuple(map(_bare, node.output)) for name, node in by_name.items()}


def _calls(events: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Events are written as they end, so a loop's body comes before the loop that includes it."""
    call: list[dict[str, Any]] = []
    for event in events:
        if event["name"].endswith(ort_profile.KERNEL_SUFFIX):
            if event["args"]["op_name"] in ("If", "Loop", "Scan"):
                call = [earlier for earlier in call if earlier["ts"] < event["ts"]]
            call.append(event)
        elif event["name"] == "model_run":
            yield call
            call = []


def _kernel(event: dict[str, Any]) -> Kernel:
    found = ort_profile.read_kernel(event)
    if found.compiled:
        raise Unsupported(
            f"{found.work.where} runs the model as one compiled node, which hides its layers. "
            "Use --engine ort"
        )
    name, operator, precision = found.name, found.work.kind, found.work.precision
    converts = _CONVERSIONS.get(operator)
    return Kernel(name, operator, precision, event["dur"] / 1e3, converts, (_bare(name),))


def _bare(name: str) -> str:
    for prefix in _PREFIXES:
        name = name.removeprefix(prefix)
    return name
