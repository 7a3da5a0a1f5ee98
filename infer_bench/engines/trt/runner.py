"""TensorRT, with the measured settings. A plan suits one GPU model and one TensorRT version."""

import atexit
import ctypes
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def requirements(deployment: dict[str, Any]) -> list[str]:
    binding = "pycuda" if deployment["settings"]["cuda_binding"] == "pycuda" else "cuda-bindings"
    return [f"tensorrt=={deployment['version']}  # on a Jetson, keep JetPack's own", binding]


class Runner:
    def __init__(self, folder: Path, deployment: dict[str, Any]) -> None:
        import tensorrt as trt

        self._deployment, settings = deployment, deployment["settings"]
        binding = PyCuda if settings["cuda_binding"] == "pycuda" else CudaPython
        self._open_gpu = lambda: binding(int(deployment["device"].partition(":")[2] or 0))
        self._gpu = self._open_gpu()
        self._gpu.push()  # TensorRT shares the context that is current
        atexit.register(self._gpu.pop)

        class Log(trt.ILogger):
            def log(self, severity: Any, msg: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    print(msg, file=sys.stderr)

        self._log: Any = Log()
        trt.init_libnvinfer_plugins(self._log, "")
        self._runtime = trt.Runtime(self._log)
        if settings["dla_core"] is not None:
            self._runtime.DLA_core = settings["dla_core"]
        self._engine = self._runtime.deserialize_cuda_engine((folder / "model.engine").read_bytes())
        check(self._engine, f"load a plan made by {settings['tensorrt']} on {settings['gpu']}")

    def lane(self) -> Callable[..., Any]:
        gpu = self._open_gpu()
        call = within(gpu, self._bound, gpu)
        return lambda feed: within(gpu, call, feed)

    def _bound(self, gpu: Any) -> Callable[..., Any]:
        """An execution context and buffers of its own, on the same weights."""
        import tensorrt as trt

        engine = self._engine
        context = engine.create_execution_context()
        check(context, "create an execution context")
        context.nvtx_verbosity = trt.ProfilingVerbosity.NONE

        def bind(name: str) -> Any:
            shape = sizes(context.get_tensor_shape(name))
            dtype = np.dtype(trt.nptype(engine.get_tensor_dtype(name)))
            if -1 in shape:
                buffer = growing_buffer(gpu, dtype)
                check(context.set_output_allocator(name, buffer), f"bind '{name}'")
            else:
                buffer = Buffer(gpu, shape, dtype)
                check(context.set_tensor_address(name, int(buffer.device)), f"bind '{name}'")
            return buffer

        def enqueue() -> None:
            check(context.execute_async_v3(gpu.stream), "run the plan")

        names = {engine.get_tensor_name(n) for n in range(engine.num_io_tensors)}
        used = {
            s["name"]: s["call_shape"] for s in self._deployment["inputs"] if s["name"] in names
        }
        for name, shape in used.items():
            if -1 in sizes(engine.get_tensor_shape(name)):
                check(context.set_input_shape(name, tuple(shape)), f"shape '{name}'")
        order = [spec["name"] for spec in self._deployment["outputs"]]
        buffers = {name: bind(name) for name in dict.fromkeys([*used, *order])}
        launch: Callable[[], Any] = enqueue
        if self._deployment["settings"]["cuda_graph"]:
            for name in used:
                buffers[name].upload(0)
            enqueue()  # the first launch finishes setting up, in ways that cannot be captured
            gpu.synchronize()
            launch = gpu.capture(enqueue)

        def call(feed: dict[str, Any]) -> Any:
            for name in used:
                buffers[name].upload(feed[name])
            launch()
            outputs = [buffers[name].download() for name in order]
            gpu.synchronize()
            return outputs

        return call


def within(gpu: Any, function: Callable[..., Any], argument: Any) -> Any:
    gpu.push()
    try:
        return function(argument)
    finally:
        gpu.pop()  # pycuda aborts if a thread ends with a context on its stack


def check(succeeded: Any, action: str) -> None:
    if succeeded is None or succeeded is False:
        raise RuntimeError(f"TensorRT cannot {action}")


def sizes(dims: Any) -> tuple[int, ...]:
    return tuple(dims[axis] for axis in range(len(dims)))


class Buffer:
    """A tensor on the device and in pinned host memory. It lasts as long as the process."""

    def __init__(self, gpu: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
        size = math.prod(shape) * dtype.itemsize
        self._gpu, self._bytes = gpu, gpu.pinned(max(size, 1))
        self.device = gpu.allocate(max(size, 1))
        self._host = self._bytes[:size].view(dtype).reshape(shape)

    def upload(self, values: Any) -> None:
        np.copyto(self._host, values, "unsafe")
        self._gpu.upload(self.device, self._bytes)

    def download(self) -> np.ndarray:
        self._gpu.download(self._bytes, self.device)
        return self._host


def growing_buffer(gpu: Any, dtype: np.dtype) -> Any:
    """For an output whose shape depends on the data. Doubling bounds what is outgrown."""
    import tensorrt as trt

    class Growing(trt.IOutputAllocator):
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.room, self.device, self.bytes = 1, gpu.allocate(1), gpu.pinned(1)
            self.shape: tuple[int, ...] = (0,)

        def reallocate_output(
            self, tensor_name: str, memory: int, size: int, alignment: int
        ) -> int:
            if size > self.room:
                self.room = max(size, 2 * self.room)
                self.device = gpu.allocate(self.room)
            return int(self.device)

        def notify_shape(self, tensor_name: str, shape: Any) -> None:
            self.shape = sizes(shape)

        def download(self) -> np.ndarray:
            size = math.prod(self.shape) * dtype.itemsize
            if size > self.bytes.size:
                self.bytes = gpu.pinned(2 * size)
            if size:
                gpu.download(self.bytes[:size], self.device)
            return self.bytes[:size].view(dtype).reshape(self.shape)

    return Growing()


class PyCuda:
    """The device's primary context, and a stream."""

    def __init__(self, index: int) -> None:
        from pycuda import driver

        driver.init()
        self._context = driver.Device(index).retain_primary_context()
        self._driver, self.push, self.pop = driver, self._context.push, driver.Context.pop
        self._stream = within(self, lambda _: driver.Stream(), None)
        self.stream, self.synchronize = self._stream.handle, self._stream.synchronize
        self.allocate = driver.mem_alloc

    def pinned(self, size: int) -> np.ndarray:
        return self._driver.pagelocked_empty((size,), np.uint8)

    def upload(self, device: Any, host: np.ndarray) -> None:
        self._driver.memcpy_htod_async(int(device), host, self._stream)

    def download(self, host: np.ndarray, device: Any) -> None:
        self._driver.memcpy_dtoh_async(host, int(device), self._stream)


class CudaPython:
    """The same through NVIDIA's binding, which also has CUDA graphs."""

    def __init__(self, index: int) -> None:
        from cuda.bindings import driver

        self._driver = driver
        self._call("cuInit", 0)
        device = self._call("cuDeviceGet", index)
        self._call("cuCtxSetCurrent", self._call("cuDevicePrimaryCtxRetain", device))
        self._stream = self._call("cuStreamCreate", 0)
        self.stream = int(self._stream)
        self.push = self.pop = lambda: None  # the context stays current in this thread

    def allocate(self, size: int) -> int:
        return int(self._call("cuMemAlloc", size))

    def pinned(self, size: int) -> np.ndarray:
        block = (ctypes.c_uint8 * size).from_address(int(self._call("cuMemHostAlloc", size, 0)))
        return np.frombuffer(memoryview(block), np.uint8)

    def upload(self, device: int, host: np.ndarray) -> None:
        self._call("cuMemcpyHtoDAsync", device, host.ctypes.data, host.size, self._stream)

    def download(self, host: np.ndarray, device: int) -> None:
        self._call("cuMemcpyDtoHAsync", host.ctypes.data, device, host.size, self._stream)

    def synchronize(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def capture(self, launch: Callable[[], None]) -> Callable[[], None]:
        mode = self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call("cuStreamBeginCapture", self._stream, mode)
        launch()
        graph = self._call("cuGraphInstantiate", self._call("cuStreamEndCapture", self._stream), 0)
        return lambda: self._call("cuGraphLaunch", graph, self._stream)

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._driver, name)(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{name} failed: {status.name}")
        return results[0] if results else None
