"""Worker tasks that find cases and write their files. Each imports only what it needs."""

from pathlib import Path

import numpy as np

from infer_bench.commands.ops.cases import expected
from infer_bench.commands.ops.cases.case import INPUT, TORCH_FILE, Case
from infer_bench.commands.ops.cases.expected import operands
from infer_bench.commands.ops.cases.suites import Listed
from infer_bench.core.manifest import Manifest
from infer_bench.data.inputs import UNLABELLED, write_inputs

EXPECTED_FILE = "expected.npz"
# The forms of a case's model. The last two are those of a product for PyTorch's INT8.
GRAPH, TORCH, TORCH_LINEAR, TORCH_INTEGER = "graph", "torch", "torch-linear", "torch-integer"


def data(case: Case, folder: Path) -> None:
    sample = {INPUT: operands(case)[0]}
    write_inputs(folder, case.manifest.inputs, iter([(case.name, UNLABELLED, sample)]))
    places, values = expected.sampled(case)
    np.savez(folder / EXPECTED_FILE, places=places, values=values)


def model(case: Case, form: str, folder: Path) -> None:
    if form == GRAPH:
        from infer_bench.commands.ops.cases.graph import one_operator
        from infer_bench.models import graphs

        graphs.write(one_operator(case), folder)
        return
    from infer_bench.commands.ops.cases import modules
    from infer_bench.models import torch_file

    forms = {TORCH_LINEAR: modules.Linear, TORCH_INTEGER: modules.IntegerProduct}
    torch_file.save(forms.get(form, modules.one_operator)(case), folder / TORCH_FILE)


def survey_layers(graph: Path, model: Manifest, batch: int) -> list[Listed]:
    from infer_bench.commands.ops.cases import layers

    return layers.survey(graph, model, batch)
