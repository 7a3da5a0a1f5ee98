"""The types of an ONNX file's outputs, read without `onnx`, which MNN's Python may lack."""

import mmap
from collections.abc import Iterator
from pathlib import Path

from infer_bench.core.errors import Unsupported

# The numbers of fields and of types in onnx.proto.
_GRAPH, _OUTPUT, _NAME, _TYPE, _TENSOR_TYPE, _ELEMENT_TYPE = 7, 12, 1, 2, 1, 1
_TYPES = {
    **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
    **{9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64"},
}
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def output_types(file: Path) -> dict[str, str]:
    """MNN narrows integers to 32 bits and widens booleans, and its file keeps no trace of that."""
    types = {}
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for output in _fields(data, range(len(data)), _GRAPH, _OUTPUT):
            text = next(_fields(data, output, _NAME))
            name = data[text.start : text.stop].decode()
            element = next(_fields(data, output, _TYPE, _TENSOR_TYPE, _ELEMENT_TYPE), None)
            if not element or data[element.start] not in _TYPES:
                raise Unsupported(f"MNN gives only arrays of numbers, and '{name}' is none")
            types[name] = _TYPES[data[element.start]]
    return types


def _fields(data: mmap.mmap, message: range, number: int, *inner: int) -> Iterator[range]:
    """Where each value lies that this path of field numbers leads to."""
    end = message.start
    while end < message.stop:
        tag, start = _varint(data, end)
        if tag & 7 == _VARINT:
            _, end = _varint(data, start)
        elif tag & 7 == _SIZED:
            size, start = _varint(data, start)
            end = start + size
        else:
            end = start + _FIXED_BYTES[tag & 7]
        if tag >> 3 == number:
            yield from _fields(data, range(start, end), *inner) if inner else [range(start, end)]


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    end = next(at for at in range(start, len(data)) if data[at] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * n for n, byte in enumerate(data[start:end])), end
