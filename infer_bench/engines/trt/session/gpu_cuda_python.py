"""CUDA through NVIDIA's cuda-python. Its driver API needs no toolkit beside it."""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver

from . import errors
from .gpu import DeviceMemory, Gpu, check_index, no_gpu


def _call(function: "Callable[..., tuple[Any, ...]]", *arguments: Any) -> Any:
    """The binding raises nothing for a CUDA error: it returns a status, then any result."""
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise errors.Failed(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


def fits_the_driver() -> bool:
    """It supports no driver from before its own major version of CUDA."""
    return _call(driver.cuDriverGetVersion) // 1000 >= driver.CUDA_VERSION // 1000


class CudaPythonGpu(Gpu):
    binding = "cuda-python"

    def __init__(self, index: int) -> None:
        try:
            _call(driver.cuInit, 0)
        except Exception as error:  # without a driver library, the type varies by version
            raise no_gpu(error) from error
        check_index(index, _call(driver.cuDeviceGetCount))
        device = _call(driver.cuDeviceGet, index)
        _call(driver.cuCtxSetCurrent, _call(driver.cuDevicePrimaryCtxRetain, device))
        # What follows the name in its buffer is arbitrary.
        self.name = _call(driver.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        kinds, attribute = driver.CUdevice_attribute, driver.cuDeviceGetAttribute
        self.capability = (
            _call(attribute, kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
            _call(attribute, kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
        )
        self._stream = _call(driver.cuStreamCreate, 0)
        self.stream = int(self._stream)
        self._start, self._end = _call(driver.cuEventCreate, 0), _call(driver.cuEventCreate, 0)

    def allocate(self, size: int) -> DeviceMemory:
        memory = DeviceMemory(int(_call(driver.cuMemAlloc, size)), size)
        weakref.finalize(memory, driver.cuMemFree, memory.address)
        return memory

    def allocate_pinned(self, size: int) -> np.ndarray:
        address = int(_call(driver.cuMemHostAlloc, size, 0))
        block = (ctypes.c_uint8 * size).from_address(address)
        weakref.finalize(block, driver.cuMemFreeHost, address)
        return np.frombuffer(memoryview(block), np.uint8)

    def upload(self, device: DeviceMemory, host: np.ndarray) -> None:
        _call(driver.cuMemcpyHtoDAsync, device.address, host.ctypes.data, host.size, self._stream)

    def download(self, host: np.ndarray, device: DeviceMemory) -> None:
        _call(driver.cuMemcpyDtoHAsync, host.ctypes.data, device.address, host.size, self._stream)

    def synchronize(self) -> None:
        _call(driver.cuStreamSynchronize, self._stream)

    def elapsed_ms(self, launch: "Callable[[], None]") -> float:
        _call(driver.cuEventRecord, self._start, self._stream)
        launch()
        _call(driver.cuEventRecord, self._end, self._stream)
        self.synchronize()
        return _call(driver.cuEventElapsedTime, self._start, self._end)

    def capture(self, launch: "Callable[[], None]") -> "Callable[[], None]":
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(driver.cuStreamBeginCapture, self._stream, mode)
        try:
            launch()
        except errors.Failed:
            driver.cuStreamEndCapture(self._stream)  # its status would hide the cause
            raise
        graph = _call(driver.cuStreamEndCapture, self._stream)
        executable = _call(driver.cuGraphInstantiate, graph, 0)
        return lambda: _call(driver.cuGraphLaunch, executable, self._stream)
