"""PyTorch's INT8 files from commit 98f3886, made to load without infer-bench.

Each convolution in them is pickled as a call, `_revive(kind, state)`, of a function of ours. It
becomes `kind(1, 1, 1)` with that state, as in today's files. The pickle is edited, and never run.
"""

import itertools
import pickle
import pickletools
import zipfile
from collections.abc import Sequence
from pathlib import Path

_REVIVE = b"cinfer_bench.engines.pytorch_int8\n_revive\n"
_SMALLEST_LAYER = (pickle.BININT1 + b"\x01") * 3 + pickle.TUPLE3 + pickle.REDUCE


def pickles_in(file: Path) -> dict[str, bytes]:
    """The pickles of a `.pt` file in their current form, by their name in its archive."""
    if file.suffix != ".pt" or not zipfile.is_zipfile(file):
        return {}
    with zipfile.ZipFile(file) as archive:
        names = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        return {name: _without_revive(archive.read(name)) for name in names}


def upgrade(copy: Path) -> None:
    """Rewrite a deployed copy of an artifact's file, if it needs that."""
    if not (pickles := pickles_in(copy)):
        return
    with zipfile.ZipFile(copy) as old:
        if all(old.read(name) == content for name, content in pickles.items()):
            return
        entries = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(copy, "w") as new:
        for name, content in (entries | pickles).items():
            new.writestr(zipfile.ZipInfo(name), content)


def _without_revive(pickled: bytes) -> bytes:
    if _REVIVE not in pickled:
        return pickled
    opcodes, arguments, starts = zip(*pickletools.genops(pickled), strict=True)
    codes = [pickled[start:end] for start, end in itertools.pairwise([*starts, None])]
    first = codes.index(_REVIVE)
    memo_key, codes[first + 1] = arguments[first + 1], b""  # later calls fetch it from the memo
    for index, opcode in enumerate(opcodes):
        if index == first or (opcode.name.endswith("GET") and arguments[index] == memo_key):
            mark = codes.index(pickle.MARK, index)  # the state is one long tuple
            end = _closing(opcodes, mark)  # then come PUT, TUPLE2, PUT and REDUCE
            codes[index], codes[mark] = b"", _SMALLEST_LAYER + pickle.MARK
            codes[end + 2], codes[end + 4] = pickle.BUILD, b""
    return b"".join(codes)


def _closing(opcodes: Sequence[pickletools.OpcodeInfo], mark: int) -> int:
    """The index of the opcode that takes this MARK off the stack."""
    depths = itertools.accumulate(
        (opcode.name == "MARK") - (pickletools.markobject in opcode.stack_before)
        for opcode in opcodes[mark:]
    )
    return next(index for index, depth in enumerate(depths, mark) if not depth)
