"""The memory behind a plan's inputs and outputs."""

import functools
import operator
from typing import Any

import numpy as np

from .gpu import DeviceMemory, Gpu
from .library import trt

# Before 8.5 there is none, and no output's shape depends on the data.
_Allocator: Any = getattr(trt, "IOutputAllocator", object)


def sizes(dims: "trt.Dims") -> "tuple[int, ...]":
    return tuple(dims[axis] for axis in range(len(dims)))


def _count(shape: "tuple[int, ...]") -> int:
    return functools.reduce(operator.mul, shape, 1)


class Buffer:
    def __init__(self, gpu: Gpu, shape: "tuple[int, ...]", dtype: np.dtype) -> None:
        size = _count(shape) * dtype.itemsize
        self._gpu = gpu
        # TensorRT wants an address even for an empty tensor, and CUDA allocates no zero bytes.
        self.device = gpu.allocate(max(size, 1))
        self._pinned, self._dtype = gpu.allocate_pinned(max(size, 1)), dtype
        self._pinned.fill(0)
        self.resize(shape)

    def resize(self, shape: "tuple[int, ...]") -> None:
        """Use only as much as this shape needs, which must be no more than was allocated."""
        size = _count(shape) * self._dtype.itemsize
        self._bytes = self._pinned[: max(size, 1)]
        self.host = self._bytes[:size].view(self._dtype).reshape(shape)

    def upload(self) -> None:
        self._gpu.upload(self.device, self._bytes)

    def download(self) -> np.ndarray:
        """The array is filled once the stream has been synchronised."""
        self._gpu.download(self._bytes, self.device)
        return self.host


class GrowingBuffer(_Allocator):
    """An output whose shape depends on the data. TensorRT calls back while it enqueues."""

    def __init__(self, gpu: Gpu, dtype: np.dtype) -> None:
        _Allocator.__init__(self)
        self._gpu, self._dtype = gpu, dtype
        self._device: DeviceMemory = gpu.allocate(1)
        self._bytes = gpu.allocate_pinned(1)
        self._shape: tuple[int, ...] = (0,)

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        if size > self._device.size:
            self._device = self._gpu.allocate(size)
        return self._device.address

    def notify_shape(self, tensor_name: str, shape: "trt.Dims") -> None:
        self._shape = sizes(shape)

    def download(self) -> np.ndarray:
        size = _count(self._shape) * self._dtype.itemsize
        # TensorRT asks for an upper bound, which may be far too much memory to pin.
        if size > self._bytes.size:
            self._bytes = self._gpu.allocate_pinned(2 * size)
        used = self._bytes[:size]
        if size:
            self._gpu.download(used, self._device)
        return used.view(self._dtype).reshape(self._shape)
