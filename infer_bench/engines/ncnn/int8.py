"""INT8 in ncnn's own form. Its wheel, Debian and conda-forge all lack ncnn's tools for that.

A layer scales its input and its weights to ±127, with no zero point, and the file holds the scales.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from infer_bench.core.step import CalibrationFeeds
from infer_bench.engines.ncnn import files
from infer_bench.engines.ncnn.files import INT8_TERM, OUTPUTS, Layer, Weights
from infer_bench.engines.ncnn.session import PORTS_FILE, Network
from infer_bench.models import recipes
from infer_bench.models.histogram import Histogram

_PLAIN, _GROUPED, _LINEAR = "Convolution", "ConvolutionDepthWise", "InnerProduct"
# What INT8_TERM is for each kind of layer, with a scale for each output channel or group.
_TERMS = {_PLAIN: 2, _GROUPED: 1, _LINEAR: 2}
_GIVES_INT8 = 100  # added to the term
_KERNEL, _DILATION, _STRIDE, _GROUPS, _HEIGHT = 1, 2, 3, 7, 10  # a height's number is 10 more
_HIGHEST, _TINY = 127, 1e-12
# A Winograd kernel holds 576 times each sum in 32 bits. ncnn's tools keep its weights within ±31.
_WINOGRAD_SUM, _WINOGRAD_HIGHEST = 2**31 / 576, 31
# A convolution stays in float if rounding its input would leave it less. A depthwise one has
# little work, so it costs little to keep.
_LEAST_SNR_DB = {_PLAIN: 15, _GROUPED: 24}


@dataclass(frozen=True)
class _Blob:
    """What the calibration items put into a layer."""

    scale: np.ndarray  # the one factor that takes it to ±127
    means: np.ndarray  # by channel
    powers: np.ndarray  # mean squares, by channel


def quantize(source: Path, feeds: CalibrationFeeds, folder: Path) -> None:
    layers = files.read_with_weights(source)
    origins = _origins(layers)
    inputs = {
        layer.name: origins[layer.bottoms[0]]
        for layer in layers
        if layer.kind in _TERMS and layer.weights
    }
    blobs = _calibrate(Network(source, threads=1, fp16=False), feeds, [*inputs.values()])
    for layer in layers:
        if layer.name in inputs and _bears_rounding(layer, blobs[inputs[layer.name]]):
            _round(layer, blobs[inputs[layer.name]])
    _hand_on_integers(layers, origins, blobs)
    files.write(layers, folder)
    shutil.copyfile(source / PORTS_FILE, folder / PORTS_FILE)


def _origins(layers: list[Layer]) -> dict[str, str]:
    """For each blob, the one that it is a copy of: each reader gets its own from a Split."""
    origins: dict[str, str] = {}
    for layer in layers:
        for top in layer.tops:
            origins[top] = origins[layer.bottoms[0]] if layer.kind == "Split" else top
    return origins


def _calibrate(network: Network, feeds: CalibrationFeeds, names: list[str]) -> dict[str, _Blob]:
    histograms = {name: Histogram(steps=_HIGHEST) for name in names}
    sums, count = dict.fromkeys(names, np.zeros(())), 0
    for one_pass in (each for feed in feeds for each in network.passes(feed)):
        extractor, count = network.extractor(one_pass), count + 1
        extractor.set_light_mode(False)  # keep the blobs, and compute each once
        for name, histogram in histograms.items():
            values = network.blob(extractor, name)
            histogram.add(np.abs(values))
            rows = values.reshape(len(values), -1)
            sums[name] = sums[name] + np.array([rows.mean(axis=1), np.square(rows).mean(axis=1)])
    limits = {name: each.range(recipes.MSE)[1] or 1.0 for name, each in histograms.items()}
    return {
        name: _Blob(np.array([_HIGHEST / limit], np.float32), *np.nan_to_num(sums[name] / count))
        for name, limit in limits.items()
    }


def _groups(layer: Layer) -> int:
    return layer.number(_GROUPS, 1) if layer.kind == _GROUPED else 1


def _by_channel(values: np.ndarray, layer: Layer, blob: _Blob) -> np.ndarray:
    """Sum a value of each weight over the kernel. The axes are group, output and input."""
    groups = _groups(layer)
    shape = groups, layer.number(OUTPUTS) // groups, len(blob.means) // groups, -1
    return values.reshape(shape).sum(axis=3)


def _bears_rounding(layer: Layer, blob: _Blob) -> bool:
    """One scale serves all channels, and may drown the small ones that the weights amplify."""
    if layer.kind == _LINEAR:
        return True
    gains = _by_channel(np.square(layer.weights[0].values), layer, blob).sum(axis=1).ravel()
    noise = gains.sum() / float(blob.scale[0]) ** 2 / 12
    return bool(gains @ blob.powers >= noise * 10 ** (_LEAST_SNR_DB[layer.kind] / 10))


def _round(layer: Layer, blob: _Blob) -> None:
    weights, *bias = layer.weights
    count = _groups(layer) if layer.kind == _GROUPED else layer.number(OUTPUTS)
    rows = weights.values.reshape(count, -1)
    peaks = np.abs(rows).max(axis=1)
    peaks[peaks < _TINY] = 1
    scales = _HIGHEST / peaks
    if _suits_winograd(layer):
        room = _WINOGRAD_SUM / _HIGHEST - rows.shape[1] / 2  # each weight may round up
        never_overflows = room / (np.abs(rows).sum(axis=1) + _TINY)
        scales = never_overflows.clip(_WINOGRAD_HIGHEST / peaks, scales)
    rounded = np.rint(rows * scales[:, None])
    if bias and layer.kind != _LINEAR:  # the bias makes up for what rounding shifts on average
        lost = _by_channel(rows - rounded / scales[:, None], layer, blob)
        shift = np.einsum("goi,gi->go", lost, blob.means.reshape(len(lost), -1))
        bias[0].values = bias[0].values + shift.ravel().astype(np.float32)
    weights.values = rounded.astype(np.int8).ravel()
    layer.weights += [Weights(scales.astype(np.float32)), Weights(blob.scale)]
    layer.params[INT8_TERM] = str(_TERMS[layer.kind])


def _suits_winograd(layer: Layer) -> bool:
    def is_square(key: int, size: int) -> bool:
        width = layer.number(key, 1)
        return width == layer.number(key + _HEIGHT, width) == size

    plain = is_square(_KERNEL, 3) and is_square(_DILATION, 1) and is_square(_STRIDE, 1)
    return layer.kind == _PLAIN and plain


def _hand_on_integers(
    layers: list[Layer], origins: dict[str, str], blobs: dict[str, _Blob]
) -> None:
    """A convolution gives integers, if nothing but INT8 convolutions reads them."""
    in_int8 = [
        each for each in layers if each.kind in (_PLAIN, _GROUPED) and each.number(INT8_TERM)
    ]
    takes_int8 = {layer.bottoms[0] for layer in in_int8}
    split = {layer.bottoms[0] for layer in layers if layer.kind == "Split"}
    in_float = {origin for name, origin in origins.items() if name not in takes_int8 | split}
    for layer in in_int8:
        if layer.tops[0] not in in_float:
            layer.params[INT8_TERM] = str(layer.number(INT8_TERM) + _GIVES_INT8)
            layer.weights.append(Weights(blobs[layer.tops[0]].scale))
