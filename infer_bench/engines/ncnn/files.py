"""ncnn's pair of files: a text that lists the layers, and their weights one after another."""

from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np

from infer_bench.core.errors import Unsupported
from infer_bench.engines.ncnn.session import PARAM_FILE, WEIGHTS_FILE

# The numbers of the parameters that we read.
OUTPUTS, INT8_TERM = 0, 8
WEIGHT_COUNT = {"InnerProduct": 2} | dict.fromkeys(
    (
        f"{family}{kind}{rank}"
        for family in ("Convolution", "Deconvolution")
        for kind in ("", "DepthWise")
        for rank in ("", "1D", "3D")
    ),
    6,
)
_MAGIC = "7767517"
_TAGS = {"float32": 0, "float16": 0x01306B47, "int8": 0x000D4B38}


@dataclass
class Weights:
    values: np.ndarray  # flat
    # Its type is written before it. Without a tag it has four bytes a value.
    is_tagged: bool = False


@dataclass
class Layer:
    kind: str
    name: str
    bottoms: list[str]
    tops: list[str]
    params: dict[int, str]
    weights: list[Weights] = field(default_factory=list)

    def number(self, key: int, default: int = 0) -> int:
        return int(self.params.get(key, default))


def read_layers(folder: Path) -> list[Layer]:
    """The layers in their order, without weights."""
    layers = []
    for line in (folder / PARAM_FILE).read_text(encoding="utf-8").splitlines()[2:]:
        kind, name, reads, writes, *rest = line.split()
        first, end = int(reads), int(reads) + int(writes)
        params = {int(key): value for key, value in (each.split("=", 1) for each in rest[end:])}
        layers.append(Layer(kind, name, rest[:first], rest[first:end], params))
    return layers


def read_with_weights(folder: Path) -> list[Layer]:
    """Read FP32 files. Only a layer knows which arrays it has, so ncnn's own are asked."""
    import ncnn

    layers, net = read_layers(folder), ncnn.Net()
    stored, position = np.fromfile(folder / WEIGHTS_FILE, np.float32), 0

    class Reader(ncnn.ModelBin):
        def __init__(self, layer: Layer) -> None:
            super().__init__()
            self._layer = layer

        def load(self, count: int, kind: int) -> object:
            nonlocal position
            is_tagged = kind == 0
            start, position = position + is_tagged, position + is_tagged + count
            self._layer.weights.append(Weights(stored[start:position], is_tagged))
            return ncnn.Mat(count)

    net.load_param(str(folder / PARAM_FILE))
    for layer, own in zip(layers, net.layers(), strict=True):
        own.load_model(Reader(layer))
    if position != len(stored):
        raise Unsupported("ncnn's weights are not all FP32 here. Ask for --precision fp32")
    return layers


def write(layers: list[Layer], folder: Path) -> None:
    lines = [_MAGIC, f"{len(layers)} {sum(len(layer.tops) for layer in layers)}"]
    for layer in layers:
        params = (f"{key}={value}" for key, value in layer.params.items())
        counts = f"{len(layer.bottoms)} {len(layer.tops)}"
        lines.append(
            " ".join([layer.kind, layer.name, counts, *layer.bottoms, *layer.tops, *params])
        )
    (folder / PARAM_FILE).write_text("\n".join(lines) + "\n", encoding="utf-8")
    with (folder / WEIGHTS_FILE).open("wb") as stream:
        for each in (each for layer in layers for each in layer.weights):
            if each.is_tagged:
                stream.write(_TAGS[each.values.dtype.name].to_bytes(4, "little"))
            stream.write(each.values.tobytes() + bytes(-each.values.nbytes % 4))


def macs(layer: Layer, read: tuple[int, ...], written: tuple[int, ...]) -> int:
    """The multiply-adds of a layer in WEIGHT_COUNT, from the shapes of its blobs."""
    count = layer.number(WEIGHT_COUNT[layer.kind])
    if layer.kind.startswith("Deconvolution"):
        return count * prod(read[1:])
    return count * prod(written) // layer.number(OUTPUTS)
