"""Readers turn a flag's text into its value, or say what to give instead."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from infer_bench.config import size_limits
from infer_bench.core.errors import UsageError, unknown_name
from infer_bench.core.precision import Precision, Quantizer

Reader = Callable[[str, Any], Any]  # it takes the flag's name, and its text or list of texts

_NUMBER = r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_CPUS = r"\d{1,5}(-\d{1,5})?|(node|numa):?\d{1,4}"
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_POINTS = dict.fromkeys(("pt", "pts", "pp", "point", "points"), 0.01)
_PERCENT = {"": 1, "%": 0.01}


def unique(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


def each(read: Reader) -> Reader:
    return lambda flag, texts: unique(read(flag, text) for text in texts)


def one_of(flag: str, text: str, choices: Sequence[str]) -> str:
    if text.lower() not in choices:
        raise unknown_name(flag, text, choices)
    return text.lower()


def choice(*choices: str) -> Reader:
    return partial(one_of, choices=choices)


def positive(kind: type, most: float = math.inf) -> Reader:
    def read(flag: str, text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = 0
        if not 0 < value <= most or value == math.inf:
            wanted = "a whole number from 1" if kind is int else "a number above 0"
            limit = "" if most == math.inf else f", up to {most:,.0f}"
            raise UsageError(f"--{flag} {text}: give {wanted}{limit}")
        return value

    return read


def quantity(
    flag: str,
    text: str,
    units: Mapping[str, float],
    wanted: str,
    most: float = math.inf,
    zero: bool = False,
    signed: bool = False,
) -> float:
    """A number and one of `units`, which maps each to its factor; "" allows a bare number."""
    sign = "-?" if signed else ""
    found = re.fullmatch(rf"(?P<number>{sign}{_NUMBER})\s*(?P<unit>\D*)", text.strip().lower())
    if found and found["unit"] in units:
        value = float(found["number"]) * units[found["unit"]]
        if (value > 0 or zero or signed) and value <= most and math.isfinite(value):
            return value
    raise UsageError(f"--{flag} {text}: give {wanted}")


def _quantity(units: Mapping[str, float], wanted: str, **bounds: Any) -> Reader:
    return partial(quantity, units=units, wanted=wanted, **bounds)


def _integer(pattern: str, wanted: str) -> Reader:
    def read(flag: str, text: str) -> int:
        if not re.fullmatch(pattern, text):
            raise UsageError(f"--{flag} {text}: give {wanted}")
        return int(text)

    return read


batch_sizes = each(positive(int, size_limits.BATCH))
thread_counts = each(positive(int, size_limits.THREADS))
milliseconds = _quantity({"": 1, "ms": 1}, "milliseconds above 0, such as 20")
megabytes = _quantity({"": 1, "mb": 1}, "megabytes above 0, such as 500")
decibels = _quantity({"": 1, "db": 1}, "decibels, such as 30", signed=True)
points = _quantity(_POINTS, "percentage points with their unit, such as 1pt", most=1, zero=True)
agreement = _quantity(_PERCENT, "a share, such as 0.98 or 98%", most=1, zero=True)
accuracy = _quantity(_PERCENT, "a share, such as 90% or 0.9", most=1, zero=True)
share = _quantity({"": 1}, "a number from 0 to 1, such as 0.5", most=1, zero=True)
metric_drop = _quantity({"": 1}, "a number in the metric's own unit", zero=True)
metric_value = _quantity({"": 1}, "a number in the metric's own unit, such as 0.3", signed=True)
bit_depth = _integer(r"[89]|1[0-6]", "the bits that are in use, from 8 to 16")
mask_value = _integer(r"-1|[0-9]{1,5}", "a value in the masks, or -1 for none")
_RATES = f"calls a second, above 0 and up to {size_limits.RATE:,}"
rate = _quantity({"": 1, "fps": 1, "hz": 1}, _RATES, most=size_limits.RATE)


def seconds(flag: str, text: str, zero: bool = False) -> float:
    least = "of 0 or more" if zero else "above 0"
    wanted = f"a time {least}, such as 90s or 5m, up to {size_limits.SECONDS // 3600}h"
    return quantity(flag, text, _SECONDS, wanted, size_limits.SECONDS, zero)


def budget(flag: str, text: str) -> float:
    return seconds(flag, text) if text[-1].isalpha() else positive(float)(flag, text)


def precision(flag: str, text: str) -> Precision:
    for known in Precision:
        if text.lower() in (known, *known.traits.aliases):
            return known
    raise unknown_name(flag, text, Precision)


def quantizer(flag: str, text: str) -> Quantizer:
    return Quantizer(one_of(flag, text, list(Quantizer)))


def per_channel(flag: str, texts: list[str]) -> tuple[float, ...]:
    try:
        values = tuple(map(float, texts))
    except ValueError:
        values = ()
    sound = all(math.isfinite(v) and (v > 0 or flag == "mean") for v in values)
    if len(values) not in (1, 3) or not sound:
        raise UsageError(f"--{flag} {','.join(texts)}: give one number or three, like 0.5")
    return values


def shard(flag: str, text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d+)/(\d+)", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--{flag} {text}: give I/N, with I from 1 to N, as in 2/4")
    return int(parts[1]), int(parts[2])


def cpus(flag: str, texts: list[str]) -> tuple[str, ...]:
    for text in texts:
        if not re.fullmatch(_CPUS, text, re.IGNORECASE | re.ASCII):
            raise UsageError(
                f"--{flag} {text}: give CPUs such as 0-3,8, or a NUMA node such as node0"
            )
    return tuple(text.lower() for text in texts)
