"""Static INT8 for a PyTorch module, on its own quantised kernels."""

import copyreg
from pathlib import Path
from typing import Any

import torch

from infer_bench.data.inputs import Inputs
from infer_bench.engines.base import Job
from infer_bench.engines.pytorch import configure
from infer_bench.errors import Unsupported, one_line
from infer_bench.models import torch_file


def quantize(job: Job, file: Path) -> None:
    assert job.calibration
    backend = configure(torch, job.target, job.threads)["quantized_engine"]
    module = torch_file.load(job.source, job.model.import_paths)
    batches = Inputs(job.calibration, job.model.inputs).calibration_batches(job.model.fixed_batch)
    examples = (tuple(map(torch.from_numpy, feed.values())) for feed in batches)
    first = next(examples)
    try:
        from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

        observed = quantize_fx.prepare_fx(module, get_default_qconfig_mapping(backend), first)
    except Exception as error:
        raise Unsupported(
            f"PyTorch's FX quantiser cannot take this model ({one_line(error, 200)}). "
            "Use --engine ort,openvino for INT8"
        ) from error
    with torch.no_grad():
        observed(*first)
        for example in examples:
            observed(*example)
    quantized = quantize_fx.convert_fx(observed)
    for layer in quantized.modules():
        if isinstance(layer, torch.ao.nn.quantized.modules.conv._ConvNd):
            copyreg.pickle(type(layer), lambda conv: (_revive, (type(conv), conv.__getstate__())))
    torch_file.save(quantized, file)


def _revive(kind: type, state: Any) -> Any:
    """PyTorch unpickles a quantised convolution without the fields that every module needs."""
    layer: Any = object.__new__(kind)
    torch.nn.Module.__init__(layer)
    layer.__setstate__(state)
    return layer
