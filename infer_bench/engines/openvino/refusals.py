"""OpenVINO's errors, which name the cause last, after the C++ lines that they passed through."""

import contextlib
import re
from collections.abc import Iterator

from infer_bench.core.errors import InferBenchError, Unsupported, one_line

_FIX = "Use --engine ort, or export the model with other operators"
_WHERE = r"Exception from \S+|Check '.*' failed at \S+|\w+ failed:?|\[(CPU|ONNX Frontend)\]"


@contextlib.contextmanager
def in_plain_words() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise _reworded(str(error)) from error


def _reworded(text: str) -> InferBenchError:
    if lacking := re.search("No conversion rule found for operations: (.*)", text):
        return Unsupported(f"OpenVINO has no {lacking[1]}. {_FIX}")
    lines = (
        re.sub(_WHERE, "", line).strip() for line in text.partition("\nSummary:")[0].splitlines()
    )
    cause = one_line(next(reversed([*filter(None, lines)]), text), 300).rstrip(".")
    named = (
        r"Conversion is failed for: (.*)|Unsupported operation of type: (\w+)|(\w+) node with name"
    )
    if operator := re.search(named, text):
        return Unsupported(
            f"OpenVINO cannot take this {operator[operator.lastindex or 0]} ({cause}). {_FIX}"
        )
    return InferBenchError(f"OpenVINO failed on this model ({cause}). Try --engine ort")
