"""Static INT8 for torch.compile, by torchao's quantiser for Inductor on x86.

The result is an exported program with Q/DQ pairs, which compiling turns into oneDNN's kernels.
"""

from pathlib import Path

import torch
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from infer_bench.core.errors import Unsupported, one_line
from infer_bench.data.inputs import Inputs
from infer_bench.engines.base import Job
from infer_bench.models import recipes, torch_file


def quantize(job: Job, file: Path) -> None:
    assert job.calibration
    module = torch_file.load(job.source, job.model.import_paths)
    items = Inputs(job.calibration, job.model.inputs)
    # The program takes one batch size, as the compiled code does.
    batches = items.calibration_batches(job.batch)
    examples = (tuple(map(torch.from_numpy, feed.values())) for feed in batches)
    first = next(examples)
    no_vnni = recipes.cpu_int8(job.target.cpu_features) == recipes.INT8_X86_NO_VNNI
    config = x86.get_default_x86_inductor_quantization_config(reduce_range=no_vnni)
    try:
        with torch.no_grad():
            # Unless the export is strict, the quantiser fails on ResNet's residual additions.
            exported = torch.export.export(module, first, strict=True).module()
            quantizer = x86.X86InductorQuantizer().set_global(config)
            observed = quantize_pt2e.prepare_pt2e(exported, quantizer)
            observed(*first)
            for example in examples:
                observed(*example)
            program = torch.export.export(quantize_pt2e.convert_pt2e(observed), first)
    except Exception as error:
        raise Unsupported(
            f"torchao cannot quantise this model ({one_line(error, 200)}). "
            "Use --engine torch,ort,openvino for INT8"
        ) from error
    torch.export.save(program, file)
