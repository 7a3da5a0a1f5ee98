"""INT8 in ncnn's own form. Its wheel, Debian and conda-forge all lack ncnn's tools for that.

A layer scales its input and its weights to ±127, with no zero point, and the file holds the scales.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from infer_bench.core.step import CalibrationFeeds
from infer_bench.engines.ncnn import files
from infer_bench.engines.ncnn.files import INT8_TERM, OUTPUTS, Layer, Weights
from infer_bench.engines.ncnn.session import PORTS_FILE, Network

# What INT8_TERM is for each kind of layer, with a scale for each output channel or group.
_TERMS = {"Convolution": 2, "ConvolutionDepthWise": 1, "InnerProduct": 2}
_GIVES_INT8 = 100  # added to the term
_KERNEL, _DILATION, _STRIDE, _GROUPS, _HEIGHT = 1, 2, 3, 7, 10  # a height's number is 10 more
_BINS = 2048


def quantize(source: Path, feeds: CalibrationFeeds, folder: Path) -> None:
    layers = files.read_with_weights(source)
    chosen = [layer for layer in layers if layer.kind in _TERMS and layer.weights]
    origins = _origins(layers)
    blobs = list(dict.fromkeys(origins[layer.bottoms[0]] for layer in chosen))
    limits = _limits(Network(source, threads=1, fp16=False), feeds, blobs)
    scales = {blob: np.array([127 / limit], np.float32) for blob, limit in limits.items()}
    for layer in chosen:
        _round_weights(layer, scales[origins[layer.bottoms[0]]])
    convolutions = [layer for layer in chosen if layer.kind != "InnerProduct"]
    in_int8 = {layer.name for layer in convolutions}
    readers: dict[str, set[str]] = {}
    for layer in (each for each in layers if each.kind != "Split"):
        for blob in layer.bottoms:
            readers.setdefault(origins[blob], set()).add(layer.name)
    unread = set(origins) - {blob for layer in layers for blob in layer.bottoms}
    outputs = {origins[blob] for blob in unread}
    for layer in convolutions:
        # It hands integers on, if all that read its output take them.
        if (top := layer.tops[0]) not in outputs and readers[top] <= in_int8:
            layer.params[INT8_TERM] = str(layer.number(INT8_TERM) + _GIVES_INT8)
            layer.weights.append(Weights(scales[top]))
    files.write(layers, folder)
    shutil.copyfile(source / PORTS_FILE, folder / PORTS_FILE)


def _origins(layers: list[Layer]) -> dict[str, str]:
    """For each blob, the one that it is a copy of: each reader gets its own from a Split."""
    origins: dict[str, str] = {}
    for layer in layers:
        for top in layer.tops:
            origins[top] = origins[layer.bottoms[0]] if layer.kind == "Split" else top
    return origins


def _magnitudes(
    network: Network, feeds: CalibrationFeeds, blobs: list[str]
) -> Iterator[tuple[str, np.ndarray]]:
    for one_pass in (each for feed in feeds for each in network.passes(feed)):
        extractor = network.extractor(one_pass)
        extractor.set_light_mode(False)  # keep the blobs, and compute each once
        for blob in blobs:
            values = np.abs(network.blob(extractor, blob))
            yield blob, values[np.isfinite(values)]


def _limits(network: Network, feeds: CalibrationFeeds, blobs: list[str]) -> dict[str, float]:
    """The magnitude at which to clip each blob, for the least squared error."""
    peaks = dict.fromkeys(blobs, 0.0)
    for blob, values in _magnitudes(network, feeds, blobs):
        peaks[blob] = max(peaks[blob], float(values.max(initial=0)))
    return {blob: peak or 1.0 for blob, peak in peaks.items()}


def _round_weights(layer: Layer, input_scale: np.ndarray) -> None:
    count = (
        layer.number(_GROUPS, 1) if layer.kind == "ConvolutionDepthWise" else layer.number(OUTPUTS)
    )
    rows = layer.weights[0].values.reshape(count, -1)
    peaks = np.abs(rows).max(axis=1)
    # The Winograd kernels transform the weights in 16 bits, which full ones would overflow.
    highest = 31 if _suits_winograd(layer) else 127
    scales = (highest / np.where(peaks > 1e-12, peaks, 1)).astype(np.float32)
    layer.weights[0].values = np.rint(rows * scales[:, None]).astype(np.int8).ravel()
    layer.weights += [Weights(scales), Weights(input_scale)]
    layer.params[INT8_TERM] = str(_TERMS[layer.kind])


def _suits_winograd(layer: Layer) -> bool:
    def is_square(key: int, size: int) -> bool:
        width = layer.number(key, 1)
        return width == layer.number(key + _HEIGHT, width) == size

    plain = is_square(_KERNEL, 3) and is_square(_DILATION, 1) and is_square(_STRIDE, 1)
    return layer.kind == "Convolution" and plain
