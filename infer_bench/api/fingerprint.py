"""A hash of what a callable computes, which is the same after a notebook's kernel restarts.

A pickle's own bytes will not do. They hold the cell's file name, memory addresses, a random id
for each class, and sets in an order that differs from process to process.
"""

import hashlib
import re
import sys
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import cloudpickle

from infer_bench.api.objects.values import as_array

_CODE_FIELDS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_exceptiontable"),
)
_CLASS_ID = r"[0-9a-f]{32}"


def fingerprint(value: Any) -> str:
    hasher = hashlib.sha256()
    _StablePickler(SimpleNamespace(write=hasher.update)).dump(value)
    return hasher.hexdigest()


class _StablePickler(cloudpickle.Pickler):
    """A pickler whose output is the same in every process. It is hashed, and never loaded."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # a pickle tells whether equal texts are one object
            return bytearray(value.encode(errors="surrogatepass"))
        if isinstance(value, CodeType):
            return fingerprint([getattr(value, name, None) for name in _CODE_FIELDS])
        if type(value) in (set, frozenset):
            return "".join(["set", *sorted(map(fingerprint, value))])
        if "torch" in sys.modules and sys.modules["torch"].is_tensor(value):
            return f"{value.dtype} {value.shape} {fingerprint(as_array(value))}"
        return None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or len(reduced) < 3:
            return reduced
        make, arguments, state, *rest = reduced
        if isinstance(value, type):
            arguments = tuple(each for each in arguments if not _is_class_id(each))
            state = {name: each for name, each in state[0].items() if name != "__slotnames__"}
        elif isinstance(value, FunctionType):
            # Of its module, only the values that it uses count: not the file, nor what is imported.
            arguments = (value.__code__,)
            state = state[0], {k: v for k, v in state[1].items() if k != "_cloudpickle_submodules"}
        return make, arguments, state, *rest


def _is_class_id(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_CLASS_ID, value))
