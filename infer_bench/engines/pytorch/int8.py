"""Static INT8 for a PyTorch module, on its own quantised kernels."""

import copyreg
from pathlib import Path
from typing import Any

import torch

from infer_bench.core.errors import Unsupported, one_line
from infer_bench.data.inputs import Inputs
from infer_bench.engines.base import Job
from infer_bench.engines.pytorch.session import configure
from infer_bench.models import recipes, rounding, torch_file

_HEAD_SHARE = 0.01  # of the multiply-adds


def quantize(job: Job, settings: dict[str, Any], file: Path) -> None:
    assert job.calibration
    configure(settings, job.target.precision)
    recipe = recipes.INT8[recipes.cpu_int8(job.target.cpu_features)]
    module = torch_file.load(job.source, job.model.import_paths)
    batches = Inputs(job.calibration, job.model.inputs).calibration_batches(job.model.fixed_batch)
    examples = (tuple(map(torch.from_numpy, feed.values())) for feed in batches)
    first = next(examples)
    try:
        from torch.ao.quantization import quantize_fx

        mapping = _qconfig_mapping(settings["quantized_engine"], recipe.highest_weight)
        if head := _small_head(module, job):
            mapping.set_module_name(head, None)
        observed = quantize_fx.prepare_fx(module, mapping, first)
    except Exception as error:
        raise Unsupported(
            f"PyTorch's FX quantiser cannot take this model ({one_line(error, 200)}). "
            "Use --engine ort,openvino for INT8"
        ) from error
    with torch.no_grad():
        for layer in observed.modules():  # batch normalisation is folded in by now
            if isinstance(layer, (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)):
                weight = rounding.balanced(layer.weight.numpy(), recipe.highest_weight)
                layer.weight.copy_(torch.from_numpy(weight))
        observed(*first)
        for example in examples:
            observed(*example)
    quantized = quantize_fx.convert_fx(observed)
    for layer in quantized.modules():
        if isinstance(layer, torch.ao.nn.quantized.modules.conv._ConvNd):
            copyreg.pickle(type(layer), _reduce_convolution)
    torch_file.save(quantized, file)


def _qconfig_mapping(backend: str, highest_weight: int) -> Any:
    """The ONNX graphs' recipe. PyTorch's own has 7-bit activations on any x86."""
    quantization = torch.ao.quantization
    weights = quantization.PerChannelMinMaxObserver.with_args(
        dtype=torch.qint8,
        qscheme=torch.per_channel_symmetric,
        quant_min=-highest_weight,
        quant_max=highest_weight,
    )
    usual = quantization.get_default_qconfig_mapping(backend)
    return usual.set_global(quantization.QConfig(quantization.MinMaxObserver, weights))


def _small_head(module: Any, job: Job) -> str | None:
    """The last linear layer, if it is cheap enough to stay in float.

    PyTorch's INT8 kernel would round the scores to 8 bits, and so make close classes level.
    """
    layers = [(n, m) for n, m in module.named_modules() if isinstance(m, torch.nn.Linear)]
    cheap = layers and layers[-1][1].weight.numel() < _HEAD_SHARE * job.model.macs
    return layers[-1][0] if cheap else None


def _reduce_convolution(layer: Any) -> tuple[Any, ...]:
    """Unpickles as the smallest layer of its class, whose whole state is then replaced.

    PyTorch's own way skips the constructor, and with it the fields that every module needs.
    """
    return type(layer), (1, 1, 1), layer.__getstate__()
