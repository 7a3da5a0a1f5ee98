"""ONNX Runtime, on its CPU provider. The other providers build on it in ort_providers.py."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from infer_bench.core.errors import Unsupported
from infer_bench.core.evidence import Evidence, Runtime, Work
from infer_bench.core.manifest import BATCH_SYMBOL, GRAPH_FILE
from infer_bench.core.precision import Precision
from infer_bench.engines.base import Engine, Feed, Job, Lane, Option, Target
from infer_bench.models import ort_profile, recipes
from infer_bench.models.ort_session import (
    CPU_PROVIDER,
    LEVELS,
    import_runtime,
    plain_session,
    session_options,
)

# At a fixed batch this fusion turns MatMul and Add into a Gemm with a float bias, for which there
# is no INT8 kernel: a whole transformer would then run in FP32.
_INT8_CONFIG = {"optimization.disable_specified_optimizers": "MatMulAddFusion"}


class Ort(Engine):
    provider: ClassVar[str] = CPU_PROVIDER
    slow_imports: ClassVar[tuple[str, ...]] = ("onnxruntime",)
    profiler: ClassVar[str | None] = "infer_bench.engines.ort.profiler:profile"
    runner = "infer_bench.engines.ort.session"
    precisions: ClassVar[tuple[str, ...]] = ("fp32", "fp16", "int8")
    how_to_get: ClassVar[str] = "Install it: pip install onnxruntime"
    library: ClassVar[str | None] = "MLAS"
    options: ClassVar[dict[str, Option]] = {
        "optimize": Option(
            "|".join(LEVELS),
            "all",
            "graph optimisation level",
            worth_trying=("extended",),
            devices=("cpu",),
        ),
    }

    def probe(self, target: Target) -> Runtime:
        runtime = import_runtime()
        providers = runtime.get_available_providers()
        if self.provider not in providers:
            raise Unsupported(
                f"this ONNX Runtime ({runtime.__version__}) has no {self.provider}. "
                f"{self.how_to_get}"
            )
        if target.precision not in self.precisions:
            raise Unsupported(
                f"{self.provider} has no {target.precision} mode. "
                f"It takes {', '.join(self.precisions)}"
            )
        build = runtime.get_build_info() if hasattr(runtime, "get_build_info") else None
        return Runtime(runtime.__version__, details={"providers": providers, "build": build})

    def recipe(self, target: Target) -> str:
        return recipes.for_precision(target.precision, recipes.cpu_int8(target.cpu_features))

    def build(self, job: Job, folder: Path) -> None:
        # A saved optimised graph suits one CPU and one provider only, so the artifact is the
        # graph itself, and the runtime optimises it on loading.
        for file in job.source.parent.glob(f"{GRAPH_FILE}*"):
            shutil.copyfile(file, folder / file.name)

    def load(self, job: Job, folder: Path) -> "OrtSession":
        return OrtSession(self, job, folder)

    def providers(self, job: Job, folder: Path) -> dict[str, dict[str, str]]:
        """With their options, in order of preference."""
        return {self.provider: {}}

    def hidden_precision(self, job: Job) -> str:
        """The precision inside a part of the graph that the provider compiled into one node."""
        return "unknown"


class OrtSession:
    def __init__(self, engine: Ort, job: Job, folder: Path) -> None:
        self._engine, self._job, self._folder = engine, job, folder
        self._providers = engine.providers(job, folder)
        self._config = _INT8_CONFIG if job.target.precision == Precision.INT8 else {}
        self._session = self._open(self._options())
        self._has_a_lane = False
        self.settings: dict[str, Any] = {
            **job.target.options,
            **self._config,
            "intra_op_num_threads": self._session.get_session_options().intra_op_num_threads,
            "providers": {  # some providers do not give their options back
                name: options or self._providers.get(name, {})
                for name, options in self._session.get_provider_options().items()
            },
        }

    def __call__(self, feed: Feed) -> Sequence[np.ndarray]:
        return self._session.run(None, feed)

    def lane(self) -> Lane:
        # Runs of one session share its weights, but also its thread pool and its CUDA stream.
        shares = self._engine.provider == CPU_PROVIDER and self._job.lane_threads == 1
        if shares or not self._has_a_lane:
            self._has_a_lane = True
            return self
        return functools.partial(self._open(self._options()).run, None)

    def evidence(self, feed: Feed) -> Evidence:
        engine = self._engine
        with tempfile.TemporaryDirectory() as scratch:
            session = self._open(ort_profile.profiled(self._options(), Path(scratch)))
            kernels = ort_profile.run(session, feed)
        work = [kernel.work for kernel in kernels if not kernel.compiled]
        compiled = [kernel.work for kernel in kernels if kernel.compiled]
        if compiled:
            hidden = self._job.model.macs * self._job.batch - sum(each.macs for each in work)
            precision = engine.hidden_precision(self._job)
            work.append(Work(compiled[0].where, precision, max(hidden, 0), "compiled subgraph"))
        offered = self._count_nodes(feed) if compiled else None
        loaded = engine.provider in self._session.get_providers()
        return Evidence(
            asked_for=engine.provider,
            work=tuple(work),
            source="inferred" if compiled else "reported",
            cause=None if loaded else f"{engine.provider} failed to load. {engine.how_to_get}",
            node_share=ort_profile.node_share(kernels, engine.provider, offered),
            library=engine.library if loaded else Ort.library,
        )

    def _count_nodes(self, feed: Feed) -> int | None:
        """Of the graph as providers are offered it. This environment may have no `onnx` to ask."""
        # A graph made for a GPU need not run on the CPU.
        with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(Exception):
            options = ort_profile.profiled(session_options("basic"), Path(scratch))
            kernels = ort_profile.run(plain_session(self._folder / GRAPH_FILE, options), feed)
            return len({kernel.name for kernel in kernels})
        return None

    def _options(self) -> Any:
        options = session_options(self._job.target.options["optimize"], self._job.lane_threads)
        # A fixed batch lets the optimiser fold shape arithmetic, as it can for the other engines.
        options.add_free_dimension_override_by_name(BATCH_SYMBOL, self._job.batch)
        for key, value in self._config.items():
            options.add_session_config_entry(key, value)
        return options

    def _open(self, options: Any) -> Any:
        providers = {**self._providers, CPU_PROVIDER: {}}
        session = import_runtime().InferenceSession(
            str(self._folder / GRAPH_FILE), options, providers=list(providers.items())
        )
        session.disable_fallback()  # else a failing call moves to the CPU, after the evidence
        return session
