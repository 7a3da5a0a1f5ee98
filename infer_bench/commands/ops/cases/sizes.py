"""The parser of `--size`, whose text is also a row's `shape`."""

import re

from infer_bench.commands.ops.cases.shapes import GATES, Conv, Count, Dims, Gemm, Rnn, Shape, Svm
from infer_bench.core.errors import UsageError

_FORMS = {
    "gemm": "MxNxK, with any transposes, as in 3072x128x1024:TN",
    "conv": "WxHxC, then batch, filters, kernel, stride and padding, as in "
    "54x54x64:n=8:f=64:k=3x3:s=1:p=1",
    "rnn": f"hidden x batch x steps, then {', '.join(GATES)}, as in 1024x128x25:lstm",
    "svm": "samples x rows x features, then a density up to 1, as in 8192x16x1024:density=0.1",
    "allreduce": "a number of floats, as in 16777216",
}
_LONG_KEYS = {
    name: name[0]
    for name in ("filters", "kernel", "stride", "pad", "padding", "dilation", "groups", "input")
} | {"batch": "n"}


def kind_of(text: str, likely: str | None = None) -> str:
    """The operator that `text` describes; `likely` where it could be several."""
    first, options = _split(text)
    if "density" in options:
        return "svm"
    if options.keys() & GATES.keys():
        return "rnn"
    if options.keys() & {"f", "k"}:
        return "conv"
    return likely or ("allreduce" if first.isdecimal() else "gemm")


def parse(kind: str, text: str) -> Shape:
    first, options = _split(text)
    try:
        shape = _shape(kind, first, options)
        if options:
            raise ValueError(options)
    except (ValueError, KeyError):
        raise UsageError(f"--size {text}: for {kind}, give {_FORMS[kind]}") from None
    if isinstance(shape, Conv):
        if min(shape.positions) < 1:
            raise UsageError(f"--size {text}: the kernel is larger than the picture. Pad it: :p=N")
        if shape.channels % shape.groups or shape.filters % shape.groups:
            raise UsageError(f"--size {text}: give groups that divide the channels and the filters")
    return shape


def _shape(kind: str, first: str, options: dict[str, str]) -> Shape:
    """Each option that is understood is removed from `options`."""

    def one(key: str, usual: str = "") -> int:
        (value,) = _dims(options.pop(key, usual))
        return value

    def pair(key: str, usual: str = "", least: int = 1) -> Dims:
        dims = _dims(options.pop(key, usual), least)
        width, height = dims * 2 if len(dims) == 1 else dims
        return height, width

    def word(*choices: str) -> str:
        return next((each for each in choices if options.pop(each, None) is not None), "")

    if kind not in ("gemm", "conv", "rnn", "svm"):
        (count,) = _dims(first)
        return Count(count)
    a, b, c = _dims(first)
    if kind == "gemm":
        return Gemm(a, b, c, word("nn", "tn", "nt", "tt").upper() or "NN")
    if kind == "rnn":
        return Rnn(a, b, c, word(*GATES) or "relu", one("i", str(a)))
    if kind == "conv":
        window = (pair("k"), pair("s", "1"), pair("p", "0", least=0), pair("d", "1"))
        nhwc = word("nchw", "nhwc") == "nhwc"
        return Conv(a, b, c, one("n", "1"), one("f"), *window, one("g", "1"), nhwc)
    if not 0 < (density := float(options.pop("density"))) <= 1:
        raise ValueError(density)
    return Svm(a, b, c, density)


def _split(text: str) -> tuple[str, dict[str, str]]:
    first, *rest = text.lower().replace("×", "x").split(":")
    pairs = (part.partition("=") for part in rest)
    return first, {_LONG_KEYS.get(key, key): value for key, _, value in pairs}


def _dims(text: str, least: int = 1) -> Dims:
    if not re.fullmatch(r"\d{1,12}(x\d{1,12})*", text, re.ASCII):
        raise ValueError(text)
    dims = tuple(map(int, text.split("x")))
    if min(dims) < least:
        raise ValueError(text)
    return dims
