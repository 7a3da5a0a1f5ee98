"""MNN's format, and the step that makes it. It imports ONNX only when it runs."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from infer_bench.engines.base import Format, Step, StepJob, Unsupported
from infer_bench.engines.mnn import tools
from infer_bench.engines.mnn.session import ABOUT_FILE, MODEL_FILE, MODULE, SESSION
from infer_bench.models.steps import required_versions

if TYPE_CHECKING:
    import onnx

MNN = Format("mnn", MODEL_FILE, "an MNN model", is_data=True)
HOW_TO_GET = 'Run pip install ".[mnn]" in the checkout'
_FLAGS = (
    "--useGeluApproximation=0",  # left alone, it puts the tanh formula in place of the exact one
    "--useOriginRNNImpl",  # left alone, it makes a loop of an LSTM, and crashes on PyTorch's
)
_SPILL_FILE = ".__convert_external_data.bin"


class Convert(Step):
    name = "to-mnn"
    gives = MNN

    def version(self) -> str:
        return required_versions("MNN", "onnx", fix=HOW_TO_GET)

    def run(self, job: StepJob, folder: Path) -> None:
        from infer_bench.models import graphs

        graph, file = graphs.read_structure(job.source).graph, folder.resolve() / MODEL_FILE
        types = {output.name: _dtype(output) for output in graph.output}
        is_quantised = any(node.op_type in graphs.ROUNDING for node in graph.node)
        del graph  # a large model must not be held twice
        with tempfile.TemporaryDirectory(dir=file.parent) as name:
            scratch, source = Path(name), job.source.resolve()
            given = _with_table(source, scratch) if is_quantised else ("--modelFile", source)
            flags = ("-f", "ONNX", *given, "--MNNModel", file, *_FLAGS)
            outcome = tools.run("convert", *flags, scratch=scratch)
        if outcome.status or not file.exists():
            raise outcome.refusal("convert")
        api = MODULE if "has subgraphs" in outcome.output else SESSION
        (folder / ABOUT_FILE).write_text(json.dumps({"api": api, "output_types": types}))


def _dtype(output: "onnx.ValueInfoProto") -> str:
    """MNN narrows integers to 32 bits and widens booleans, and its file keeps no trace of that."""
    from onnx import TensorProto, helper

    element = output.type.tensor_type.elem_type
    if element in (TensorProto.UNDEFINED, TensorProto.STRING):
        raise Unsupported(f"MNN gives only arrays of numbers, and '{output.name}' is not one")
    return helper.tensor_dtype_to_np_dtype(element).name


def _with_table(source: Path, scratch: Path) -> tuple[object, ...]:
    from infer_bench.engines.mnn.int8 import take_out_scales
    from infer_bench.models import graphs

    model, table = graphs.read(source), scratch / "scales.json"
    table.write_text(json.dumps(take_out_scales(model.graph)))
    # A folder in its place keeps large matrices in memory, the only place where they are rounded.
    (scratch / _SPILL_FILE).mkdir()
    return "--modelFile", graphs.write(model, scratch), "--compressionParamsFile", table
