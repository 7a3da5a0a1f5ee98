"""The little of CUDA that a session needs, whichever binding provides it."""

import contextlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from . import errors


class DeviceMemory:
    """Freed when the last reference to it goes."""

    def __init__(self, address: int, size: int, owner: object = None) -> None:
        self.address, self.size, self.owner = address, size, owner


class Gpu(ABC):
    """One device with its primary context current, which TensorRT then shares, and one stream.

    Copies and launches only join the stream. Host arrays are pinned, flat and of bytes.
    """

    binding: "ClassVar[str]"
    name: str
    capability: "tuple[int, int]"
    stream: int

    @property
    def hardware(self) -> str:
        return f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]})"

    @abstractmethod
    def allocate(self, size: int) -> DeviceMemory: ...

    @abstractmethod
    def allocate_pinned(self, size: int) -> np.ndarray: ...

    @abstractmethod
    def upload(self, device: DeviceMemory, host: np.ndarray) -> None: ...

    @abstractmethod
    def download(self, host: np.ndarray, device: DeviceMemory) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def elapsed_ms(self, launch: "Callable[[], None]") -> float:
        """Wait for what `launch` puts on the stream, and give its time between two events."""

    def capture(self, launch: "Callable[[], None]") -> "Callable[[], None]":
        """Record what `launch` puts on the stream as a CUDA graph, and give its replay."""
        raise errors.Unsupported(f"{self.binding} has no CUDA graphs")


def open_gpu(device: str, binding: str) -> Gpu:
    """For the calling thread. `device` is `cuda`, or such as `cuda:1`."""
    index = int(device.partition(":")[2] or 0)
    if binding == "pycuda":
        from .gpu_pycuda import PyCudaGpu

        return PyCudaGpu(index)
    if binding == "cuda-python":
        from .gpu_cuda_python import CudaPythonGpu

        return CudaPythonGpu(index)
    from .gpu_libcuda import LibCudaGpu

    return LibCudaGpu(index)


def choose_binding(graphs: bool) -> str:
    """A binding that is absent, broken or made for a later driver is passed over."""
    if not graphs:
        with contextlib.suppress(Exception):
            importlib.import_module("pycuda.driver")
            return "pycuda"
    with contextlib.suppress(Exception):
        from .gpu_cuda_python import fits_the_driver

        if fits_the_driver():
            return "cuda-python"
    return "libcuda"


def no_gpu(error: BaseException) -> Exception:
    return errors.Unsupported(
        f"no NVIDIA GPU can be used ({errors.one_line(error, 200)}). "
        "Check the driver with nvidia-smi, or run this on a machine that has one"
    )


def check_index(index: int, count: int) -> None:
    if index >= count:
        raise errors.Unsupported(f"there is no cuda:{index}: CUDA finds {count}, numbered from 0")
