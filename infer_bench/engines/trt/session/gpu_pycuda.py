"""CUDA through pycuda."""

import atexit
import threading
from collections.abc import Callable

import numpy as np
from pycuda import driver

from .gpu import DeviceMemory, Gpu, check_index, no_gpu

# Never released, since TensorRT's objects crash if they outlive their context.
_contexts: "list[driver.Context]" = []
_this_thread = threading.local()


class _PopAtThreadEnd:
    """Python drops a thread's locals in that thread, as it ends."""

    def __del__(self) -> None:
        driver.Context.pop()


class PyCudaGpu(Gpu):
    binding = "pycuda"

    def __init__(self, index: int) -> None:
        try:
            driver.init()
            check_index(index, driver.Device.count())
            device = driver.Device(index)
            context = device.retain_primary_context()
            context.push()
        except driver.Error as error:
            raise no_gpu(error) from error
        _contexts.append(context)
        # pycuda aborts the process if a thread ends with a context on its stack.
        if threading.current_thread() is threading.main_thread():
            atexit.register(driver.Context.pop)
        else:
            vars(_this_thread).setdefault("pops", []).append(_PopAtThreadEnd())
        self.name = device.name()
        self.capability = device.compute_capability()
        self._stream = driver.Stream()
        self.stream = self._stream.handle
        self._start, self._end = driver.Event(), driver.Event()

    def allocate(self, size: int) -> DeviceMemory:
        allocation = driver.mem_alloc(size)
        return DeviceMemory(int(allocation), size, allocation)

    def allocate_pinned(self, size: int) -> np.ndarray:
        return driver.pagelocked_empty((size,), np.uint8)

    def upload(self, device: DeviceMemory, host: np.ndarray) -> None:
        driver.memcpy_htod_async(device.address, host, self._stream)

    def download(self, host: np.ndarray, device: DeviceMemory) -> None:
        driver.memcpy_dtoh_async(host, device.address, self._stream)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def elapsed_ms(self, launch: "Callable[[], None]") -> float:
        self._start.record(self._stream)
        launch()
        self._end.record(self._stream)
        self.synchronize()
        return self._start.time_till(self._end)
