"""The part of cuda.bindings.driver that infer-bench calls. Errors are returned, never raised."""

import enum as _enum
import functools as _functools
import os as _os
import typing as _typing

import simulated_gpu as _gpu

_gpu.refuse_if_missing("cuda-python")
_P = _typing.ParamSpec("_P")
CUDA_VERSION = 13000
_Reply = tuple[_typing.Any, ...]


class CUresult(_enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_INVALID_VALUE = 1
    CUDA_ERROR_NOT_INITIALIZED = 3
    CUDA_ERROR_NO_DEVICE = 100
    CUDA_ERROR_INVALID_DEVICE = 101
    CUDA_ERROR_INVALID_CONTEXT = 201
    CUDA_ERROR_ILLEGAL_STATE = 401
    CUDA_ERROR_NOT_READY = 600
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900


class CUdevice_attribute(_enum.IntEnum):
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76


class CUstreamCaptureMode(_enum.IntEnum):
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1


class _Handle:
    """Like the real handles, it converts to an int but is not one."""

    def __init__(self, value: int) -> None:
        self._value = value

    def __int__(self) -> int:
        return self._value


def _with_status(function: _typing.Callable[_P, object]) -> _typing.Callable[_P, _Reply]:
    has_result = function.__annotations__["return"] is not None

    @_functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _Reply:
        try:
            reply = (CUresult.CUDA_SUCCESS, function(*args, **kwargs))
        except _gpu.CudaError as error:
            reply = (CUresult[str(error)], None)
        return reply[: 1 + has_result]

    return call


def _stream(handle: _Handle) -> _gpu.Stream:
    return _gpu.streams[int(handle)]


@_with_status
def cuInit(Flags: int) -> None:
    _gpu.initialise()


@_with_status
def cuDriverGetVersion() -> int:
    return int(_os.environ.get("STANDIN_DRIVER", "13000"))


@_with_status
def cuDeviceGetCount() -> int:
    return _gpu.device_count()


@_with_status
def cuDeviceGet(ordinal: int) -> _Handle:
    return _Handle(_gpu.check_device(ordinal))


@_with_status
def cuDeviceGetName(length: int, dev: _Handle) -> bytes:
    return (_gpu.devices()[int(dev)][0].encode() + b"\0").ljust(length, b"\xff")


@_with_status
def cuDeviceGetAttribute(attrib: CUdevice_attribute, dev: _Handle) -> int:
    return _gpu.devices()[int(dev)][1][list(CUdevice_attribute).index(attrib)]


@_with_status
def cuDevicePrimaryCtxRetain(dev: _Handle) -> _Handle:
    return _Handle(int(dev))


@_with_status
def cuCtxSetCurrent(ctx: _Handle) -> None:
    _gpu.state.current = int(ctx)


@_with_status
def cuStreamCreate(Flags: int) -> _Handle:
    return _Handle(_gpu.Stream().handle)


@_with_status
def cuStreamSynchronize(hStream: _Handle) -> None:
    _stream(hStream).synchronize()


@_with_status
def cuMemAlloc(bytesize: int) -> _Handle:
    return _Handle(_gpu.allocate(bytesize))


@_with_status
def cuMemFree(dptr: int) -> None:
    del _gpu.memory[dptr]


@_with_status
def cuMemHostAlloc(bytesize: int, Flags: int) -> int:
    return _gpu.allocate_pinned(bytesize)


@_with_status
def cuMemFreeHost(p: int) -> None:
    _gpu.pinned.pop(p).fill(_gpu.GARBAGE)


@_with_status
def cuMemcpyHtoDAsync(dstDevice: int, srcHost: int, ByteCount: int, hStream: _Handle) -> None:
    _stream(hStream).copy(dstDevice, srcHost, ByteCount, to_device=True)


@_with_status
def cuMemcpyDtoHAsync(dstHost: int, srcDevice: int, ByteCount: int, hStream: _Handle) -> None:
    _stream(hStream).copy(srcDevice, dstHost, ByteCount, to_device=False)


@_with_status
def cuEventCreate(Flags: int) -> _gpu.Event:
    return _gpu.Event()


@_with_status
def cuEventRecord(hEvent: _gpu.Event, hStream: _Handle) -> None:
    hEvent.record(_stream(hStream))


@_with_status
def cuEventElapsedTime(hStart: _gpu.Event, hEnd: _gpu.Event) -> float:
    return hStart.until(hEnd)


@_with_status
def cuStreamBeginCapture(hStream: _Handle, mode: CUstreamCaptureMode) -> None:
    _stream(hStream).captured = []


@_with_status
def cuStreamEndCapture(hStream: _Handle) -> list[_gpu.Step]:
    stream = _stream(hStream)
    steps, stream.captured = stream.captured, None
    if steps is None:
        raise _gpu.CudaError("CUDA_ERROR_ILLEGAL_STATE")
    return steps


@_with_status
def cuGraphInstantiate(hGraph: list[_gpu.Step], flags: int) -> tuple[_gpu.Step, ...]:
    return tuple(hGraph)


@_with_status
def cuGraphLaunch(hGraphExec: tuple[_gpu.Step, ...], hStream: _Handle) -> None:
    _stream(hStream).pending.extend(hGraphExec)
