"""A loaded plan: pinned buffers, one stream, and one wait for each call."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import tensorrt as trt

from infer_bench.core.cell import device_index
from infer_bench.core.errors import InferBenchError, Unsupported
from infer_bench.core.evidence import Evidence
from infer_bench.engines.base import Feed, Job
from infer_bench.engines.trt.buffers import Buffer, GrowingBuffer, sizes
from infer_bench.engines.trt.gpu import Gpu, open_gpu
from infer_bench.engines.trt.inspector import read_evidence
from infer_bench.engines.trt.log import error_log
from infer_bench.engines.trt.settings import PLAN_FILE, PlanSettings, wants_cuda_graph


class PlanSession:
    def __init__(
        self,
        job: Job,
        plan: PlanSettings,
        folder: Path,
        gpu: Gpu,
        engine: "trt.ICudaEngine | None" = None,
    ) -> None:
        self._job, self._folder = job, folder
        self._gpu, self._plan, self._log = gpu, plan, error_log()
        self._macs = job.model.macs * job.batch
        self._engine = self._deserialize(folder) if engine is None else engine
        self._context = self._engine.create_execution_context()
        self._check(self._context is not None, "create an execution context")
        # The detail that the inspector needs would otherwise go into markers at every launch.
        self._context.nvtx_verbosity = trt.ProfilingVerbosity.NONE

        names = {self._engine.get_tensor_name(i) for i in range(self._engine.num_io_tensors)}
        # Inputs come first: the outputs' shapes follow from theirs.
        self._inputs = {
            spec.name: self._bind_input(spec.name, spec.shape_at(job.batch))
            for spec in job.model.inputs
            if spec.name in names
        }
        outputs = dict.fromkeys(spec.name for spec in job.model.outputs)
        if missing := [name for name in outputs if name not in names]:
            raise InferBenchError(f"the plan in {folder} has no output '{missing[0]}'")
        bound = {name: self._bind_output(name) for name in outputs}
        self._outputs = [bound[spec.name] for spec in job.model.outputs]

        graph = wants_cuda_graph(job.target)
        self._launch = self._capture() if graph else self._enqueue
        self.settings: dict[str, Any] = {
            **asdict(plan),
            "cuda_graph": graph,
            "cuda_binding": gpu.binding,
        }

    def __call__(self, feed: Feed) -> Sequence[np.ndarray]:
        self._upload(feed)
        self._launch()
        outputs = [buffer.download() for buffer in self._outputs]
        self._gpu.synchronize()
        return outputs

    def lane(self) -> "PlanSession":
        """A context, a stream and buffers of its own, on the same weights."""
        gpu = open_gpu(device_index(self._job.target.device), self.settings["cuda_graph"])
        return PlanSession(self._job, self._plan, self._folder, gpu, self._engine)

    def device_ms(self, feed: Feed) -> float:
        self._upload(feed)
        return self._gpu.elapsed_ms(self._launch)

    def evidence(self, feed: Feed) -> Evidence:
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._context  # or open sizes and formats are left out
        report = inspector.get_engine_information(trt.LayerInformationFormat.JSON)
        return read_evidence(report, self._plan, self._macs)

    def _deserialize(self, folder: Path) -> trt.ICudaEngine:
        runtime = trt.Runtime(self._log)
        if self._plan.dla_core is not None:
            runtime.DLA_core = self._plan.dla_core
        engine = runtime.deserialize_cuda_engine((folder / PLAN_FILE).read_bytes())
        if engine is None:
            raise InferBenchError(
                f"TensorRT cannot load the plan: {self._log.take()}. "
                f"Delete {folder} to have it rebuilt."
            )
        return engine

    def _bind_input(self, name: str, shape: tuple[int, ...]) -> Buffer:
        if -1 in sizes(self._engine.get_tensor_shape(name)):
            self._check(self._context.set_input_shape(name, shape), f"shape '{name}' as {shape}")
        return self._bind(name)

    def _bind_output(self, name: str) -> Buffer | GrowingBuffer:
        if -1 not in sizes(self._context.get_tensor_shape(name)):
            return self._bind(name)
        buffer = GrowingBuffer(self._gpu, self._dtype(name))
        self._check(self._context.set_output_allocator(name, buffer), f"bind '{name}'")
        return buffer

    def _bind(self, name: str) -> Buffer:
        buffer = Buffer(self._gpu, sizes(self._context.get_tensor_shape(name)), self._dtype(name))
        self._check(self._context.set_tensor_address(name, buffer.device.address), f"bind '{name}'")
        return buffer

    def _dtype(self, name: str) -> np.dtype:
        """Also refuses a tensor that is not a plain array on the device."""
        if self._engine.get_tensor_location(name) != trt.TensorLocation.DEVICE:
            raise Unsupported(f"'{name}' is a shape tensor, which TensorRT keeps on the host")
        if self._engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
            raise Unsupported(f"TensorRT does not lay out '{name}' in row-major order")
        dtype = self._engine.get_tensor_dtype(name)
        try:
            return np.dtype(trt.nptype(dtype))
        except TypeError as error:
            raise Unsupported(f"'{name}' is of type {dtype.name}, which NumPy lacks") from error

    def _upload(self, feed: Feed) -> None:
        for name, buffer in self._inputs.items():
            # Left to itself, NumPy would broadcast a smaller batch.
            if feed[name].shape != buffer.host.shape:
                raise InferBenchError(
                    f"input '{name}' has the shape {feed[name].shape}, "
                    f"and the plan takes {buffer.host.shape}"
                )
            np.copyto(buffer.host, feed[name])
            buffer.upload()

    def _enqueue(self) -> None:
        self._check(self._context.execute_async_v3(self._gpu.stream), "run the plan")

    def _capture(self) -> Callable[[], None]:
        fix = "Leave out cuda-graph"
        if any(isinstance(buffer, GrowingBuffer) for buffer in self._outputs):
            raise Unsupported(f"a CUDA graph cannot hold shapes that depend on the data. {fix}")
        # The first launch finishes setting up, in ways that cannot be captured.
        for buffer in self._inputs.values():
            buffer.upload()
        self._enqueue()
        self._gpu.synchronize()
        try:
            return self._gpu.capture(self._enqueue)
        except InferBenchError as error:
            raise Unsupported(f"no CUDA graph can be made of this plan ({error}). {fix}") from error

    def _check(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise InferBenchError(f"TensorRT cannot {action}: {self._log.take()}")
