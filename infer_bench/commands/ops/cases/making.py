"""Worker tasks that write a case's files. Each imports only the library that it needs."""

from pathlib import Path

import numpy as np

from infer_bench.commands.ops.cases import expected
from infer_bench.commands.ops.cases.case import INPUT, TORCH_FILE, Case
from infer_bench.commands.ops.cases.operands import operands
from infer_bench.core.manifest import GRAPH_FILE
from infer_bench.data.inputs import UNLABELLED, write_inputs
from infer_bench.models import recipes

EXPECTED_FILE = "expected.npz"
# Forms of a product for PyTorch's INT8, which are written as the recipes are.
TORCH_LINEAR, TORCH_INTEGER = "torch-linear", "torch-integer"
TORCH_RECIPES = (recipes.TORCH, TORCH_LINEAR, TORCH_INTEGER)


def data(case: Case, folder: Path) -> None:
    sample = {INPUT: operands(case)[0]}
    write_inputs(folder, case.manifest.inputs, iter([(case.name, UNLABELLED, sample)]))
    places, values = expected.sampled(case)
    np.savez(folder / EXPECTED_FILE, places=places, values=values)


def model(case: Case, recipe: str, inputs: Path, graph: Path | None, folder: Path) -> Path:
    """`graph` is the FP32 one, for the recipes that start from it."""
    if recipe in TORCH_RECIPES:
        from infer_bench.commands.ops.cases import modules
        from infer_bench.models import torch_file

        forms = {TORCH_LINEAR: modules.Linear, TORCH_INTEGER: modules.IntegerProduct}
        torch_file.save(forms.get(recipe, modules.one_operator)(case), folder / TORCH_FILE)
        return folder / TORCH_FILE
    if graph:
        from infer_bench.quantize.convert import convert

        convert(graph, case.manifest, recipe, inputs, folder)
        return folder / GRAPH_FILE
    from infer_bench.commands.ops.cases.graph import one_operator
    from infer_bench.models import graphs

    return graphs.write(one_operator(case), folder)
