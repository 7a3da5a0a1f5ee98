"""PyTorch's INT8 files from commit 98f3886, made to load without infer-bench.

Each convolution in them is pickled as a call, `_revive(kind, state)`, of a function of ours. It
becomes `kind(1, 1, 1)` with that state, as in today's files. The pickle is edited, and never run.
"""

import itertools
import pickle
import pickletools
from collections.abc import Sequence

_REVIVE = b"cinfer_bench.engines.pytorch_int8\n_revive\n"
_SMALLEST_LAYER = (pickle.BININT1 + b"\x01") * 3 + pickle.TUPLE3 + pickle.REDUCE


def upgraded(pickled: bytes) -> bytes:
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
