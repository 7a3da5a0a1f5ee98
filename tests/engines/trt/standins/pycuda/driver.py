"""The part of pycuda.driver that infer-bench calls. Errors are exceptions."""

import contextlib as _contextlib
import math as _math
import threading as _threading
import typing as _typing

import numpy as _np
import simulated_gpu as _gpu

_gpu.refuse_if_missing("pycuda")
_stacks: dict[int, list[int]] = {}  # of contexts, by thread


class Error(Exception):
    pass


@_contextlib.contextmanager
def _raising() -> _typing.Iterator[None]:
    try:
        yield
    except _gpu.CudaError as error:
        raise Error(str(error)) from None


def init(flags: int = 0) -> None:
    with _raising():
        _gpu.initialise()


class Context:
    _index: int

    def push(self, /) -> None:
        _stacks.setdefault(_threading.get_ident(), []).append(self._index)
        _gpu.state.current = self._index

    @staticmethod
    def pop() -> None:
        stack = _stacks.get(_threading.get_ident())
        if not stack:
            raise Error("cannot pop non-current context")
        stack.pop()
        _gpu.state.current = stack[-1] if stack else None


class Device:
    def __init__(self, index: int, /) -> None:
        with _raising():
            self._index = _gpu.check_device(index)

    @staticmethod
    def count() -> int:
        with _raising():
            return _gpu.device_count()

    def name(self, /) -> str:
        return _gpu.devices()[self._index][0]

    def compute_capability(self, /) -> tuple[int, int]:
        return _gpu.devices()[self._index][1]

    def retain_primary_context(self, /) -> Context:
        context = Context()
        context._index = self._index
        return context


class Stream:
    def __init__(self, flags: int = 0) -> None:
        with _raising():
            self._stream = _gpu.Stream()

    @property
    def handle(self) -> int:
        return self._stream.handle

    def synchronize(self, /) -> None:
        with _raising():
            self._stream.synchronize()


class Event:
    def __init__(self, flags: int = 0, /) -> None:
        self._event = _gpu.Event()

    def record(self, stream: Stream) -> "Event":
        self._event.record(stream._stream)
        return self

    def time_till(self, end: "Event", /) -> float:
        with _raising():
            return self._event.until(end._event)


class DeviceAllocation:
    _address: int

    def __int__(self, /) -> int:
        return self._address

    def __del__(self) -> None:
        _gpu.memory.pop(self._address)


def mem_alloc(size: int, /) -> DeviceAllocation:
    with _raising():
        address = _gpu.allocate(size)
    allocation = DeviceAllocation()
    allocation._address = address
    return allocation


def pagelocked_empty(shape: tuple[int, ...], dtype: _typing.Any) -> _np.ndarray:
    with _raising():
        address = _gpu.allocate_pinned(_math.prod(shape) * _np.dtype(dtype).itemsize)
    return _gpu.pinned[address].view(dtype).reshape(shape)


def memcpy_htod_async(dest: int, src: _np.ndarray, stream: Stream) -> None:
    with _raising():
        stream._stream.copy(dest, src.ctypes.data, src.nbytes, to_device=True)


def memcpy_dtoh_async(dest: _np.ndarray, src: int, stream: Stream) -> None:
    with _raising():
        stream._stream.copy(src, dest.ctypes.data, dest.nbytes, to_device=False)
