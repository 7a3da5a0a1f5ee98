"""What an OpenVINO IR takes, gives and holds, read from its XML without OpenVINO."""

import math
import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from infer_bench.core.artifact import Format
from infer_bench.core.errors import UsageError
from infer_bench.core.manifest import OPEN, Port
from infer_bench.core.ports import OwnFile
from infer_bench.core.precision import Precision, StoredForm

_DTYPES = {
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_OLDEST_VERSION = 10
IR = Format(
    "openvino-ir",
    "model.xml",
    "an OpenVINO IR",
    is_data=True,
    suffixes=(".xml",),
    companions=(".bin",),
    reader=f"{__name__}:read",
)


def read(file: Path) -> OwnFile:
    try:
        net = ElementTree.parse(file).getroot()
        if net.tag != "net" or int(net.attrib["version"]) < _OLDEST_VERSION:
            raise ValueError(net.tag)
        inputs, outputs = _ports(net)
        constants = [d for d in net.iterfind(".//layer[@type='Const']/data") if "size" in d.attrib]
        needed = max(
            (int(d.attrib["offset"]) + int(d.attrib["size"]) for d in constants), default=0
        )
        form = _form(net, constants)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}. Check the path") from error
    except (ElementTree.ParseError, ValueError, KeyError, IndexError) as error:
        raise UsageError(
            f"{file} is not an OpenVINO IR of version {_OLDEST_VERSION} or later, or is cut off. "
            "Convert or copy it again"
        ) from error
    _, weights = IR.files_of(file)
    if not weights.is_file():
        raise UsageError(f"{file}: its weights, {weights.name}, are missing. Put them beside it")
    if weights.stat().st_size < needed:
        raise UsageError(f"{file}: its weights, {weights.name}, are cut off. Copy them again")
    return OwnFile(inputs, outputs, form)


def _ports(net: Element) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """The inputs and outputs, each named for its tensor, or else for its layer."""
    layers = net.findall("layers/layer")
    made = {
        (layer.get("id"), port.get("id")): port
        for layer in layers
        for port in layer.iterfind("output/port")
    }
    feeding = {
        edge.get("to-layer"): (edge.get("from-layer"), edge.get("from-port"))
        for edge in net.iterfind("edges/edge")
    }
    inputs, outputs = [], []
    for layer in layers:
        if layer.get("type") == "Parameter":
            inputs.append(_port(layer, layer.findall("output/port")[0]))
        elif layer.get("type") == "Result":
            outputs.append(_port(layer, made[feeding[layer.get("id")]]))
    return tuple(inputs), tuple(outputs)


def _port(layer: Element, tensor: Element) -> Port:
    listed = layer.get("output_names") or tensor.get("names") or ""
    names = [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", listed) if name]
    # PyTorch's converter numbers the tensors too.
    name = min(names, key=str.isdecimal, default=layer.attrib["name"])
    shape = tuple(max(int(size.text or OPEN), OPEN) for size in tensor.iterfind("dim"))
    any_rank = layer.find("data[@shape='...']") is not None
    unsure = any_rank or (not shape and layer.get("type") == "Result")
    precision = tensor.attrib["precision"]
    return Port(name, _DTYPES.get(precision, precision.lower()), None if unsure else shape)


def _form(net: Element, constants: list[Element]) -> StoredForm:
    layers = list(net.iter("layer"))
    if any(layer.get("type") == "FakeQuantize" for layer in layers):
        return StoredForm(Precision.INT8)
    computed = Counter(
        port.get("precision")
        for layer in layers
        if layer.get("type") not in ("Const", "Convert", "Parameter")
        for port in layer.iterfind("output/port")
    )
    floats = Precision.FP16 if computed["FP16"] > computed["FP32"] else Precision.FP32
    values: Counter[str] = Counter()
    for data in constants:
        sizes = re.findall(r"\d+", data.attrib["shape"])
        values[data.attrib["element_type"]] += math.prod(map(int, sizes))
    commonest = max(values, key=values.__getitem__, default="f32")
    if narrow := re.fullmatch(r"(?:i|u|nf|f)([1-8])(?:e\dm\d)?", commonest):
        return StoredForm.weight_only(int(narrow[1]), floats)
    if commonest == "f16" and floats == Precision.FP32:
        return StoredForm.half_weights()
    return StoredForm(floats)
